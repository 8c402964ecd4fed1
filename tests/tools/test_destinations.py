"""Each kit names where it acts, acts nowhere else, and can claim the name of a place that moved."""

import os
import shutil
import sqlite3
from contextlib import closing
from uuid import uuid4

import pytest
import sqlalchemy as sa

from ledger import InvalidTool, Ledger, Settings
from ledger.tools import Api, Database, Receipts, Smtp, Workspace
from tests.support import postgres
from tests.support.folders import tree
from tests.support.shop import statuses
from tests.support.web import Payments, charge_tool


@pytest.fixture
def using(tmp_path):
    settings = Settings(backoff_seconds=0)
    return lambda *tools: Ledger(tmp_path / "shared.db", tools, settings=settings)


def tools_of(kit, staged, *, named=True):
    """With one of them staged as `later`. Unless `named`, their effects log no destination."""
    tools = [*kit.tools, kit[staged].replace(name="later", outbox=True)]
    return tools if named else [each.replace(destination=None) for each in tools]


def workspace_tools(root, *, named=True, **settings):
    kit = Workspace(root, shell=True, confined=lambda command: True, **settings)
    return tools_of(kit, "write_file", named=named)


@pytest.mark.parametrize("named", [True, False])
def test_a_workspace_that_has_moved_delivers_and_undoes_under_its_old_name(
    using, root, tmp_path, named
):
    before = tree(root)
    with using(*workspace_tools(root, named=named)) as ledger, ledger.run("r") as run:
        run.call("edit_file", {"path": "a.txt", "old": "one", "new": "1"}).unwrap()
        run.call("move_file", {"source": "run.sh", "destination": "bin/run.sh"}).unwrap()
        run.call("delete_file", {"path": "src/deep"}).unwrap()
        run.call("shell", {"command": "echo 3 >> a.txt"}).unwrap()
        run.call("later", {"path": str(root / "new.txt"), "content": "new"})
    moved = root.rename(tmp_path / "moved")

    with using(*workspace_tools(moved, destination=root)) as ledger, ledger.run("r") as run:
        assert statuses(run.commit()) == ["applied"]
        assert (moved / "new.txt").read_text() == "new"
        again = run.call("write_file", {"path": "a.txt", "content": "x"}).effect
        assert (again.destination, again.targets) == (str(root), (f"file:{root}/a.txt",))
        assert (run.backtrack("start", reason="").flagged, tree(moved)) == ([], before)


def test_a_workspace_may_be_given_a_name_after_effects_that_have_none(using, root):
    before = tree(root)
    with using(*workspace_tools(root, named=False)) as ledger, ledger.run("r") as run:
        run.call("delete_file", {"path": "a.txt"}).unwrap()
        run.call("later", {"path": "new.txt", "content": "new"})
    with using(*workspace_tools(root, destination="site")) as ledger, ledger.run("r") as run:
        assert statuses(run.commit()) == ["applied"]
        assert (run.backtrack("start", reason="").flagged, tree(root)) == ([], before)


def test_a_command_waits_for_its_own_root_by_whichever_path(using, root, tmp_path):
    def deliver_in(folder):
        with using(Workspace(folder, shell=True)["shell"]) as ledger:
            ledger.work(once=True)
            return ledger.effects()[0]

    staged = Workspace(root, shell=True)["shell"].replace(outbox=True)
    with using(staged) as ledger, ledger.run("r") as run:
        run.call("shell", {"command": "rm a.txt"})
        run.commit(wait=False)
    copy = shutil.copytree(root, tmp_path / "copy", symlinks=True)
    (link := tmp_path / "link").symlink_to(root)
    waiting = deliver_in(copy)
    assert (waiting.status, str(copy) in waiting.error) == ("queued", True)
    assert deliver_in(link).status == "applied"
    assert [(each / "a.txt").exists() for each in (root, copy)] == [False, True]


def seats_in(file, statement="SELECT id FROM seats"):
    with closing(sqlite3.connect(file, isolation_level=None)) as connection:
        connection.execute("CREATE TABLE IF NOT EXISTS seats (id INTEGER PRIMARY KEY)")
        return [id for (id,) in connection.execute(statement)]


def sql_tools(file, *, named=True, **settings):
    receipts = Receipts(file, **settings)

    @receipts.tool
    def take(id: int, connection):
        connection.exec_driver_sql("INSERT INTO seats VALUES (?)", (id,))

    @receipts.undo(take)
    def free(id, connection):
        connection.exec_driver_sql("DELETE FROM seats WHERE id = ?", (id,))

    kit = Database(file, ["seats"], **settings)
    kit.tools.append(take)
    return tools_of(kit, "sql_insert", named=named)


@pytest.mark.parametrize("named", [True, False])
def test_a_copy_of_a_database_is_left_alone_until_it_claims_the_name(using, tmp_path, named):
    seats_in(old := tmp_path / "old.db")
    with using(*sql_tools(old, named=named)) as ledger, ledger.run("r") as run:
        run.call("sql_insert", {"table": "seats", "values": {"id": 1}}).unwrap()
        run.call("take", {"id": 2}).unwrap()
        with ledger.run("staged") as other:
            other.call("later", {"table": "seats", "values": {"id": 3}})
    new = shutil.copy(old, tmp_path / "new.db")

    with using(*sql_tools(new)) as ledger, ledger.run("r") as run:
        assert (len(run.backtrack("start", reason="").flagged), seats_in(new)) == (2, [1, 2])
    with using(*sql_tools(new, destination=old)) as ledger:
        ledger.run("r").recover()
        ledger.run("staged").commit()
        assert statuses(ledger.effects()) == ["undone", "undone", "applied"]
    assert (seats_in(old), seats_in(new)) == ([1, 2], [3])


