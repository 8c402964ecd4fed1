"""Sync and async from one source.

Everything that the engine does is a *flow*: a generator that talks to the store directly, and
yields whenever it must run a user's function or wait. `run_blocking` carries those steps out
in the calling thread. `run_async` advances the generator in a worker thread and carries them
out on the event loop, so no thread is tied up while an async tool runs.
"""

import asyncio
import contextvars
import functools
import inspect
import os
import sys
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine, Generator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple, ParamSpec, TypeVar
from weakref import WeakValueDictionary

P = ParamSpec("P")
T = TypeVar("T")

ENCLOSING = contextvars.ContextVar[frozenset[str]]("ledger_enclosing", default=frozenset())
"""The effects whose hooks the current code is running inside. It must not wait for those."""


class Returned(NamedTuple):
    """How a user's function ended. An interruption is instead thrown into the flow."""

    value: Any = None
    error: BaseException | None = None


@dataclass
class Invoke:
    """Run a user's function, and send the flow its `Returned`."""

    function: Callable[[], Any]
    is_async: bool
    effect: str = ""
    entered: bool = False
    thread: Future[Returned] | None = None
    """Set while the function runs in a thread, which a cancellation cannot stop."""
    within: Callable[[], AbstractContextManager[Any]] | None = None
    """Makes the context to run it in, such as a span."""
    finish_seconds: float = 0
    """How long a cancellation waits for the function to end by itself."""
    returned: Returned | None = None
    """How it ended, if a cancellation waited for that."""


@dataclass(frozen=True)
class Sleep:
    seconds: float


@dataclass(frozen=True)
class Together:
    """Run flows side by side. The flow is sent a `Returned` for each, or None if it took too long.

    A thread cannot be stopped, so a plain function that takes too long is left running.
    """

    flows: "list[Flow[Any]]"
    seconds: float | None = None


class HandOver:
    """A flow's last step, after its last I/O: the last point at which it learns of a cancellation.

    Without it, a flow could finish in its thread and never know that nobody got its result.
    """


class IsAsync:
    """Ask how the flow is being run. Only `run_async` sends back a true value."""


Flow = Generator[Invoke | Sleep | Together | HandOver | IsAsync, Any, T]


def is_async(function: Callable[..., Any]) -> bool:
    return any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))


def loop_is_running() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


def run_blocking(flow: Flow[T]) -> T:
    process = os.getpid()
    try:
        step = next(flow)
        while True:
            try:
                returned: object = None
                if isinstance(step, Invoke):
                    with (step.within or nullcontext)():
                        returned = _invoke(step)
                elif isinstance(step, Sleep):
                    time.sleep(step.seconds)
                elif isinstance(step, Together):
                    returned = _in_threads(step)
            except BaseException as interruption:
                if os.getpid() != process:  # A tool's child is exiting. The tool itself goes on.
                    raise
                step = flow.throw(interruption)
            else:
                step = flow.send(returned)
    except StopIteration as finished:
        result: T = finished.value
        return result
    except BaseException as interruption:
        # If it came between two steps, the flow has not heard of it, and still holds what it took.
        if os.getpid() == process and getattr(flow, "gi_suspended", False):
            flow.throw(interruption)
        raise


def _invoke(step: Invoke) -> Returned:
    token = ENCLOSING.set(ENCLOSING.get() | {step.effect})
    try:
        step.entered = True
        value = step.function()
        if not inspect.isawaitable(value):
            return Returned(value)
        finish = functools.partial(asyncio.run, _await(value))
        if not loop_is_running():
            return finish()
        step.thread = _in_thread(finish)  # A blocking method was called from async code.
        return step.thread.result()
    except Exception as error:
        return Returned(error=error)
    finally:
        ENCLOSING.reset(token)


async def _await(value: Awaitable[Any]) -> Returned:
    try:
        return Returned(await value)
    except Exception as error:
        return Returned(error=error)


def _capture(function: Callable[[], Any]) -> Returned:
    try:
        return Returned(function())
    except BaseException as error:
        return Returned(error=error)


