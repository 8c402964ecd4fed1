"""The shipped policy, with the real @modelcontextprotocol/server-filesystem."""

from pathlib import Path
from tempfile import mkdtemp

import pytest
from mcp.types import ListRootsResult, Root

from tests.adapters.mcp.reference import Reference
from tests.support import node
from tests.support.shop import eventually

pytestmark = node.needs_node

OLD = "\ufeffone\r\n    två {{ key }}\r\nthree".encode()


@pytest.fixture(scope="module")
def allowed(tmp_path_factory):
    return tmp_path_factory.mktemp("allowed")


@pytest.fixture(scope="module")
def reference(tmp_path_factory, allowed):
    with Reference.serving(
        tmp_path_factory.mktemp("files"), "filesystem", node.FILESYSTEM, allowed
    ) as made:
        yield made


@pytest.fixture
def folder(allowed):
    return Path(mkdtemp(dir=allowed))


@pytest.fixture
def server(reference):
    with reference.one_test():
        yield reference


@pytest.fixture
def plan(folder):
    (path := folder / "plan.txt").write_bytes(OLD)
    path.chmod(0o640)
    return path


def contents(folder):
    files = (each for each in folder.rglob("*") if each.is_file())
    return {each: (each.read_bytes(), each.stat().st_mode) for each in files}


def edit(old, new):
    return [{"oldText": old, "newText": new}]


def arguments(tool, plan):
    return {
        "write_file": {"path": str(plan), "content": "Athens"},
        "edit_file": {"path": str(plan), "edits": edit("three", "$& four")},
        "move_file": {"source": str(plan), "destination": str(plan.with_name("moved.txt"))},
    }[tool]


def test_a_branch_of_writes_is_undone_to_the_byte(server, plan, folder):
    (folder / "notes").mkdir()
    (folder / "notes/photo.jpg").write_bytes(b"\xff\xd8")
    before = contents(folder)
    server.call("edit_file", path=str(plan), edits=edit("one", "1"), dryRun=True)
    server.call("edit_file", path=str(plan), edits=edit("\tthree  ", "matched loosely"))
    server.call("write_file", path=str(plan), content="")
    server.call("move_file", source=str(plan), destination=str(folder / "notes/plan.txt"))
    server.call("move_file", source=str(folder / "notes"), destination=str(folder / "old"))
    assert server.backtrack() == ["undone"] * 5
    assert contents(folder) == before


@pytest.mark.parametrize(
    ("tool", "undo"),
    [("write_file", "write_file"), ("edit_file", "write_file"), ("move_file", "move_file")],
)
def test_checks_settle_what_was_lost(server, plan, folder, tool, undo):
    server.survives_losses(tool, arguments(tool, plan), lambda: contents(folder), undo)


@pytest.mark.parametrize("tool", ["write_file", "edit_file", "move_file"])
def test_an_undo_spares_what_someone_wrote_since(server, plan, folder, tool):
    server.call(tool, **arguments(tool, plan))
    plan.write_text("Someone's work")
    theirs = contents(folder)
    assert server.backtrack() == ["undo_failed"]
    assert "changed again, so it was left alone" in server.told
    assert contents(folder) == theirs


def test_what_the_server_cannot_take_back_is_flagged_with_the_reason(server, plan, folder):
    plan.write_bytes("två".encode("latin-1"))
    server.call("write_file", path=str(plan), content="Athens")
    server.call("write_file", path=str(folder / "new.txt"), content="Athens")
    server.call("create_directory", path=str(folder / "new"))
    assert server.backtrack() == ["undo_failed", "undo_failed", "applied"]
    assert all(each.flagged for each in server.effects())
    assert "The old file was not UTF-8" in server.told
    assert "The file is new, and this server cannot delete one." in server.told


@pytest.mark.slow
def test_a_file_too_large_to_send_back_is_flagged_and_not_sent(server, plan):
    plan.write_bytes(b"\0" * 1_800_000)  # As JSON, it is 10.8 MB.
    server.call("write_file", path=str(plan), content="Athens")
    assert server.backtrack() == ["undo_failed"]
    assert "too large to send back" in server.told


def test_an_edit_that_was_never_seen_is_not_taken_for_ours(server, plan):
    server.site.fail("read_text_file", "", "lost request")
    server.call("edit_file", path=str(plan), edits=edit("\tthree  ", "matched loosely"))
    assert server.backtrack() == ["undo_failed"]
    assert "was not seen at the time" in server.told


def test_a_link_is_written_through_and_its_move_is_flagged(server, plan, folder):
    (link := folder / "link").symlink_to(plan)
    server.call("write_file", path=str(link), content="Athens")
    assert server.backtrack() == ["undone"]
    assert (link.is_symlink(), plan.read_bytes()) == (True, OLD)
    server.call("move_file", source=str(link), destination=str(folder / "moved"))
    assert server.backtrack() == ["undone", "undo_failed"]


def test_ordinary_mistakes_are_failures_and_not_doubts(server, plan, folder):
    outside = server.site.folder / "not-allowed.txt"
    before = contents(folder)
    server.error("write_file", path=str(outside), content="x")
    server.error("write_file", path=str(folder), content="x")
    server.error("write_file", path=str(folder / "no/such.txt"), content="x")
    server.error("edit_file", path=str(plan), edits=edit("seven", "eight"))
    server.error("move_file", source=str(plan), destination=str(folder))
    server.error("move_file", source=str(folder / "none"), destination=str(folder / "other"))
    server.error("create_directory", path=str(plan))
    assert server.statuses() == ["failed"] * 7
    assert contents(folder) == before


def test_writes_at_the_same_time_are_undone_in_order(server, plan):
    calls = [server.host.start("write_file", path=str(plan), content=str(n)) for n in range(4)]
    assert not any(each.result().is_error for each in calls)
    assert server.backtrack() == ["undone"] * 4
    assert plan.read_bytes() == OLD


def test_a_notice_reaches_a_host_that_shows_only_the_structured_result(server, plan):
    server.call("create_directory", path=str(plan.with_name("new")))
    server.backtrack()
    server.site.decide("acknowledge", server.effects()[0])
    result = server.host.ask("call_tool", "list_allowed_directories")
    assert "A person has accepted it" in result.structured_content["ledger_notice"]


@pytest.mark.slow
def test_the_server_gets_its_folders_from_the_hosts_roots(site, plan, folder):
    async def roots(context):
        return ListRootsResult(roots=[Root(uri=folder.as_uri())])

    with site.connect([node.FILESYSTEM], "filesystem", list_roots_callback=roots) as host:
        eventually(lambda: str(folder) in host.call("list_allowed_directories"))
        host.call("write_file", path="plan.txt", content="Athens")
        assert plan.read_text() == "Athens"
        host.backtrack()
    assert plan.read_bytes() == OLD
