"""What a model reads from a workspace's tools."""

import shutil

import pytest


@pytest.fixture(autouse=True)
def _tools(workspace):
    workspace(shell=True)


def test_output_is_plain_lines_with_the_exit_code(call):
    said = str(call("shell", command="echo 'a \"b\"'; echo c >&2; touch new; exit 3"))
    assert said == 'a "b"\nc\n[Exit code 3]\n[Changed: new]'
    assert str(call("list_files", path="src/deep")) == "src/deep/c.py"


@pytest.mark.skipif(not shutil.which("bash"), reason="Bash is not installed.")
def test_commands_run_in_bash(call):
    assert str(call("shell", command="[[ a == a* ]] && echo {1..3}")) == "1 2 3\n[Exit code 0]"


def test_a_range_of_lines_is_read(root, call):
    (root / "long").write_text("".join(f"{n}\n" for n in range(1, 10)))
    assert call("read_file", path="long", line=3, last_line=4).unwrap() == "3\n4\n"
    assert "comes before" in call("read_file", path="long", line=3, last_line=2).error


def test_a_regex_is_searched_for_only_if_asked(call):
    assert call("search_files", query=r"^[xy] = \d").unwrap() == []
    found = call("search_files", query=r"^[XY] = \d", regex=True, ignore_case=True).unwrap()
    assert found == ["src/b.py:1:x = 3", "src/deep/c.py:1:y = 2"]
    assert "not a regex" in call("search_files", query="(", regex=True).error


def test_a_regex_that_would_take_for_ever_is_given_up(root, call, monkeypatch):
    monkeypatch.setattr("ledger.tools.files.reading.MAX_REGEX_SECONDS", 0.05)
    (root / "a.txt").write_text("a" * 60 + "!")
    assert "took too long" in call("search_files", query=r"^(a|aa)+$", regex=True).error


def test_a_diff_covers_all_tools_since_a_checkpoint(call, sh, run):
    call("write_file", path="early", content="1\n").unwrap()
    run.checkpoint("here")
    call("edit_file", path="a.txt", old="one", new="1").unwrap()
    sh("sed -i s/two/2/ a.txt; touch gone")
    call("delete_file", path="gone").unwrap()
    lines = call("diff_files", since="here").unwrap().split("\n")
    assert lines == ["--- a/a.txt", "+++ b/a.txt", "@@ -1,2 +1,2 @@", "-one", "-two", "+1", "+2"]
    assert call("diff_files", path="early").unwrap().endswith("+1")
    assert "nowhere" in call("diff_files", since="nowhere").error


@pytest.mark.parametrize(
    ("old", "said"),
    [
        ("def greet(nome):", "at line 2:\ndef greet(name):"),
        ('say("it\'s - me")', "U+2019 RIGHT SINGLE QUOTATION MARK where `old` has U+0027"),
        ("    say(", "U+0009 TAB where `old` has 4 of U+0020"),
        ("nothing like it", "Read the file"),
    ],
)
def test_a_failed_edit_shows_the_nearest_text(root, call, old, said):
    (root / "g.py").write_text('import x\ndef greet(name):\n\tsay("it\u2019s - me")\n', "utf-8")
    old = old + '"it\u2019s - me")' * old.endswith("(")
    assert said in call("edit_file", path="g.py", old=old, new="x").error
