"""Installing and uninstalling, on settings files as people really save them."""

import json

import pytest

from ledger import InvalidValue
from ledger.adapters.hosts import installing
from ledger.adapters.hosts.hosts import HOSTS
from ledger.adapters.hosts.json_text import JsonText
from tests.support.folders import git, tree

OWN = '{"matcher": "Bash", "hooks": [{"type": "command", "command": "own"}]}'
FILES = {
    "empty": "",
    "bare": "{}",
    "one line": f'{{"hooks":{{"Stop":[{OWN}],"PreToolUse":[]}},"model":"é"}}',
    "windows": f'\ufeff{{\r\n\t"hooks": {{"Stop": [\r\n\t\t{OWN}\r\n\t]}}\r\n}}\r\n',
    "comments": f'// Mine.\n{{\n  "hooks": {{\n    "Stop": [{OWN} /* why */]  // Last.\n  }}\n}}\n',
    "no hooks": '{\n    "model": "x" // Best.\n}\n',
}
CLAUDE = HOSTS["claude"]


@pytest.fixture
def file(project):
    (project.root / ".claude").mkdir()
    return project.root / CLAUDE.settings


@pytest.mark.parametrize("name", FILES)
def test_installing_twice_changes_nothing_and_uninstalling_leaves_the_rest(project, file, name):
    file.write_bytes(before := FILES[name].encode())
    file.chmod(0o640)
    assert installing.install(project.home, CLAUDE)
    once = file.read_bytes()
    hooks = JsonText(once.decode("utf-8-sig")).value()["hooks"]
    assert (set(hooks), hooks["Stop"][0] == json.loads(OWN)) == (
        {*CLAUDE.events},
        OWN in FILES[name],
    )
    assert (installing.install(project.home, CLAUDE), file.read_bytes()) == (False, once)
    assert installing.uninstall(project.home, CLAUDE)
    assert (file.read_bytes(), file.stat().st_mode & 0o777) == (before, 0o640)


@pytest.mark.parametrize("name", ["windows", "comments", "no hooks"])
def test_what_was_edited_after_installing_stays_too(project, file, name):
    def edited(data):
        return data.replace(b"{", b'{"theme": "dark", /* New. */', 1)

    file.write_bytes(FILES[name].encode())
    installing.install(project.home, CLAUDE)
    file.write_bytes(edited(file.read_bytes()))
    installing.uninstall(project.home, CLAUDE)
    assert file.read_bytes() == edited(FILES[name].encode())


@pytest.mark.parametrize(
    ("data", "why"),
    [
        (b'{\n"a": 1,,\n}', "line 2 is not valid"),
        (b"[]", "not one JSON object"),
        (b'{"hooks": []}', "a list for each event"),
        ("{}".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_file_that_cannot_be_read_is_left_alone(project, file, data, why):
    file.write_bytes(data)
    with pytest.raises(InvalidValue, match=why):
        installing.install(project.home, CLAUDE)
    assert file.read_bytes() == data


@pytest.mark.slow
def test_the_doctor_notices_hooks_that_never_fire(project, talk):
    before = {name: each for name, each in tree(project.root).items() if ".git/" not in name}
    assert "None are installed" in project.ledger("doctor", code=1)
    assert "hooks install" in project.ledger("log", code=2)
    assert "/hooks" in project.ledger("hooks", "install", "codex")
    assert git(project.root, "status", "--short") == b""
    one = talk("codex")
    assert "have never fired. Codex skips new hooks" in project.ledger("doctor", code=1)
    one.turn("Go")
    assert all(e in project.ledger("doctor") for e in ("1 conversation in", "MiB", "ledger purge"))
    file = project.root / ".codex/hooks.json"
    file.write_text(file.read_text().replace("-IS", "-I"))
    assert "install codex` again" in project.ledger("doctor", code=1)
    project.ledger("hooks", "uninstall", "codex")
    assert {
        name: each for name, each in tree(project.root).items() if ".git/" not in name
    } == before
