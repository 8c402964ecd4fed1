"""A server made with the SDK, which has one of everything that must pass through."""

import os
from typing import Annotated

from mcp.server.mcpserver import Context, Elicit, Image, MCPServer, Resolve
from mcp.types import Completion, ToolAnnotations
from pydantic import BaseModel

server = MCPServer("library", instructions="Be quiet.", log_level="CRITICAL")
READS = ToolAnnotations(read_only_hint=True)


class Card(BaseModel):
    number: int


@server.tool(annotations=READS)
def cover():
    return ["Dune", Image(data=b"\x89PNG", format="png")]


@server.tool(annotations=READS)
def setting(name: str) -> str:
    return os.environ.get(name, "unset")


@server.tool()
async def shelve(books: int, ctx: Context) -> dict[str, int]:
    """Put books back."""
    for done in range(1, books + 1):
        await ctx.report_progress(done, books, f"Book {done}")
    return {"shelved": books}


def ask_for_card():
    return Elicit("Your card?", Card)


@server.tool()
def borrow(title: str, card: Annotated[Card, Resolve(ask_for_card)]) -> str:
    return f"{title} is on card {card.number}"


@server.tool(name="audit")
async def count_books(ctx: Context) -> str:
    server.add_tool(lambda: "weeded", name="weed")
    await ctx.notify_tools_changed()
    return "12 books"


@server.resource("library://hours")
def hours() -> str:
    return "9 to 5"


@server.resource("library://scan/{page}", mime_type="image/png")
def scan(page: int) -> bytes:
    return bytes([page, 0, 255])


@server.prompt()
def review(title: str) -> str:
    return f"Review {title}."


@server.completion()
async def complete(ref, argument, context):
    return Completion(values=[argument.value + "ne"])


if __name__ == "__main__":
    server.run()
