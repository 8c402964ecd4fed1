"""The shipped policy, with the real @modelcontextprotocol/server-memory."""

import json
import random

import pytest

from tests.adapters.mcp.reference import Reference
from tests.support import node

pytestmark = node.needs_node


def entity(name, *observations):
    return {"name": name, "entityType": "city", "observations": list(observations)}


def road(start, end):
    return {"from": start, "to": end, "relationType": "road"}


WRITES = {
    "create_entities": lambda a, b, x, y: {"entities": [entity(a, x), entity(b)]},
    "create_relations": lambda a, b, x, y: {"relations": [road(a, b), road(b, a)]},
    "add_observations": lambda a, b, x, y: {
        "observations": [{"entityName": a, "contents": [x, y]}]
    },
    "delete_entities": lambda a, b, x, y: {"entityNames": [a]},
    "delete_relations": lambda a, b, x, y: {"relations": [road(a, b), road(b, a)]},
    "delete_observations": lambda a, b, x, y: {
        "deletions": [{"entityName": a, "observations": [x, y]}]
    },
}


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    folder = tmp_path_factory.mktemp("memory")
    command = ["env", f"MEMORY_FILE_PATH={folder / 'graph.jsonl'}", node.MEMORY]
    with Reference.serving(folder, "memory", *command) as made:
        yield made


@pytest.fixture
def server(reference):
    save(reference, [entity("Athens", "hot", "old"), entity("Bergen")], [road("Athens", "Bergen")])
    with reference.one_test():
        yield reference


def save(server, entities, relations=()):
    items = [{"type": "entity"} | e for e in entities] + [
        {"type": "relation"} | r for r in relations
    ]
    (server.site.folder / "graph.jsonl").write_text("\n".join(map(json.dumps, items)))


def graph(server):
    """What the server's file holds, in no particular order."""
    items = list(map(json.loads, (server.site.folder / "graph.jsonl").read_text().splitlines()))
    for each in items:
        each.get("observations", []).sort()
    return sorted(json.dumps(each, sort_keys=True) for each in items)


@pytest.mark.parametrize("seed", range(2))
def test_any_branch_is_undone(server, seed):
    dice, before = random.Random(seed), graph(server)
    for tool in dice.sample([*WRITES] * 2, 12):
        cities = dice.sample(["Athens", "Bergen", "Cairo"], 2)
        args = WRITES[tool](*cities, *dice.sample(["hot", "old", "wet"], 2))
        server.host.ask("call_tool", tool, args)
    assert graph(server) != before
    assert set(server.backtrack()) <= {"undone", "failed"}
    assert graph(server) == before


@pytest.mark.parametrize("tool", WRITES)
def test_checks_settle_what_was_lost(server, tool):
    verb, what = tool.split("_")
    undo = f"delete_{what}"
    if verb == "delete":
        undo = "add_observations" if what == "observations" else "create_relations"
    args = WRITES[tool]("Athens", "Cairo" if verb == "create" else "Bergen", "hot", "wet")
    server.survives_losses(tool, args, lambda: graph(server), undo)


@pytest.mark.parametrize(
    ("tool", "args", "theirs"),
    [
        ("create_entities", {"entities": [entity("Cairo")]}, ([entity("Cairo", "theirs")], [])),
        (
            "create_entities",
            {"entities": [entity("Cairo")]},
            ([entity("Cairo")], [road("A", "Cairo")]),
        ),
        ("delete_entities", {"entityNames": ["Athens"]}, ([entity("Athens", "theirs")], [])),
    ],
)
def test_an_undo_spares_what_someone_wrote_since(server, tool, args, theirs):
    server.call(tool, **args)
    save(server, *theirs)
    before = graph(server)
    assert server.backtrack() == ["undo_failed"]
    assert graph(server) == before


def test_a_namesake_does_not_make_an_undo_look_needless(server):
    save(server, [entity("Cairo"), entity("Cairo", "hot")])
    before = graph(server)
    server.call("add_observations", observations=[{"entityName": "Cairo", "contents": ["hot"]}])
    assert server.backtrack() == ["undone"]
    assert graph(server) == before

    save(server, [entity("Cairo", "hot"), entity("Cairo", "hot")])
    server.call("delete_observations", deletions=[{"entityName": "Cairo", "observations": ["hot"]}])
    assert server.backtrack() == ["undone", "undo_failed"]


def test_half_an_undo_is_not_called_undone(server):
    server.call("delete_entities", entityNames=["Athens"])
    server.site.fail("create_relations", "lost request")
    assert server.backtrack() == ["undo_in_doubt"]


def test_the_graph_passes_as_a_resource(server):
    [read] = server.host.ask("read_resource", "memory://knowledge-graph").contents
    assert json.loads(read.text)["relations"] == [road("Athens", "Bergen")]
