"""Programs that fork. Each runs as a process of its own, and passes if it ends without a word.

python -m tests.support.forking NAME STORE
"""

import asyncio
import ctypes
import gc
import multiprocessing
import os
import signal
import sys
import threading
import traceback
import warnings
from pathlib import Path

import pytest

from ledger import Ledger, RunBusy, Settings, StoreError, tool

processes = multiprocessing.get_context("fork")


@tool
def post(text: str) -> None:
    with Path("world.txt").open("a") as world:
        print(text, file=world)


def check_all_is_logged(where, count):
    sent = Path("world.txt").read_text().split()
    with Ledger(where, read_only=True) as ledger:
        logged = [each.args["text"] for each in ledger.effects(tool="post", status="applied")]
        assert (sorted(logged), len(sent), ledger.verify().problems) == (sorted(sent), count, [])


def start(function, *args, fork=os.fork):
    if child := fork():
        return child
    signal.alarm(60)
    try:
        function(*args)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def finish(child):
    assert os.waitpid(child, 0)[1] == 0


def a_child_outlives_its_parents_ledger(where):
    parent, is_open, is_closed = Ledger(where), processes.Event(), processes.Event()
    parent.run("warm-up").call(post, {"text": "parent"})

    def serve():
        run = Ledger(where).run("request")
        is_open.set()
        is_closed.wait()
        run.call(post, {"text": "child"}).unwrap()

    child = start(serve)
    is_open.wait()
    parent.close()
    is_closed.set()
    finish(child)
    check_all_is_logged(where, 2)


def children_use_the_ledger_that_they_inherit(where):
    async def serve(name):
        async with ledger.arun(name) as run:
            (await run.acall("post", {"text": name})).unwrap()

    def child(name):
        os.chdir("/")
        ledger.runs()
        os.chdir(home)
        with pytest.raises(RunBusy, match="has a live writer"):
            ledger.run("kept")
        asyncio.run(serve(name))
        ledger.close()

    home = Path.cwd()
    with Ledger(where, [post]) as ledger, ledger.run("kept") as kept:
        asyncio.run(serve("parent"))
        for each in [start(child, name) for name in "abc"]:
            finish(each)
        kept.call(post, {"text": "after"}).unwrap()
    check_all_is_logged(where, 5)


def forks_fall_among_busy_threads(where):
    def write():
        while not stop.is_set():
            run.append("x")
            ledger.runs()

    def child(name):
        for use in (lambda: run.append("y"), lambda: run.call(post, {"text": "never"})):
            with pytest.raises(StoreError, match="before a fork"):
                use()
        assert set(run.state.messages) == {"x"}
        ledger.run(name).call(post, {"text": name}).unwrap()

    with Ledger(where) as ledger, ledger.run("busy") as run:
        run.append("x")
        stop, threads = threading.Event(), [threading.Thread(target=write) for _ in range(3)]
        for each in threads:
            each.start()
        try:
            for number in range(12):
                finish(start(child, str(number)))
        finally:
            stop.set()
            for each in threads:
                each.join()
    check_all_is_logged(where, 12)


def a_child_that_exits_leaves_its_parent_alone(where):
    """It unwinds through the tool, the run and the ledger, and then Python frees everything."""

    @tool
    def fork():
        if not (child := os.fork()):
            gc.collect()
            sys.exit()
        finish(child)

    def session(connection):
        connection.exec_driver_sql("SELECT 1")
        return connection.connection.dbapi_connection.info.backend_pid  # Also through PgBouncer.

    with Ledger(where) as ledger, ledger.run("trip") as run:
        database = ledger._store.database
        before = database.file or database.run(session)
        assert run.call(fork).status == "applied"
        assert before == (database.file or database.run(session))
        kinds = [each.kind for each in ledger.events("trip")]
        assert kinds == ["started", "opened", "called", "happened"]
        assert database.lock_file(ledger._services.leases.holder).exists()
        with Ledger(where) as other, pytest.raises(RunBusy):
            other.run("trip")


def post_in_own_run(name):
    with SHARED[0].run(name) as run:
        return run.call(post, {"text": name}).status


SHARED = []


def a_tool_uses_a_pool(where):
    @tool
    def fan_out():
        with processes.Pool(2) as pool:
            return pool.map(post_in_own_run, "abcd")

    with Ledger(where) as ledger, ledger.run("trip") as run:
        SHARED.append(ledger)
        assert run.call(fan_out).unwrap() == ["applied"] * 4
    check_all_is_logged(where, 4)


