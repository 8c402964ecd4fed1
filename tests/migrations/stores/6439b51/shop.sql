BEGIN TRANSACTION;
CREATE TABLE ledger_receipts (
	"key" TEXT NOT NULL, 
	outcome TEXT NOT NULL, 
	at DATETIME DEFAULT CURRENT_TIMESTAMP, 
	PRIMARY KEY ("key")
);
INSERT INTO "ledger_receipts" VALUES('this database','0f06e2d35b75fbce',NULL);
INSERT INTO "ledger_receipts" VALUES('7a3a0942-5391-4fc4-ae0e-ae3028fd6908','{"result": {"table": "stock", "changes": [[null, {"item": "milk", "count": 1}]], "keys": [["milk"]], "triggers": [], "formats": {}}}','2026-12-30 07:47:02');
INSERT INTO "ledger_receipts" VALUES('230890fa-6582-4a67-a039-bc66b79be71e','{"result": {"table": "stock", "changes": [[{"item": "tea", "count": 3}, {"item": "tea", "count": 9}]], "keys": [["tea"]], "triggers": [], "formats": {}}}','2026-12-30 07:47:02');
INSERT INTO "ledger_receipts" VALUES('d651e022-28ac-4985-acef-318e9654909a','{"result": null}','2026-12-30 07:47:02');
INSERT INTO "ledger_receipts" VALUES('71fc2995-577e-40d6-ab76-ea921a38d016','{"result": {"table": "stock", "changes": [[{"item": "jam", "count": 4}, null]], "keys": [["jam"]], "triggers": [], "formats": {}}}','2026-12-30 07:47:02');
CREATE TABLE stock (item TEXT PRIMARY KEY, count INTEGER);
INSERT INTO "stock" VALUES('tea',14);
INSERT INTO "stock" VALUES('milk',1);
COMMIT;
