"""Sync and async from one source: the adapter's decisions block, and async callers use a thread.

Users' async hooks and tools must still run on the caller's event loop, where their clients live.
So the few steps that can reach those go back to it, through `on_callers_loop`.
"""

import asyncio
import os
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from functools import cache, partial, wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

_LOOP = ContextVar[asyncio.AbstractEventLoop | None]("ledger_langgraph_loop", default=None)


# Work here waits for other work here, and for the loop's own executor. A pool that could fill up
# would deadlock, so this one has no real bound. It starts a thread only when none is idle.
# A forked child needs its own, since it has none of its parent's threads.
@cache
def _pool(process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(2**16, "ledger-langgraph")


async def in_thread(function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """A cancellation is held until the work has ended, since that may still need the loop."""
    loop, context = asyncio.get_running_loop(), copy_context()
    context.run(_LOOP.set, loop)
    work = loop.run_in_executor(_pool(os.getpid()), context.run, partial(function, *args, **kwargs))
    cancelled = None
    while not work.done():
        try:
            await asyncio.wait([work])
        except asyncio.CancelledError as cancellation:
            cancelled = cancellation
    if cancelled:
        raise cancelled from work.exception()
    return work.result()


def async_form(
    method: Callable[Concatenate[Any, P], T],
) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]:
    """A method, or a subclass's override, run `in_thread`. LangGraph reads its signature."""

    @wraps(method)
    async def run(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        bound: Callable[P, T] = getattr(self, method.__name__)
        return await in_thread(bound, *args, **kwargs)

    return run


def caller_is_async() -> bool:
    return _LOOP.get() is not None


def on_callers_loop(
    method: Callable[P, T],
    twin: Callable[P, Coroutine[Any, Any, T]],
    /,
    *args: P.args,
    **kwargs: P.kwargs,
) -> T:
    return wait_for(twin(*args, **kwargs)) if caller_is_async() else method(*args, **kwargs)


def wait_for(work: Coroutine[Any, Any, T]) -> T:
    """Run it on the caller's loop. A sync caller may be blocking its own, so it gets a new one."""
    if (loop := _LOOP.get()) is None:
        return _pool(os.getpid()).submit(copy_context().run, asyncio.run, work).result()
    context = copy_context()
    context.run(_LOOP.set, None)
    return context.run(asyncio.run_coroutine_threadsafe, work, loop).result()
