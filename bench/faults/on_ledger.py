"""The task on the ledger: tools that say what the destination offers, call ids and a backtrack."""

from bench.faults.world import SOLD_OUT, World
from ledger import Effect, Ledger, Run, Status, tool


def book(world: World, refunds: bool) -> None:
    @tool(idempotent=world.keyed)
    def charge(flight: str, effect: Effect) -> None:
        world.request("charge", flight, effect.key)

    @tool(idempotent=world.keyed, outbox=True)
    def mail(flight: str, effect: Effect) -> None:
        world.request("mail", flight, effect.key)

    def refund(flight: str, effect: Effect) -> None:
        world.request("refund", flight, effect.undo_key)

    if refunds:
        charge.undo(refund)

    with Ledger(world.folder / "store.db", [charge, mail]) as ledger, ledger.run("trip") as run:
        _work(world, run)
        for effect in ledger.effects(unresolved=True):
            world.record("listed", f"{effect.tool} {effect.args['flight']}")


def _work(world: World, run: Run) -> None:
    while True:
        if "flight" not in run.state.values:
            run.checkpoint("choose")
            run.set("flight", "B" if run.notes else "A")
        args = {"flight": (flight := run.state.values["flight"])}
        if run.call("charge", args, call_id="charge").status != Status.APPLIED:
            return
        if flight != SOLD_OUT:
            run.call("mail", args, call_id="mail")
            run.commit()
            return
        run.note(f"{flight} is sold out.")
        world.moment("before the rewind")
        run.backtrack("choose", reason="sold out")
        world.moment("after the rewind")
