"""For the tests of private copies."""

import os
from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def homes():
    return sorted(Path(os.environ["XDG_CACHE_HOME"]).glob("ghostless-ledger/forks/*"))


def copy_of(root):
    (home,) = homes()
    return home / "tree/files" / root.relative_to("/")


def output(run, command):
    """Of a command that must succeed."""
    result = run.call("shell", {"command": command}).unwrap()
    assert result["exit_code"] == 0, result["output"]
    return result["output"]