def _in_thread(function: Callable[[], Returned]) -> Future[Returned]:
    """Start a thread for the function. In a pool, slow tools would make quick ones wait."""
    future = Future[Returned]()
    future.set_running_or_notify_cancel()

    def work() -> None:
        ended = _capture(function)
        future.set_result(ended if ended.error else ended.value)

    context = contextvars.copy_context()
    threading.Thread(target=context.run, args=(work,), name="ledger-tool", daemon=True).start()
    return future


def _in_threads(step: Together) -> list[Returned | None]:
    def run(flow: Flow[Any]) -> Returned:
        return Returned(run_blocking(flow))

    threads = [_in_thread(functools.partial(run, each)) for each in step.flows]
    done = wait(threads, step.seconds).done
    return [each.result() if each in done else None for each in threads]


_LATE: set[asyncio.Task[Returned]] = set()
"""The event loop does not keep a task alive by itself."""


async def _in_tasks(step: Together) -> list[Returned | None]:
    tasks = [asyncio.create_task(_interruptible(run_async, each)) for each in step.flows]
    try:
        done, late = await asyncio.wait(tasks, timeout=step.seconds)
    except asyncio.CancelledError:
        for each in tasks:
            each.cancel()
        await asyncio.wait(tasks)  # A write that has begun is logged before its fork is closed.
        raise
    for each in late:  # As with a thread, it is not waited for.
        each.cancel()
        _LATE.add(each)
        each.add_done_callback(_LATE.discard)
    return [each.result() if each in done else None for each in tasks]


async def _interruptible(function: Callable[[T], Awaitable[Any]], argument: T) -> Returned:
    """For a task of its own. Left to the task, a Ctrl-C would bypass the flow that waits for it."""
    try:
        return Returned(await function(argument))
    except GeneratorExit:
        raise
    except BaseException as interruption:
        return Returned(error=interruption)


async def run_async(flow: Flow[T]) -> T:
    resume: Callable[[], Any] = flow.__next__
    inline, process, threads = False, os.getpid(), store_threads()
    while True:
        (step, ended), cancelled = (
            (_capture(resume), None) if inline else await _see_out(threads, resume)
        )
        if ended is not None:
            if cancelled or not isinstance(ended, StopIteration):
                raise cancelled or ended
            result: T = ended.value
            return result
        try:
            inline = False
            if cancelled:
                raise cancelled
            returned: object = None
            if isinstance(step, Invoke):
                with (step.within or nullcontext)():
                    returned = await (_let_finish if step.finish_seconds else _ainvoke)(step)
            elif isinstance(step, Sleep):
                await asyncio.sleep(step.seconds)
            elif isinstance(step, Together):
                returned = await _in_tasks(step)
            elif isinstance(step, IsAsync):
                returned = Returned(True)
            else:
                inline = True
        except GeneratorExit:
            flow.close()
            raise
        except BaseException as interruption:
            if os.getpid() != process:
                raise
            resume = functools.partial(flow.throw, interruption)
        else:
            resume = functools.partial(flow.send, returned)


_STORE_THREADS = WeakValueDictionary[int, ThreadPoolExecutor]()


def store_threads() -> ThreadPoolExecutor:
    """The pool for store work. In the loop's own pool, it would wait behind the application's.

    There is one for each process, since its threads do not survive a fork. They start when they
    are first needed, and end when no `Ledger` or `Run` is left to hold it.
    """
    threads = _STORE_THREADS.get(process := os.getpid())
    return threads or _STORE_THREADS.setdefault(process, ThreadPoolExecutor(16, "ledger-store"))


async def _see_out(
    threads: ThreadPoolExecutor, function: Callable[[], Any]
) -> tuple[Returned, asyncio.CancelledError | None]:
    """Run store work in a thread, to its end. A cancellation is held until then and returned."""
    context = contextvars.copy_context()
    future = asyncio.get_running_loop().run_in_executor(threads, context.run, _capture, function)
    cancelled = None
    while not future.done():
        try:
            await asyncio.shield(future)
        except asyncio.CancelledError as cancellation:
            cancelled = cancellation
    return future.result(), cancelled


