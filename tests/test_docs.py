"""The manual is true: its examples run and print what it shows, and it misses no public name."""

import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from itertools import product
from pathlib import Path

import pytest

import ledger
from docs import draw_statuses
from ledger.log import contents
from ledger.log.lifecycle import moves
from tests.support import processes

ROOT = Path(__file__).parent.parent
MANUAL = sorted(ROOT.glob("docs/**/*.md"))
PAGES = [*sorted(ROOT.glob("*.md")), *MANUAL]
TUTORIAL = ROOT / "docs/tutorial.md"
FRAMEWORKS = ["langgraph", "pydantic_ai", "agents"]


def name_of(page):
    return str(page.relative_to(ROOT))


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python") and page != TUTORIAL], ids=name_of
)
def test_examples_print_what_the_page_shows(page, tmp_path):
    (script := tmp_path / "example.py").write_text("\n".join(blocks(page, "python")))
    done = processes.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert done.stderr == ""
    assert done.stdout == "".join(blocks(page, "text"))


@pytest.mark.slow
@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_each_frameworks_example_needs_no_other_framework(framework, tmp_path):
    page = ROOT / "docs/how-to/add-to-a-framework.md"
    (tools, *examples), place = blocks(page, "python"), FRAMEWORKS.index(framework)
    others = dict.fromkeys(each for each in FRAMEWORKS if each != framework)
    program = f"import sys; sys.modules.update({others})\n{tools}{examples[place]}"
    command = [sys.executable, "-c", program]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.stderr, done.stdout) == ("", blocks(page, "text")[place])


@contextmanager
def terminal(folder):
    """One shell that stays open, as a reader's does, with this environment's commands in it."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    with subprocess.Popen(
        ["sh"],
        cwd=folder,
        env=os.environ | {"PATH": path, "PYTHONUNBUFFERED": "1"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        bufsize=1,
        start_new_session=True,
    ) as shell:
        try:
            yield shell
        finally:  # After a failure, the agent may still be asleep in the background.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(shell.pid, signal.SIGKILL)


def type_in(shell, commands):
    """Return what the commands print. Of a background job, wait only for the first line."""
    if commands.endswith("&\n"):
        shell.stdin.write(commands)
        return shell.stdout.readline()
    shell.stdin.write(f"{commands}echo PROMPT\n")
    printed = ""
    while (line := shell.stdout.readline()) not in ("PROMPT\n", ""):
        if "Killed" not in line:  # Each shell reports the death in its own words.
            printed += line
    return printed


def without_ids_and_times(text):
    return re.sub(r"^[0-9a-f]{12}  [\d-]{10} [\d:]{8}", "ID  TIME", text, flags=re.MULTILINE)


@pytest.mark.slow
def test_a_reader_who_follows_the_tutorial_sees_what_it_shows(tmp_path):
    block = r"(?:`(\S+)`:\n\n)?^```(\w+)\n(.*?)^```$"
    install, *steps = re.findall(block, TUTORIAL.read_text(), re.MULTILINE | re.DOTALL)
    assert "pip install .\n" in install[2]  # It needs a network. test_wheel.py covers installing.
    seen = ""
    with terminal(tmp_path) as shell:
        for file, language, text in steps:
            if language == "python":
                (tmp_path / file).write_text(text)
            elif language == "sh":
                seen += type_in(shell, text)
            else:
                assert without_ids_and_times(seen) == without_ids_and_times(text)
                seen = ""
    assert seen == ""

    with ledger.Ledger(tmp_path / "agent.db", read_only=True) as store:
        statuses = [each.status for each in store.effects()]
    assert statuses == ["discarded", "undone", "applied", "applied"]


def test_the_diagrams_of_statuses_are_current():
    assert draw_statuses.PAGE.read_text() == draw_statuses.page(), (
        "Run `python -m docs.draw_statuses`."
    )


def test_the_page_of_statuses_shows_exactly_the_legal_moves():
    text, shown = draw_statuses.PAGE.read_text(), []
    for old, new, kinds in re.findall(r"(\S+) --> (\w+): (.*)", text):
        shown += [(kind, old, new) for kind in kinds.split(", ")]
    for row in re.findall(r"^\| (`.*) \| (`.*) \| (`.*) \|$", text, re.MULTILINE):
        shown += product(*(re.findall(r"\w+", cell) for cell in row))
    assert sorted(shown) == sorted(
        {(kind, old or "[*]", new) for kind, old, new in moves() if new != "adopted"}
    )


def test_the_readme_leads_to_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page for page in MANUAL if f"({name_of(page)})" not in readme] == []


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (path or page.name)
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def missing_from(page, names):
    text = (ROOT / "docs" / page).read_text()
    return [name for name in names if not re.search(rf"`{name}\b", text)]


def test_the_reference_has_every_method_and_error():
    members = {name for each in (ledger.Ledger, ledger.Run) for name in vars(each)}
    methods = {name for name in members if name[0] != "_"} - {f"a{name}" for name in members}
    errors = [name for name in ledger.__all__ if hasattr(getattr(ledger, name), "with_traceback")]
    assert missing_from("reference/api.md", [*methods, *errors]) == []


def test_every_kind_and_status_is_documented():
    assert missing_from("reference/storage.md", contents._MODELS) == []
    assert missing_from("reference/statuses.md", ledger.Status) == []
