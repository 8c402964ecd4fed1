"""What the library and the command import, and what the command does without an extra."""

import ast
import inspect
import re
import subprocess
import sys
from importlib import import_module

import pytest
import typer

import ledger as ledger_package
from ledger import Ledger, LedgerError
from ledger.adapters.cli.app import app
from ledger.tools import Receipts, Workspace
from tests.support.command import PROGRAM, ledger_command

SLOW = {"aiosmtpd", "alembic", "flask", "httpx", "ledger.agent", "pathspec", "rich.progress"}
SLOW |= {"sqlalchemy.dialects.postgresql", "ledger.engine.attempts.worker"}


def imported_by(*arguments):
    command = [sys.executable, "-v", *arguments]
    said = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    return set(re.findall(r"^import '([\w.]+)'", said, re.MULTILINE))


@pytest.mark.parametrize(
    ("words", "unused"),
    [
        ("--version", {"typer", "sqlalchemy"}),
        ("--help", {"sqlalchemy"}),
        ("log a", {"ledger.adapters.cli.starting"}),
        ("show EFFECT", {"ledger.adapters.cli.starting"}),
    ],
)
def test_help_and_reading_import_nothing_that_they_do_not_use(tmp_path, monkeypatch, words, unused):
    with Ledger(tmp_path / "a.db", Workspace(tmp_path).tools) as ledger, ledger.run("a") as run:
        effect = run.call("write_file", {"path": "x", "content": "y"}).effect
    monkeypatch.setenv("LEDGER_DB", str(tmp_path / "a.db"))
    imported = imported_by(PROGRAM, *words.replace("EFFECT", effect.id).split())
    assert "ledger.adapters.cli" in imported
    assert not imported & (SLOW | unused)


def test_importing_the_library_leaves_out_what_a_program_may_never_need():
    imported = imported_by("-c", "from ledger import Ledger, tool")
    assert "ledger.run" in imported
    later = {"filelock", "pydantic", "pydantic_core", "sqlite3", "tenacity"}
    assert not imported & (SLOW | later)


def test_tool_is_the_decorator_though_its_subpackage_was_imported_first():
    imported_by(
        "-c", "import ledger.tool.hooks; from ledger import tool; tool(lambda: 0, name='a')"
    )


def test_type_checkers_see_the_names_that_programs_get():
    tree = ast.parse(inspect.getsource(ledger_package))
    imports = [each for each in ast.walk(tree) if isinstance(each, ast.ImportFrom)]
    declared = {
        name.name: getattr(import_module(each.module), name.name)
        for each in imports
        for name in each.names
        if each.module.startswith("ledger.")
    }
    assert declared == {name: getattr(ledger_package, name) for name in ledger_package.__all__}
    assert declared.keys() <= set(dir(ledger_package))
    assert not hasattr(ledger_package, "Ledgre")


def test_help_lists_each_command_with_its_own_description():
    for each in typer.main.get_command(app).listed:
        each.describe()
        assert each.help
        assert (each.name, each.help) == (each.load().name, each.load().help)


def test_a_mistyped_command_gets_a_suggestion():
    assert "Did you mean 'approve'" in ledger_command("aprove", code=2, env={"COLUMNS": "200"})


def test_without_its_mail_server_the_demo_names_the_extra(tmp_path):
    program = "import sys, ledger.adapters.cli as c; sys.modules['aiosmtpd'] = None; c.main()"
    command = [sys.executable, "-c", program, "demo", tmp_path / "demo"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 2
    assert "pip install '.[demo]'" in done.stderr
    assert "or anywhere: pip install 'aiosmtpd>=" in done.stderr
    assert not (tmp_path / "demo").exists()


@pytest.mark.parametrize("opener", [Ledger, Receipts])
def test_without_its_driver_postgresql_names_what_to_install_with_no_checkout(monkeypatch, opener):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(LedgerError, match=r"anywhere: pip install 'psycopg\[binary\]>=[\d.]+'$"):
        opener("postgresql://ledger@127.0.0.1:1/none")
