"""Where in its thread a node is running."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.runtime import ExecutionInfo

from ledger import NotAllowed
from ledger.adapters.langgraph import travel
from ledger.adapters.langgraph.history import ROOT, Point
from ledger.adapters.langgraph.internals import CONFIG_KEY_CHECKPOINT_MAP, CONFIG_KEY_DURABILITY
from ledger.adapters.langgraph.saver import LedgerSaver, thread_of
from ledger.adapters.langgraph.threads import Thread

_SAVE_TIMEOUT_SECONDS = 60


@dataclass(frozen=True)
class Place:
    """`point` is the innermost checkpoint. `own` is false in a subgraph that keeps none itself."""

    thread: Thread
    point: Point
    own: bool
    graph: str
    node: str
    serde: SerializerProtocol


@contextmanager
def enter_node(
    saver: LedgerSaver, config: RunnableConfig, info: ExecutionInfo | None
) -> Iterator[Place]:
    """Lock the thread, once the node's checkpoints are logged and the run is on their branch.

    LangGraph saves in the background. A tool that ran ahead of that would, after a crash, belong
    to a reply that nobody remembers, and the model would ask for it again under a new id.
    """
    name, where = thread_of(config), config["configurable"]
    if where.get(CONFIG_KEY_DURABILITY) == "exit":
        raise NotAllowed(
            "With durability='exit' a crash loses the calls that the model made, so their effects "
            "could be repeated. Leave durability out, or use 'sync'."
        )
    ids: dict[str, str] = where.get(CONFIG_KEY_CHECKPOINT_MAP) or {}
    with saver._writing(name) as thread:
        saved = {
            ns: id
            for ns, id in ids.items()
            if ns in thread.history.at or saver._namespaces.has(name, ns)
        }
        if info is None or ROOT not in saved:
            raise NotAllowed(
                "This graph does not save to the LedgerSaver that its LedgerMiddleware was given. "
                "Compile it with checkpointer=saver."
            )
        _wait_until_saved(thread, saved)
        travel.finish(thread)
        root = thread.history.point(ROOT, saved[ROOT])
        assert root is not None
        thread.read_effects()
        own = thread.history.find(info.checkpoint_id)
        if due := travel.plan(thread, root, own or root, partial(saver._read_when_old.take, name)):
            thread.log(due)
            travel.finish(thread)
        graph, _, task = info.checkpoint_ns.rpartition("|")
        node = task.partition(":")[0]
        yield Place(thread, own or root, own is not None, graph, node, saver.serde)


def _wait_until_saved(thread: Thread, checkpoints: dict[str, str]) -> None:
    def are_saved() -> bool:
        missing = [ns for ns, id in checkpoints.items() if not thread.history.point(ns, id)]
        for ns in missing:
            if error := thread.unsaved.get(ns):
                raise error
        return not missing

    if not thread.lock.wait_for(are_saved, _SAVE_TIMEOUT_SECONDS):
        raise NotAllowed(
            f"The checkpoint of this step of thread {thread.name!r} was not saved, so the step "
            "cannot act. Look for an earlier error of the checkpointer's, and resume the thread."
        )
