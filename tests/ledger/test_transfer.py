"""Export and import."""

import gzip
import io
import json
import shutil

import pytest

from ledger import Effect, InvalidValue, Ledger, NewerStore, NotAllowed, StoreError, tool
from ledger.store.maintenance import importing
from tests.migrations.make_fixture import STORES
from tests.support.shop import Shop, order


@pytest.fixture
def source(tmp_path):
    """The store that has every kind of event in it."""
    shutil.copy(STORES / "0001.db", path := tmp_path / "source.db")
    with Ledger(path) as ledger:
        yield ledger


def export(ledger, path, *runs, **options):
    with path.open("w") as file:
        ledger.export_runs(file, *runs, **options)
    return path


def test_a_copy_has_the_same_events_effects_and_hashes(source, ledger, tmp_path):
    done = []
    names = ledger.import_runs(export(source, tmp_path / "all"), by="ada", progress=done.append)
    assert names == [each.name for each in source.runs()]
    assert sum(done) == source.verify().events
    for name in names:
        *events, held = ledger.events(name)
        assert events == source.events(name)
        assert (held.kind, held.actor) == ("held", "ada")
    assert ledger.effects() == source.effects()
    assert ledger.verify(source.verify().heads).ok

    with Ledger(tmp_path / "back.db") as back:
        back.import_runs(export(ledger, tmp_path / "again"))
        assert back.effects() == source.effects()


def test_an_imported_run_sends_nothing_until_it_is_released(connect, shop, tmp_path):
    mail = shop.mail()
    with Ledger(tmp_path / "source.db") as source, source.run("trip") as run:
        run.call(mail, order(7))
        run.commit(wait=False)
        path = export(source, tmp_path / "trip")
    (ledger := connect(mail)).import_runs(path)
    ledger.work(once=True)
    ledger.run("trip").close()
    assert (shop.saw, len(ledger.effects(unresolved=True))) == ([], 1)
    ledger.release("trip")
    ledger.work(once=True)
    assert shop.saw == ["mail 7"]


def test_blobs_of_any_size_arrive_whole(ledger, tmp_path):
    blobs = [b"", bytes(range(256)) * 10_000]

    @tool
    def keep(effect: Effect):
        return [effect.put_blob(each) for each in blobs]

    with Ledger(tmp_path / "source.db") as source:
        source.run("trip").call(keep)
        ledger.import_runs(export(source, tmp_path / "trip"))
    [effect] = ledger.effects()
    assert [effect.get_blob(each) for each in effect.result] == blobs


def test_a_run_takes_its_children_along(source):
    for chosen in ({"runs": "history"}, {"tags": {"task": "booking"}}):
        assert source.export_runs(io.StringIO(), **chosen) == ["history", "history/child"]


@pytest.mark.parametrize("clash", ["name", "id"])
def test_one_clash_refuses_all(source, ledger, tmp_path, clash):
    if clash == "name":
        ledger.run("unfinished").close()
    else:
        ledger.import_runs(export(source, tmp_path / "one", "unfinished"))
    with pytest.raises(NotAllowed, match="has a run 'unfinished' already"):
        ledger.import_runs(export(source, tmp_path / "all"))
    assert [each.name for each in ledger.runs()] == ["unfinished"]


def without(lines, kind):
    index = max(i for i, line in enumerate(lines) if json.loads(line)["type"] == kind)
    return lines[:index] + lines[index + 1 :]


FAULTS = {
    "before its end mark": lambda lines: lines[:-1],
    "not a line of an export": lambda lines: [*lines[:-2], lines[-2][:50]],
    "does not start with the header": lambda lines: lines[1:],
    "line 0: it does not start": lambda lines: [],
    "offset 2 is missing": lambda lines: lines[:4] + lines[5:],
    "does not match its hash": lambda lines: [e.replace("sold out", "in stock") for e in lines],
    "it counts": lambda lines: without(lines, "event"),
    "lacks blob": lambda lines: without(lines, "blob"),
    "blob before it is damaged": lambda lines: [e.replace('"data":"I', '"data":"J') for e in lines],
    "comes after the end": lambda lines: lines + lines,
    "not JSON in ASCII": lambda lines: [e.replace("sold out", "s\\u00f6ld") for e in lines],
    "actor: String should match": lambda lines: [e.replace(':"agent"', ':"a\\nb"') for e in lines],
}


@pytest.mark.parametrize("mode", ["sync"], indirect=True)
def test_a_damaged_file_is_refused_whole_with_its_line(source, ledger, tmp_path):
    lines = export(source, path := tmp_path / "all").read_text().splitlines(keepends=True)
    for said, damage in FAULTS.items():
        path.write_text("".join(damage(lines)))
        with pytest.raises(InvalidValue, match=f"{said}.* Nothing was imported"):
            ledger.import_runs(path)
        assert ledger.runs() == []


def test_a_file_as_people_save_it_reads_the_same_or_says_why_not(source, tmp_path, monkeypatch):
    text = export(source, path := tmp_path / "all").read_text()
    with Ledger(":memory:") as ledger:
        for data in (text.encode("utf-16"), gzip.compress(text.encode())):
            path.write_bytes(data)
            with pytest.raises(InvalidValue, match="not UTF-8 text"):
                ledger.import_runs(path)
        path.write_text(text.replace('"version":2', '"version":3', 1))
        with pytest.raises(NewerStore):
            ledger.import_runs(path)
        with pytest.raises(InvalidValue, match="No such file"):
            ledger.import_runs(tmp_path / "typo")

        path.write_bytes(text.replace("\n", "\r\n\r\n").strip().encode("utf-8-sig"))
        with monkeypatch.context() as patch, pytest.raises(InvalidValue, match="over the limit"):  # noqa: PT012
            patch.setattr(importing, "MAX_LINE_CHARS", 1000)
            ledger.import_runs(path)
        ledger.import_runs(path)
        assert ledger.effects() == source.effects()


def test_a_damaged_store_is_not_exported_as_if_it_were_whole(where, sql):
    with Ledger(where) as ledger:
        made = Shop().tool()
        made.prepare(lambda: "long " * 5000)
        ledger.run("trip").call(made, order(7))
        sql("DELETE FROM ledger_blobs")
        with pytest.raises(StoreError, match="'trip' cannot be exported: blob"):
            ledger.export_runs(io.StringIO())


def test_kept_heads_show_a_cut_tail_and_a_lost_run(ledger, tmp_path):
    with Ledger(tmp_path / "source.db") as source, source.run("trip") as run:
        backup = export(source, tmp_path / "backup")
        run.append("Later.")
        source.run("other")
        heads = source.verify().heads
    ledger.import_runs(backup)
    cut, gone = ledger.verify(heads).problems
    assert cut.endswith("its log was cut short or replaced.")
    assert gone.endswith("the run is gone.")
    with pytest.raises(InvalidValue, match="64 hex digits"):
        ledger.verify({"trip": "abc"})