def test_a_sqlite_file_has_one_name_however_it_is_reached(tmp_path):
    seats_in(file := tmp_path / "shop.db")
    (link := tmp_path / "link.db").symlink_to(file)
    engine = sa.create_engine(f"sqlite:///file:{file}?uri=true", poolclass=sa.NullPool)
    ways = (file, link, f"sqlite:///{link}", engine)
    assert {Receipts(each).destination for each in ways} == {str(file)}


def test_a_postgresql_database_has_one_name_by_every_way_in(new_postgres):
    if not postgres.PGBOUNCER:
        pytest.skip(postgres.NO_PGBOUNCER)
    schema = f"test_{uuid4().hex}"
    url = sa.make_url(os.environ["LEDGER_TEST_POSTGRES"])
    with sa.create_engine(url, poolclass=sa.NullPool).begin() as connection:
        connection.exec_driver_sql(f"CREATE ROLE {schema} LOGIN")
        connection.exec_driver_sql(f"CREATE SCHEMA {schema} AUTHORIZATION {schema}")
    own = url.update_query_dict({"options": f"-csearch_path={schema}"})
    unnamed = sa.URL.create(own.drivername, own.username, database=own.database, query=own.query)
    arguments = {"host": "localhost", "port": url.port}
    with postgres.bouncer(url, schema) as pooled:
        ways = [
            own,
            pooled,
            own.set(host="localhost"),
            own.set(username=schema, password="plum-tart"),
            unnamed.update_query_dict({"host": f"localhost:{url.port}"}),
            sa.create_engine(unnamed, connect_args=arguments, poolclass=sa.NullPool),
        ]
        (name,) = {Receipts(each).destination for each in ways}
    assert name.startswith(f"postgresql://127.0.0.1:{url.port}/postgres?schema={schema}&system=")
    others = [url, url.set(database="template1"), new_postgres()]
    assert len({name, *(Receipts(each).destination for each in others)}) == 4


def test_another_server_on_the_same_address_is_another_destination(new_postgres):
    with postgres.own_server() as first:
        name = Receipts(first.url).destination
        first.crash()
        first.recover()
        assert Receipts(first.url).destination == name
    second = postgres.Server(postgres.find_binaries())
    second.port = first.port
    try:
        second.start()
        assert Receipts(first.url).destination != name
    finally:
        second.stop()


def test_receipts_need_no_database_until_they_are_called(new_postgres, call):
    url = sa.make_url(new_postgres()).set(database="absent", password="plum-tart")
    outcome = call(Receipts(url).tool(lambda connection: None, name="nothing"))
    assert (outcome.status, "absent" in outcome.error) == ("failed", True)
    assert "plum-tart" not in outcome.error


@pytest.mark.parametrize("where", ["postgres"], indirect=True)
def test_a_row_is_one_target_however_its_table_is_spelled(where, sql, call):
    sql("CREATE TABLE seats (id int PRIMARY KEY) PARTITION BY RANGE (id)")
    sql("CREATE TABLE front PARTITION OF seats DEFAULT")
    names = ["seats", "front", f"{sql('SELECT current_schema')[0][0]}.seats"]
    kit, targets = Database(where, names), set()
    for name in names:
        targets |= {*call(kit["sql_insert"], table=name, values={"id": 7}).effect.targets}
        call(kit["sql_delete"], table=name, where={"id": 7}).unwrap()
    assert [each.endswith("/seats/[7]") for each in targets] == [True]


def test_an_undo_goes_to_another_server_only_if_that_claims_the_name(using):
    with Payments() as old, Payments() as new:
        with using(charge_tool(old.url)) as ledger, ledger.run("r") as run:
            run.call("charge", {}).unwrap()
        with using(charge_tool(new.url)) as ledger, ledger.run("r") as run:
            assert (run.backtrack("start", reason="").clean, new.requests) == (False, [])
        with using(charge_tool(new.url, destination=old.url)) as ledger, ledger.run("r") as run:
            assert (statuses(run.effects), old.balance, new.balance) == (["undone"], 500, -500)


@pytest.mark.parametrize(
    ("url", "name"),
    [
        ("HTTPS://Shop.Example:443/v1/", "https://shop.example/v1"),
        ("http://localhost:8000", "http://127.0.0.1:8000"),
        ("http://[2001:DB8::1]:81/a", "http://[2001:db8::1]:81/a"),
        ("https://shop.example/customer-subscriptions", None),
    ],
)
def test_a_base_url_has_one_spelling(url, name):
    assert Api(url, query_credentials={"key": "plum-tart"}).destination == (name or url)


def test_two_webhooks_differ_and_neither_shows_its_token():
    tokens = ["x7Kq9mPz2LwR8vNc4TbY6hJd", "qWeRtYuIoPaSdFgHjKlZxCvB"]
    names = {Api(f"https://hooks.example/T01/{each}").destination for each in tokens}
    assert (len(names), any(each in str(names) for each in tokens)) == (2, False)


def test_a_mail_server_is_named_without_its_login():
    login = {"sender": "shop@example.com", "username": "shop", "password": "plum-tart"}
    assert Smtp("Mail.Example", **login)["send_mail"].destination == "smtp://mail.example:587"
    assert Smtp("new.example", **login, destination="old")["send_mail"].destination == "old"
    with pytest.raises(InvalidTool, match="username=") as raised:
        Smtp("smtp://shop:plum-tart@mail.example", **login)
    assert "plum-tart" not in str(raised.value)
