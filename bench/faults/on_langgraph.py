"""The task on LangGraph: a node for each side effect, idempotency keys, and `durability="sync"`.

It resumes with `invoke(None)`, and rewinds with `update_state` at the checkpoint before the charge.
"""

from typing import Any, TypedDict

from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import END, START, StateGraph

from bench.faults.world import SOLD_OUT, World

THREAD: Any = {"configurable": {"thread_id": "trip"}}


class Trip(TypedDict):
    flight: str


def book(world: World, refunds: bool) -> None:
    def node(action: str) -> Any:
        return lambda trip: world.request(action, trip["flight"], f"{action}-{trip['flight']}")

    def after_charge(trip: Trip) -> str:
        if trip["flight"] != SOLD_OUT:
            return "mail"
        return "refund" if refunds else END

    builder = StateGraph(Trip)
    for action in ("charge", "refund", "mail"):
        builder.add_node(action, node(action))
    builder.add_edge(START, "charge")
    builder.add_conditional_edges("charge", after_charge)

    with SqliteSaver.from_conn_string(str(world.folder / "store.db")) as saver:
        graph = builder.compile(saver)
        start = None if graph.get_state(THREAD).values else Trip(flight="A")
        if graph.invoke(start, THREAD, durability="sync")["flight"] == SOLD_OUT:
            [choice] = [s for s in graph.get_state_history(THREAD) if s.next == ("charge",)]
            world.moment("before the rewind")
            fork = graph.update_state(choice.config, {"flight": "B"})
            world.moment("after the rewind")
            graph.invoke(None, fork, durability="sync")
