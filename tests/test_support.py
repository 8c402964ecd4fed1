"""The shortcuts that make the suite quick give what the long way gives."""

import os
import signal
import subprocess
import sys

import psycopg
import pytest
import sqlalchemy as sa

from ledger import Ledger
from tests.migrations.test_schema import describe
from tests.support import processes, stores

LOOK = """
import os, sys
print(sys.argv[1:], __name__, os.getcwd(), os.environ.get("COLOUR"), sys.path[:2], input())
print("PYTEST_CURRENT_TEST" in os.environ, sys.stdout.encoding, file=sys.stderr)
sys.exit(3)
"""


@pytest.mark.parametrize("program", [["-c", LOOK], ["-m", "look"], ["look.py"]], ids=range(3))
def test_a_forked_program_sees_what_a_new_one_sees(tmp_path, program):
    (tmp_path / "look.py").write_text(LOOK)
    env = os.environ | {"COLOUR": "red", "PYTHONPATH": str(tmp_path / "more")}
    del env["PYTEST_CURRENT_TEST"]
    options = {"cwd": tmp_path, "env": env, "input": "Hi.", "capture_output": True, "text": True}
    forked, new = (
        vars(each.run([sys.executable, *program, "a b"], **options))
        for each in (processes, subprocess)
    )
    assert (forked, forked["returncode"]) == (new, 3)


def test_it_is_forked_and_takes_signals_itself():
    code = "import os, sys; print(os.getpid(), 'ledger' in sys.modules, flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with processes.Popen([sys.executable, "-c", code], text=True, **pipes) as process:
        assert process.stdout.readline() == f"{process.pid} True\n"
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(0.01)
        process.kill()
        assert process.wait() == -signal.SIGKILL


def test_a_copied_store_is_a_migrated_one_with_an_id_of_its_own(
    where, tmp_path, request, monkeypatch
):
    def new_store():
        if where.startswith("sqlite"):
            url = f"sqlite:///{tmp_path / str(len(ids))}"
        else:
            url = request.getfixturevalue("new_postgres")()
        with Ledger(url) as ledger, (engine := sa.create_engine(url)).connect() as connection:
            ids.append(connection.exec_driver_sql("SELECT id FROM ledger_store").scalar())
            found = describe(engine), ledger.runs()
            ledger.run("trip").append("a")
            with pytest.raises(sa.exc.IntegrityError, match="append-only"):
                connection.exec_driver_sql("DELETE FROM ledger_events")
        engine.dispose()
        return found

    ids = []
    copies = [new_store(), new_store()]
    monkeypatch.setattr("alembic.command.upgrade", stores.upgrade)
    assert copies == [new_store()] * 2
    assert len(set(ids)) == 3


@pytest.mark.parametrize(
    ("change", "is_reused"),
    [
        ("UPDATE {}.ledger_store SET epoch = 7", True),
        ("UPDATE {}.ledger_version SET version_num = '9999'", False),
        ("ALTER TABLE {}.ledger_events DISABLE TRIGGER USER", False),
        ("ALTER TABLE {}.ledger_tags ALTER value DROP NOT NULL", False),
        ("CREATE TABLE {}.theirs ()", False),
    ],
    ids=range(5),
)
def test_a_schema_is_used_again_only_as_good_as_new(schemas, change, is_reused):
    with psycopg.connect(schemas.url, autocommit=True) as admin:

        def use(name):
            with Ledger(schemas.url_of(name)) as ledger:
                assert ledger.runs() == []
                ledger.run("trip").append("a")
            query = f"SELECT tableoid, epoch FROM {name}.ledger_store"
            [(table, epoch)] = admin.execute(query)
            admin.execute(change.format(name))
            schemas.release(name)
            assert epoch == 0
            return table

        assert (use(schemas.create()) == use(schemas.create())) == is_reused
