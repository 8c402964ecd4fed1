"""An outside world that keeps its own record, misbehaves on request, and has tools for it."""

import asyncio
import functools
import threading
import time
from collections import defaultdict

from ledger import Effect, NotApplied, tool

LOST_REPLY = "the request lands, and its reply is lost"
LOST_REQUEST = "the request never arrives"


class Gate:
    """A fault that holds a request, before it lands, until the test lets it go on to `then`."""

    def __init__(self, then=None):
        self.then = then
        self.reached, self.opened = threading.Event(), threading.Event()

    def wait(self):
        assert self.reached.wait(20)

    def open(self):
        self.opened.set()


class Shop:
    def __init__(self, *, is_async=False):
        self.is_async = is_async
        self.honours_keys = False
        self.requests = []  # (action, subject, key), whether or not it landed
        self.landed = {}  # The same, for those that did.
        self.faults = defaultdict(list)

    @property
    def saw(self):
        return [f"{action} {subject}" for action, subject, _ in self.landed.values()]

    def keys(self, action):
        return [key for each, _, key in self.requests if each == action]

    def fail(self, action, *faults):
        self.faults[action] += faults

    def gate(self, action, then=None):
        self.fail(action, gate := Gate(then))
        return gate

    def _fault(self, action):
        fault = self.faults[action].pop(0) if self.faults[action] else None
        if isinstance(fault, Gate):
            fault.reached.set()
            assert fault.opened.wait(60)
            fault = fault.then
        if isinstance(fault, BaseException):
            raise fault
        if fault == LOST_REQUEST:
            raise TimeoutError("no reply")
        return fault

    def do(self, action, subject, key):
        self.requests.append(request := (action, subject, key))
        fault = self._fault(action)
        self.landed.setdefault(key if self.honours_keys else object(), request)
        if fault == LOST_REPLY:
            raise TimeoutError("no reply")
        return {"id": f"{action}-{subject}"}

    def find(self, key):
        self.requests.append(("find", None, key))
        self._fault("find")
        for action, subject, each in self.landed.values():
            if each == key:
                return {"id": f"{action}-{subject}"}
        raise NotApplied("not found")

    def hook(self, function):
        """The function as it is, or as a coroutine function."""
        if not self.is_async:
            return function

        @functools.wraps(function)
        async def coroutine(*args, **kwargs):
            return await asyncio.to_thread(function, *args, **kwargs)

        return coroutine

    def tool(self, name="charge", *, undo=True, check=False, **options):
        """A write tool that takes `order` and `cents`. The shop sees its undo as `un<name>`."""

        def act(order: str, effect: Effect, cents: int = 100):
            return self.do(name, order, effect.key)

        made = tool(self.hook(act), name=name, **{"target": "order", "lag": 0} | options)
        if undo:
            made.undo(self.hook(lambda order, effect: self.do(f"un{name}", order, effect.undo_key)))
        if check:
            made.check(self.hook(lambda effect: self.find(effect.key)))
        if check and undo:
            made.check_undo(self.hook(lambda effect: self.find(effect.undo_key)))
        return made

    def mail(self, **options):
        return self.tool("mail", **{"undo": False, "outbox": True} | options)


class Clock:
    def __init__(self):
        self.seconds = 1_800_000_000.0

    def __call__(self):
        return self.seconds

    def advance(self, seconds):
        self.seconds += seconds


def order(name, **more):
    return {"order": str(name), **more}


def statuses(effects):
    return [effect.status for effect in effects]


def gist(report):
    """All of a report that its preview must get right."""
    groups = report.undone, report.discarded, report.flagged
    effects = [[(e.id, e.status, e.error, e.undo_changes) for e in group] for group in groups]
    return effects, report.changes, report.notice


def eventually(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline, "It never came about."
        time.sleep(0.005)
