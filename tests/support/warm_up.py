"""A fork server imports this, so that no child pays for what libraries set up on first use."""

from ledger import Ledger, tool


@tool(target="text")
def _write(text: str): ...


_write.undo(lambda text: None)


def _use_a_store():
    with Ledger(":memory:") as ledger, ledger.run("warm-up") as run:
        run.append("")
        run.call(_write, {"text": ""})
        run.backtrack("start", reason="")
        ledger.effects()
        ledger.verify()


_use_a_store()
