"""Every tool schema that the product ships, as a model is shown it."""

import sqlite3
from contextlib import closing

from pydantic import BaseModel

from ledger import controls as shared
from ledger.agent import ToolSpec, controls
from ledger.tools import Database, Smtp, Workspace
from ledger.tools.shell.process import why_no_sandbox

SETS = ["loop", "frameworks", "workspace", "database", "mail"]


def shipped(folder):
    """The specs of each set of tools. `Api` and `Receipts` have only their users' own."""
    with closing(sqlite3.connect(folder / "shop.db")) as connection:
        connection.execute("CREATE TABLE stock (item TEXT PRIMARY KEY, count INTEGER)")
    (site := folder / "site").mkdir()
    kits = {
        "workspace": Workspace(site, shell=True, sandbox=why_no_sandbox() is None),
        "database": Database(folder / "shop.db", tables=["stock"]),
        "mail": Smtp("127.0.0.1", sender="shop@example.com", security="none"),
    }
    own = controls.CONTROLS | {  # Some, such as a helper's arguments, are offered apart.
        name.lower(): each
        for name, each in vars(controls).items()
        if isinstance(each, type)
        and issubclass(each, BaseModel)
        and each.__module__ == controls.__name__
        and each.__doc__
        and each not in controls.CONTROLS.values()
    }
    return {
        "loop": [controls.spec_of(name, each) for name, each in own.items()],
        "frameworks": [
            ToolSpec(name, each.__doc__, each.parameters())
            for name, each in shared.CONTROLS.items()
        ],
    } | {
        name: [ToolSpec(each.name, each.description, each.schema) for each in kit.tools]
        for name, kit in kits.items()
    }


def one_argument(**schema):
    return ToolSpec("say", "Say it.", {"type": "object", "properties": {"it": schema}})


TEXT = {"type": "string"}
FITS = [
    one_argument(**TEXT, maxLength=1999),
    one_argument(type="array", items=TEXT, maxItems=1000),
    one_argument(**TEXT, pattern="^[a-z]{1,1999}$"),
]
BREAKS = [
    one_argument(**TEXT, maxLength=2000),
    one_argument(**TEXT, minLength=2000),
    one_argument(type="array", items=TEXT, maxItems=1999),
    one_argument(type="array", items=TEXT | {"maxLength": 5_000_000}),
    one_argument(**TEXT, pattern="^a{2000}$"),
    one_argument(**TEXT, pattern="a+"),
    one_argument(**TEXT, pattern=r"^\d+$"),
]
"""Schemas on each side of llama.cpp's limits. `make llama` checks that it agrees with both."""