async def _let_finish(step: Invoke) -> Returned:
    """Run the function in a task of its own, which a cancellation reaches only after a while."""
    task = asyncio.create_task(_interruptible(_ainvoke, step))
    cancelled = timer = None
    while not task.done():
        try:
            with _past_anyio() if cancelled else nullcontext():
                await asyncio.wait([task])
        except asyncio.CancelledError as cancellation:
            cancelled = cancellation
            seconds = step.finish_seconds
            timer = timer or asyncio.get_running_loop().call_later(seconds, task.cancel)
    if timer:
        timer.cancel()
    step.returned, interruption = task.result()
    if error := interruption or cancelled:
        raise error
    assert isinstance(step.returned, Returned)
    return step.returned


def _past_anyio() -> AbstractContextManager[Any]:
    """Web servers that use anyio cancel again at every turn of the loop, so a wait would spin."""
    anyio = sys.modules.get("anyio")
    return anyio.CancelScope(shield=True) if anyio else nullcontext()


async def _ainvoke(step: Invoke) -> Returned:
    token = ENCLOSING.set(ENCLOSING.get() | {step.effect})
    try:
        step.entered = True
        if step.is_async:
            returned = _capture(step.function)
        else:
            step.thread = _in_thread(functools.partial(_capture, step.function))
            returned = await asyncio.wrap_future(step.thread)
            step.thread = None
        if returned.error is not None and not isinstance(returned.error, Exception):
            raise returned.error
        return await _await(returned.value) if inspect.isawaitable(returned.value) else returned
    finally:
        ENCLOSING.reset(token)


def for_another(flow: Flow[T]) -> Flow[T]:
    """Run the flow's functions without the caller's context variables, which may name a tenant."""

    def apart(function: Callable[[], Any]) -> Any:
        (context := contextvars.Context()).run(ENCLOSING.set, ENCLOSING.get())
        value = context.run(function)
        return in_task(value, context) if inspect.iscoroutine(value) else value

    async def in_task(value: Coroutine[Any, Any, Any], context: contextvars.Context) -> Any:
        return await asyncio.create_task(value, context=context)

    resume: Callable[[], Any] = flow.__next__
    while True:
        try:
            step = resume()
        except StopIteration as finished:
            result: T = finished.value
            return result
        if isinstance(step, Invoke):
            step.function = functools.partial(apart, step.function)
        try:
            resume = functools.partial(flow.send, (yield step))
        except BaseException as interruption:
            resume = functools.partial(flow.throw, interruption)


def blocking(method: Callable[P, Flow[T]]) -> Callable[P, T]:
    """Turn a flow into an ordinary method."""

    @functools.wraps(method)
    def run(*args: P.args, **kwargs: P.kwargs) -> T:
        return run_blocking(method(*args, **kwargs))

    signature = inspect.signature(method)
    returns = signature.return_annotation.__args__[-1]
    vars(run).update(flow=method, __signature__=signature.replace(return_annotation=returns))
    return run


def nested(method: Callable[P, T]) -> Callable[P, Flow[T]]:
    """A bound `blocking` method as a part of another flow: `yield from nested(run.call)(...)`."""
    bound: Any = method

    def steps(*args: P.args, **kwargs: P.kwargs) -> Flow[T]:
        result: T = yield from bound.flow(bound.__self__, *args, **kwargs)
        # After a `HandOver` the flow is on the event loop, and may do no I/O until its next step.
        yield IsAsync()
        return result

    return steps


def twin(method: Callable[P, T]) -> Callable[P, Coroutine[Any, Any, T]]:
    """The async form of a method: of its flow if it is `blocking`, or else of it in a thread."""

    def whole(*args: P.args, **kwargs: P.kwargs) -> Flow[T]:
        yield from ()
        return method(*args, **kwargs)

    flow: Callable[P, Flow[T]] = vars(method).get("flow", whole)

    @functools.wraps(method)
    async def run(*args: P.args, **kwargs: P.kwargs) -> T:
        return await run_async(flow(*args, **kwargs))

    run.__name__ = f"a{method.__name__}"
    run.__qualname__ = method.__qualname__.removesuffix(method.__name__) + run.__name__
    return run
