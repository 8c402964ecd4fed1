"""A reference server under its shipped policy, kept running for all the tests of a module."""

from contextlib import contextmanager

from tests.adapters.mcp.host import Site


class Reference:
    def __init__(self, site, host):
        self.site, self.host = site, host
        self.call, self.error = host.call, host.error

    @classmethod
    @contextmanager
    def serving(cls, folder, policy, *command):
        site = Site(folder)
        policy = site.policy(f"extends = '{policy}'\ndefaults.lag = 0")
        with site.connect(site.unreliable(*command), policy) as host:
            host.tools()
            yield cls(site, host)

    @contextmanager
    def one_test(self):
        self._known = len(self.site.effects())
        self.call("checkpoint", label="test")
        yield self
        for effect in self.effects():
            if effect.flagged or effect.status == "in_doubt":
                self.site.decide("acknowledge", effect)

    def effects(self):
        return self.site.effects()[self._known :]

    def statuses(self):
        return [each.status for each in self.effects()]

    def backtrack(self):
        """The status of each of this test's writes afterwards."""
        self.told = self.host.backtrack("test")
        return self.statuses()

    def survives_losses(self, tool, args, look, undo=None):
        """Lose a write's request and then its reply, and the undo's reply too. `look` sees the
        world without the server."""
        before = look()
        self.site.fail(tool, "lost request", "lost reply")
        assert "failed: It did not happen." in self.error(tool, **args)
        assert look() == before
        assert self.call(tool, **args).startswith("applied: It happened.")
        assert look() != before
        if undo:
            self.site.fail(undo, "lost reply")
            assert self.backtrack() == ["failed", "undone"]
            assert look() == before