def a_tools_child_does_not_wait_for_ever_on_crossed_targets(where):
    def want_the_other_target():
        assert "holds the same target" in ledger.run("child").call(edit, {"path": "b"}).error

    @tool(target="path", destination="folder")
    def edit(path: str):
        if path == "a":
            finish(start(want_the_other_target))
        else:
            has_b.set()
            is_done.wait()

    has_b, is_done = threading.Event(), threading.Event()
    with Ledger(where, settings=Settings(patience_seconds=0)) as ledger:
        (other := threading.Thread(target=ledger.run("b").call, args=[edit, {"path": "b"}])).start()
        has_b.wait()
        outcome = ledger.run("a").call(edit, {"path": "a"})
        is_done.set()
        other.join()
        outcome.unwrap()


def a_live_child_does_not_keep_a_dead_parents_run(where):
    def linger():
        os.close(say_done)
        os.write(say_forked, b".")
        os.read(is_done, 1)

    def hold_a_lock(connection):
        connection.exec_driver_sql("SELECT FROM ledger_runs FOR UPDATE")
        is_locked.set()
        threading.Event().wait()

    def die():
        ledger = Ledger(where, settings=Settings(lease_seconds=3600))
        ledger.run("trip")
        if not (database := ledger._store.database).file:
            threading.Thread(target=database.write, args=[hold_a_lock]).start()
            is_locked.wait()
        start(linger)
        os.read(is_forked, 1)
        os.kill(os.getpid(), signal.SIGKILL)

    (is_done, say_done), (is_forked, say_forked) = os.pipe(), os.pipe()
    is_locked = threading.Event()
    assert os.waitpid(start(die), 0)[1] == signal.SIGKILL
    with Ledger(where) as ledger:
        ledger.run("trip").append("taken over")


def a_fork_keeps_the_wal_until_the_ledger_closes(where):
    with Ledger(where) as ledger, ledger.run("trip") as run:
        run.append("a")
        with Path("agent.db-wal").open("rb") as wal:
            finish(start(int))
            assert os.fstat(wal.fileno()).st_nlink == 1
    assert os.listdir() == ["agent.db"]  # noqa: PTH208


def check_refused(ledger, where):
    for use in (ledger.runs, lambda: Ledger(where)):
        with pytest.raises(StoreError, match=r"forked with a connection to .* open"):
            use()


def a_fork_that_python_is_not_told_of_is_refused(where):
    with Ledger(where) as ledger:
        finish(start(check_refused, ledger, where, fork=ctypes.PyDLL(None).fork))
        ledger.run("trip").call(post, {"text": "a"})
    check_all_is_logged(where, 1)


def a_fork_inside_a_transaction_spoils_nothing(where):
    def fork(events):
        if not (child := os.fork()):
            if where.endswith(".db"):
                check_refused(ledger, where)
            sys.exit()
        finish(child)

    with Ledger("source.db") as source:
        source.run("trip").call(post, {"text": "a"})
        source.export_runs("runs.jsonl")
    with Ledger(where) as ledger:
        ledger.import_runs("runs.jsonl", progress=fork)
    check_all_is_logged(where, 1)


def what_a_child_cannot_open_again_is_refused(where):
    def refuse(ledger, why):
        with pytest.raises(StoreError, match=why):
            ledger.runs()

    with Ledger(":memory:") as ledger:
        ledger.run("trip").append("a")
        finish(start(refuse, ledger, "in memory cannot cross a fork"))
        assert ledger.state("trip").messages == ["a"]
    finish(start(refuse, ledger, "is closed"))
    with Ledger(where) as ledger:
        Path("agent.db").rename("moved.db")
        finish(start(refuse, ledger, "was moved"))
    assert not Path("agent.db").exists()


def a_graph_that_was_warmed_up_serves_in_a_child(where):
    from langgraph.graph import START, MessagesState, StateGraph

    from ledger.adapters.langgraph import LedgerSaver
    from tests.support.shop import eventually

    def ask(thread):
        config = {"configurable": {"thread_id": thread}}
        asyncio.run(graph.ainvoke({"messages": [("user", "Hi.")]}, config))

    def serve():
        ask("request")
        eventually(lambda: ledger.events("request")[-1].kind == "closed")

    with Ledger(where) as ledger:
        builder = StateGraph(MessagesState).add_node("echo", lambda state: {})
        graph = builder.add_edge(START, "echo").compile(checkpointer=LedgerSaver(ledger, idle=0.5))
        ask("warm-up")
        finish(start(serve))


if __name__ == "__main__":
    # From 3.12, Python warns of every fork in a process with threads.
    warnings.filterwarnings("ignore", "This process")
    signal.alarm(100)
    globals()[sys.argv[1]](sys.argv[2])
