"""What an MCP server is called in the log."""

import os
import shlex

import pytest

from ledger.adapters.upstream.command import ServerCommand
from ledger.adapters.upstream.destination import destination_of, server_at
from ledger.tools.secrets import scrub


def name_of(command):
    return destination_of(ServerCommand(shlex.split(command)))


def test_a_usual_command_can_be_read():
    command = "/usr/bin/npx -y @modelcontextprotocol/server-filesystem@2026.8.31 /tmp/notes/"
    assert name_of(command) == "mcp:npx @modelcontextprotocol/server-filesystem /tmp/notes"


@pytest.mark.parametrize(
    "command",
    [
        "shop --token {}",
        "shop --api-key={}",
        "shop --password -{}",
        "shop --header 'Authorization: Bearer {}'",
        "shop -H 'X-Api-Key: {}'",
        "docker run -e GITHUB_PAT={} shop",
        "sh -c 'SHOP_TOKEN={} shop --fast'",
        "shop postgresql://me:{}@db.example/shop",
        "shop --db=postgresql://db.example/shop?password={}",
        "https://shop.example/mcp?project=7&access_token={}",
    ],
)
def test_a_secret_that_is_named_plays_no_part_and_is_not_repeated(command):
    one, other = (ServerCommand(shlex.split(command.format(e))) for e in ("plum-tart", "fig-roll"))
    assert destination_of(one) == destination_of(other)
    assert "plum" not in str(scrub({"said": ["Refused: -plum-tart"]}, one.secrets))


@pytest.mark.parametrize(
    "command",
    [
        "shop {}",
        "shop -p{}",
        "shop --stage {}",
        "shop --project-key {}",
        "shop --no-auth {}",
        'shop \'{{"login": "{}"}}\'',
        "shop postgresql://me:a/{}@db.example/shop",
        "shop postgresql://me:12?{}@db.example/shop",
        "https://shop.example/mcp?project={}",
        "https://shop.example/s/0123456789ab{}/mcp",
    ],
)
def test_what_may_be_a_setting_or_a_secret_counts_but_is_not_shown(command):
    one, other = (name_of(command.format(each)) for each in ("plum-tart", "fig-roll"))
    assert (one == other, "plum" in one) == (False, False)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("uvx mcp-server-git==1.2", "uvx mcp-server-git==1.3"),
        ("/a/bin/python3.11 /tmp/shop.py", "python /tmp/./shop.py"),
        ("http://localhost:8000/mcp/", "http://127.0.0.1:8000/mcp"),
    ],
)
def test_an_upgrade_or_another_spelling_is_no_move(one, other):
    assert name_of(one) == name_of(other)


@pytest.mark.parametrize("path", [".", "shop.db", "../shop", "notes"])
def test_a_relative_path_is_where_it_leads(tmp_path, path):
    for each in "ab":
        (tmp_path / each / "in" / "notes").mkdir(parents=True)
    names = {
        destination_of(ServerCommand(["shop", path], cwd=tmp_path / each / "in")) for each in "ab"
    }
    assert len(names) == 2


def test_of_the_environment_only_the_places_given_to_a_server_count(monkeypatch):
    def name_with(**env):
        return server_at({"command": "shop", "env": env})

    staging = name_with(DATABASE_URL="postgresql://me:plum-tart@staging/shop", API_KEY="a")
    assert staging == "mcp:shop postgresql://staging/shop"
    for name in ("PGPORT", "DB_NAME", "CONNECTION_STRING", "KUBECONFIG", "AWS_PROFILE"):
        assert name_with(**{name: "one"}) != name_with(**{name: "other"})
    monkeypatch.setenv("EDITOR_HOST", "window-7")
    assert name_with(**os.environ) == name_with() == "mcp:shop"
