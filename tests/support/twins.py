"""Running a test written against the blocking interface through the async twins."""

import asyncio
import threading

from ledger import Ledger, Run


class Loop:
    """An event loop in the background, so that tests in any thread can await on it."""

    def __enter__(self):
        self.loop = asyncio.new_event_loop()
        self.thread = threading.Thread(target=self.loop.run_forever, daemon=True)
        self.thread.start()
        return self

    def __exit__(self, *_):
        self.loop.call_soon_threadsafe(self.loop.stop)
        self.thread.join()
        self.loop.run_until_complete(self.loop.shutdown_default_executor())
        self.loop.close()

    def wait(self, awaitable):
        async def result():
            return await awaitable

        return asyncio.run_coroutine_threadsafe(result(), self.loop).result()


class ThroughTwins:
    """A Ledger or Run whose `method` awaits `amethod`, wherever there is one."""

    def __init__(self, inner, loop):
        self.inner, self.loop = inner, loop

    def __getattr__(self, name):
        twin = getattr(self.inner, f"a{name}", None)
        if twin is None:
            return getattr(self.inner, name)
        if isinstance(getattr(type(self.inner), name), property):
            return self.loop.wait(twin())
        return lambda *args, **kwargs: self._wrap(
            self.loop.wait(twin(*map(_inner, args), **kwargs))
        )

    def _wrap(self, value):
        return ThroughTwins(value, self.loop) if isinstance(value, Ledger | Run) else value

    def __enter__(self):
        return self._wrap(self.loop.wait(self.inner.__aenter__()))

    def __exit__(self, *error):
        return self.loop.wait(self.inner.__aexit__(*error))


def _inner(value):
    return value.inner if isinstance(value, ThroughTwins) else value
