"""The store failing under a call: a full disk, and a connection lost at the commit."""

import itertools
import resource
import socket
import sys
import threading
from contextlib import suppress

import pytest
import sqlalchemy as sa

from ledger import Ledger, StoreError, tool
from tests.support.shop import Shop, order, statuses


class SqliteDisk:
    """The operating system refuses every write to a file."""

    def __init__(self):
        self.limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    def fill(self):
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, self.limits[1]))

    def free(self):
        resource.setrlimit(resource.RLIMIT_FSIZE, self.limits)


class PostgresDisk:
    """The server answers every append with its disk_full error."""

    def __init__(self, sql):
        self.sql = sql
        sql("CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE disk_full; END'")

    def fill(self):
        self.sql("CREATE TRIGGER fail BEFORE INSERT ON ledger_events EXECUTE FUNCTION f()")

    def free(self):
        self.sql("DROP TRIGGER IF EXISTS fail ON ledger_events")


@pytest.fixture
def disk(where, sql, run):
    disk = SqliteDisk() if where.startswith("sqlite") else PostgresDisk(sql)
    yield disk
    disk.free()


def test_if_the_attempt_cannot_be_logged_the_tool_does_not_run(run, shop, disk):
    charge = shop.tool(once=True)
    run.append("before")
    disk.fill()
    for write in (lambda: run.call(charge, order(7)), lambda: run.append("lost")):
        with pytest.raises(StoreError, match="disk"):
            write()
    disk.free()
    assert (shop.requests, run.effects, run.state.messages) == ([], [], ["before"])
    assert run.call(charge, order(7)).status == "applied"


def test_an_outcome_that_could_not_be_logged_does_not_keep_other_processes_waiting(connect, disk):
    @tool(target="order", destination="bank")
    def charge(order):
        disk.fill()

    with pytest.raises(StoreError, match="could not be logged"):
        connect(lease_seconds=3).run("idle").call(charge, order(7))
    disk.free()
    other = connect(alive=lambda holder: True).run("other")
    assert other.call(charge, order(7)).status == "refused"


def test_if_the_outcome_cannot_be_logged_the_effect_is_in_doubt(run, shop, disk):
    @tool(target="order")
    def charge(order, effect):
        disk.fill()
        return shop.do("charge", order, effect.key)

    with pytest.raises(StoreError, match=r"\(charge\) ran, but .* is in doubt\..*disk"):
        run.call(charge, order(7))
    disk.free()
    assert statuses(run.effects) == ["in_doubt"]
    assert run.call(charge, order(7)).status == "refused"
    charge.check(lambda effect: shop.find(effect.key))
    assert (statuses(run.recover()), shop.saw) == (["applied"], ["charge 7"])


def test_a_backtrack_that_cannot_be_logged_does_not_happen(run, shop, disk):
    run.call(shop.tool(), order(7))
    run.append("kept")
    disk.fill()
    with pytest.raises(StoreError):
        run.backtrack("start", reason="")
    disk.free()
    assert (run.state.messages, run.effects[0].abandoned, shop.saw) == (
        ["kept"],
        False,
        ["charge 7"],
    )


class Relay:
    """A TCP relay to PostgreSQL that can cut the line between a command and its reply."""

    def __init__(self, port):
        self.port, self.cut_after, self.cuts = port, None, 0
        self.listener = socket.create_server(("127.0.0.1", 0))
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self):
        with suppress(OSError):
            while True:
                client, _ = self.listener.accept()
                server = socket.create_connection(("127.0.0.1", self.port))
                for ends in ((client, server, False), (server, client, True)):
                    threading.Thread(target=self.pump, args=ends, daemon=True).start()

    def pump(self, source, sink, is_reply):
        with suppress(OSError), source:
            while data := source.recv(65536):
                if is_reply and self.cut_after and self.cut_after in data:
                    self.cut_after, self.cuts = None, self.cuts + 1
                    break
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)


def test_a_lost_commit_reply_appends_nothing_twice(new_postgres):
    url, shop = sa.make_url(new_postgres()), Shop()
    relay = Relay(url.port)
    with relay.listener, Ledger(url.set(port=relay.listener.getsockname()[1])) as ledger:
        run = ledger.run("trip")
        relay.cut_after = b"INSERT 0 1"
        run.append("once")
        relay.cut_after = b"COMMIT"
        assert run.call(shop.tool(once="ledger"), order(1)).status == "applied"
        relay.cut_after = b"INSERT 0 1"  # Inside the transaction, so that one is rolled back.
        assert run.call("charge", order(2)).status == "applied"
        relay.cut_after = b"INSERT 0 1"  # The event and its effect's row, in one statement.
        assert run.call(shop.tool("book"), order(3)).status == "applied"

        assert (relay.cuts, ledger.state("trip").messages) == (4, ["once"])
        assert statuses(ledger.effects()) == ["applied"] * 3
        assert shop.saw == ["charge 1", "charge 2", "book 3"]
        assert ledger.verify().ok


@pytest.mark.slow
def test_ctrl_c_at_any_line_of_the_fold_leaves_the_run_usable(tmp_path):
    def interrupt_at(line):
        def trace(frame, event, _):
            nonlocal line
            in_fold = frame.f_code.co_filename.endswith(("replay.py", "index.py"))
            if event == "line" and in_fold and (line := line - 1) == 0:
                raise KeyboardInterrupt
            return trace

        return trace

    with Ledger(tmp_path / "agent.db") as ledger:
        charge = (shop := Shop()).tool(check=True)
        ledger.register(charge)
        for line in itertools.count(1):
            shop.landed.clear()
            run, tracing = ledger.run(str(line)), sys.gettrace()
            try:
                sys.settrace(interrupt_at(line))
                run.call(charge, order(1))
                break
            except KeyboardInterrupt:
                assert run.backtrack("start", reason="").clean
            finally:
                sys.settrace(tracing)
            assert shop.saw in ([], ["charge 1", "uncharge 1"])
        assert (line > 50, ledger.verify().problems) == (True, [])
