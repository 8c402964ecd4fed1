"""The demo, checked against its folder rather than against what it says."""

import shlex
import shutil
import sqlite3
import subprocess
from contextlib import closing

import pytest

from ledger import Ledger
from ledger.adapters.demo.runner import compare
from ledger.adapters.demo.world import World
from tests.support.command import ledger_command

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a demo")
    return folder, ledger_command("demo", folder)


def test_it_is_killed_charges_once_for_each_flight_and_refunds_the_unwanted(demo):
    folder, printed = demo
    with closing(sqlite3.connect(folder / "shop.db")) as shop:
        charged = [flight for (flight,) in shop.execute("SELECT flight FROM charges ORDER BY 1")]
        assert charged == ["LX12", "LX34", "LX90", "TP56", "TP78"]
        assert shop.execute("SELECT count(*) FROM refunds").fetchall() == [(3,)]
        assert shop.execute("SELECT flight FROM bookings").fetchall() == [("LX34",)]
    assert sorted(e.name for e in (folder / "files").iterdir()) == ["LX34.txt", "TP78.txt"]
    assert sorted(e["Subject"] for e in World(folder).mail) == ["Home on TP78", "You are on LX34"]
    assert "scripted" in printed.splitlines()[0]
    assert "exit status -9" in printed


def test_the_commands_that_it_suggests_work(demo):
    commands = demo[1].partition("Look for yourself\n")[2].splitlines()
    assert len(commands) == 3
    for command in commands:
        assert b"LX34" in subprocess.check_output(shlex.split(command))


def test_its_comparison_would_show_a_ghost(demo, tmp_path):
    shutil.copytree(demo[0], tmp_path, dirs_exist_ok=True)
    world = World(tmp_path)
    world.sql("INSERT INTO charges VALUES ('ghost', 'LX34', 1)")
    with Ledger(tmp_path / "agent.db", read_only=True) as ledger:
        differing = [each.what for each in compare(ledger.effects(), world) if not each.agrees]
    assert differing == ["charges"]


def test_it_leaves_a_used_folder_alone(tmp_path):
    (tmp_path / "mine.txt").touch()
    assert "is not empty" in ledger_command("demo", tmp_path, code=2)
    assert [each.name for each in tmp_path.iterdir()] == ["mine.txt"]
