"""One schedule from start to end, and the seed that names it."""

from collections import Counter
from random import Random
from typing import NamedTuple

from tests.simulation.ending import Ending
from tests.simulation.forking import play_forks
from tests.simulation.model import Model
from tests.simulation.programs import Cast
from tests.simulation.restoring import play_restores
from tests.simulation.scheduler import Scheduler
from tests.simulation.sharing import SharedPromises
from tests.simulation.weather import Weather
from tests.simulation.world import World

SWEEP_EVERY = 199
KINDS = ["plain", "plain", "forks", "plain", "restores"]
"""Seeds take these in turn."""


class Seed(NamedTuple):
    """`17` is a schedule, and `17:5` is the same with a crash at its fifth commit boundary."""

    number: int
    crash_at: int | None = None

    @classmethod
    def parse(cls, text):
        return cls(*map(int, text.split(":", 1)))

    @property
    def kind(self):
        return KINDS[self.number % len(KINDS)]

    def __str__(self):
        return ":".join(str(part) for part in self if part is not None)


class Result(NamedTuple):
    seed: Seed
    violation: tuple[str, str] | None
    """The promise that was broken, and how."""
    trace: list
    boundaries: int
    faults: Counter
    statuses: Counter
    reopened: Counter

    def story(self):
        return "\n".join(f"{at:8.2f}  {who:<10} {text}" for at, who, text in self.trace)

    def complaint(self):
        promise, text = self.violation
        return f"Seed {self.seed} breaks {promise!r}: {text}\nReplay it: make soak SEED={self.seed}"


def simulate(machine, seed):
    random = Random(seed.number)
    scheduler = Scheduler(random, Weather.draw(random), seed.crash_at)
    play = {"plain": _play, "forks": play_forks, "restores": play_restores}[seed.kind]
    statuses = Counter(play(machine, scheduler))
    faults = Counter(scheduler.faults)
    return Result(
        seed,
        scheduler.violation,
        scheduler.trace,
        scheduler.boundaries,
        faults,
        statuses,
        scheduler.reopened,
    )


def _play(machine, scheduler):
    model = Model(scheduler)
    promises = SharedPromises(scheduler, model)
    with machine.boot(scheduler, promises.committed):
        cast = Cast(machine, World(machine, scheduler, model, promises))
        cast.start_all()
        scheduler.run()
        scheduler.calm = True
        scheduler.say("the faults stop")
        cast.start("closer", Ending(cast).play)
        scheduler.run()
    return model.claims


def sweep(machine, result):
    """Run a schedule again for each of its commit boundaries, with a crash there."""
    for boundary in range(1, result.boundaries + 1):
        yield simulate(machine, Seed(result.seed.number, boundary))


def explore(machine, numbers):
    """Run these seeds, and sweep one in every `SWEEP_EVERY`."""
    for number in numbers:
        yield (result := simulate(machine, Seed(number)))
        if number % SWEEP_EVERY == 0:
            yield from sweep(machine, result)
