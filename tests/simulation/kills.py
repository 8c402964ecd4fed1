"""Real SIGKILLs, with nothing simulated: a store on disk, file locks, leases and the real clock.

An agent and a worker do one job in processes of their own. One of them is killed at a random
instant, which may be in the middle of a commit, and is replaced. After each kill the log is
compared with the destination's record, and at the end that record must be exactly the job.
"""

import multiprocessing
import multiprocessing.connection
import shutil
import signal
import tempfile
import time
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path
from random import Random

from ledger import EffectMovedOn, Ledger, Settings
from tests.support.victim import Destination

ROUNDS = 6
KINDS = ["lookup", "keys", "neither"]
SETTINGS = Settings(backoff_seconds=0, poll_seconds=0.01)
PATIENCE_SECONDS = 60
UNFINISHED = ("failed", "in_doubt", "running")

# Forked, because an interpreter takes a hundred times as long to start as a kill takes to land.
processes = multiprocessing.get_context("fork")

WHOLE_JOB = Counter(
    what
    for n in range(ROUNDS)
    for what in (f"charge:wrong-{n}", f"refund:wrong-{n}", f"charge:right-{n}", f"mail:right-{n}")
)

# For each status, whether the effect and its undo may be in the world.
NEITHER, DONE, UNDONE = (False, False), (True, False), (True, True)
CLAIMS = {
    **dict.fromkeys(["staged", "queued", "discarded", "failed"], (NEITHER,)),
    **dict.fromkeys(["running", "in_doubt"], (NEITHER, DONE)),
    **dict.fromkeys(["applied", "undo_failed"], (DONE,)),
    **dict.fromkeys(["undoing", "undo_in_doubt"], (DONE, UNDONE)),
    "undone": (UNDONE,),
}


class Broken(Exception):
    """A promise did not survive a kill."""


def require(condition, text):
    if not condition:
        raise Broken(text)


class Shop(Destination):
    """Signals each request, so that kills land in the work rather than in the waiting."""

    def __init__(self, path, kind, progress=None):
        super().__init__(path, kind)
        self.progress = progress

    def maybe_die(self, point):
        self.progress.send_bytes(b".")


def agent(store, shop):
    """Each round books the wrong order, backtracks, books the right one and commits."""
    with Ledger(store, shop.tools(), settings=SETTINGS) as ledger, ledger.run("job") as run:

        def settle():
            while unsettled := list(filter(_is_unsettled, run.effects)):
                if shop.kind == "neither":  # No other destination may need a person.
                    _ask_a_person(ledger, unsettled[0], shop)
                run.recover()

        def book(order):
            for name in ("mail", "charge"):
                while (
                    run.call(name, {"order": order}, call_id=f"{name}-{order}").status in UNFINISHED
                ):
                    settle()

        settle()
        for n in range(len(run.state.messages), ROUNDS):
            if f"round-{n}" not in run.checkpoints:
                run.checkpoint(f"round-{n}")
            if not any(e.abandoned and e.args["order"] == f"wrong-{n}" for e in run.effects):
                book(f"wrong-{n}")
                shop.maybe_die("backtrack")
                run.backtrack(f"round-{n}", reason="the wrong order")
            book(f"right-{n}")
            run.commit(wait=n % 2 == 0)
            run.append(f"Round {n} is done.")
        settle()


def _is_unsettled(effect):
    if effect.status == "failed":  # The agent repeats a failed charge by itself.
        return effect.tool == "mail"
    return effect.flagged or effect.status not in ("staged", "discarded", "applied", "undone")


def _ask_a_person(ledger, effect, shop):
    with suppress(EffectMovedOn):
        if effect.status == "failed":
            ledger.retry(effect, by="person")
        elif effect.status in ("in_doubt", "undo_in_doubt"):
            key = effect.key if effect.status == "in_doubt" else effect.undo_key
            ledger.resolve(effect, applied=shop.has(key), evidence="looked", by="person")


