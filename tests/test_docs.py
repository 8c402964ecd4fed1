"""The manual is true: its examples run and print what it shows, and it misses no public name."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import ledger
from ledger.log import contents

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_examples_print_what_the_page_shows(page, tmp_path):
    (script := tmp_path / "example.py").write_text("\n".join(blocks(page, "python")))
    done = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert done.stderr == ""
    assert done.stdout == "".join(blocks(page, "text"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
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
    assert missing_from("reference.md", [*methods, *errors]) == []


def test_every_kind_and_status_is_documented():
    assert missing_from("storage.md", contents._MODELS) == []
    assert missing_from("concepts.md", set(ledger.Status) - {ledger.Status.REFUSED}) == []
