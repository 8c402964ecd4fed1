"""The task on DBOS: a step for each side effect, keyed by the ids of its workflow and step.

Launching recovers a workflow that was killed. `fork_workflow` rewinds to the choice of flight.
"""

from threading import Event

from bench.faults.world import SOLD_OUT, World
from bench.sides.dbos_steps import DBOS, SetWorkflowID, launch


def book(world: World, refunds: bool) -> None:
    rewound = Event()

    @DBOS.step()
    def choose() -> str:
        if DBOS.workflow_id == "trip":
            return "A"
        rewound.wait()  # The fork runs in another thread, and must not outrun the kill.
        return "B"

    @DBOS.step()
    def send(action: str, flight: str) -> None:
        world.request(action, flight, f"{DBOS.workflow_id}-{DBOS.step_id}")

    @DBOS.workflow()
    def trip() -> str:
        send("charge", flight := choose())
        if flight != SOLD_OUT:
            send("mail", flight)
        elif refunds:
            send("refund", flight)
        return flight

    launch(f"sqlite:///{world.folder / 'store.db'}")
    with SetWorkflowID("trip"):
        first = DBOS.start_workflow(trip)
    if first.get_result(polling_interval_sec=0.02) == SOLD_OUT:
        if DBOS.get_workflow_status("redo") is None:
            world.moment("before the rewind")
            with SetWorkflowID("redo"):
                DBOS.fork_workflow("trip", 1)
            world.moment("after the rewind")
        rewound.set()
        DBOS.retrieve_workflow("redo").get_result(polling_interval_sec=0.02)
    DBOS.destroy()