def worker(store, shop):
    with Ledger(store, shop.tools(), settings=SETTINGS) as ledger:
        ledger.work()


def compare(store, shop):
    """Check the log against the world, while a survivor may be changing both."""
    before = dict(landed := shop.sql("SELECT key, what FROM landed"))
    with Ledger(store, read_only=True) as ledger:
        effects = ledger.effects()
    after = dict(shop.sql("SELECT key, what FROM landed"))

    extra = Counter(what for _, what in landed) - WHOLE_JOB
    require(not extra, f"Repeated, or sent though abandoned: {list(extra)}")
    logged = {key for effect in effects for key in (effect.key, effect.undo_key)}
    require(before.keys() <= logged, f"Ghosts: {[before[key] for key in before.keys() - logged]}")
    for effect in effects:
        keys = (effect.key, effect.undo_key)
        true = any(
            all(
                (key in before) <= there <= (key in after)
                for key, there in zip(keys, claim, strict=True)
            )
            for claim in CLAIMS[effect.status]
        )
        require(true, f"{effect.tool}({effect.args}) is not {effect.status}.")
    return effects


def kill_a_job(folder, random, most):
    """See one job through up to `most` kills. Returns how many there were, and what they hit."""
    store, tally = folder / "agent.db", Counter()
    signals, progress = processes.Pipe(duplex=False)
    shop = Shop(folder / "shop.db", random.choice(KINDS), progress)
    Ledger(store).close()

    def start(role):
        process = processes.Process(target=role, args=(store, shop))
        process.start()
        return process

    def wait_for_progress():
        ready = multiprocessing.connection.wait([signals, alive[agent].sentinel], PATIENCE_SECONDS)
        require(ready, f"The job stalled, with a destination that has {shop.kind}.")
        return signals in ready and signals.recv_bytes()

    alive = {role: start(role) for role in (agent, worker)}
    with closing(signals), closing(progress):
        try:
            while tally["kills"] < most and alive[agent].is_alive():
                for _ in range(steps := random.randrange(5)):
                    wait_for_progress()
                # With no step to wait for, it is the opening and the recovery that are cut short.
                time.sleep(random.uniform(0, 0.003 if steps else 0.05))
                victim = alive[role := random.choice([agent, agent, agent, worker])]
                victim.kill()
                victim.join()
                if (role, victim.exitcode) == (agent, 0):
                    break
                require(victim.exitcode == -signal.SIGKILL, f"The {role.__name__} failed.")
                doubts = [e for e in compare(store, shop) if e.status.endswith("in_doubt")]
                tally.update({"kills": 1, "left a doubt": bool(doubts)})
                alive[role] = start(role)
                while signals.poll():
                    signals.recv_bytes()
            while wait_for_progress():
                pass
            alive[agent].join()
            require(alive[agent].exitcode == 0, "The agent failed.")
        finally:
            for process in alive.values():
                process.kill()
                process.join()

    compare(store, shop)
    require(not (missing := WHOLE_JOB - Counter(shop.saw())), f"Never sent: {list(missing)}")
    mails = [what for what in shop.saw() if what.startswith("mail")]
    require(mails == sorted(mails), f"Out of order: {mails}")
    with Ledger(store, read_only=True) as ledger:
        require(not (left := ledger.effects(unresolved=True)), f"Unresolved: {left}")
        require(not (problems := ledger.verify().problems), f"The store is damaged: {problems}")
    return tally + Counter(jobs=1)


def kill_many(kills, seed):
    """The seed picks the victims, but real timing does not replay. So a failure keeps its files."""
    random, tally = Random(seed), Counter()
    while tally["kills"] < kills:
        folder = Path(tempfile.mkdtemp(prefix="ledger-kills-"))
        try:
            tally += kill_a_job(folder, random, kills - tally["kills"])
        except Broken as error:
            raise Broken(f"{error}\nThe store and the shop's record are in {folder}.") from None
        shutil.rmtree(folder)
    return tally
