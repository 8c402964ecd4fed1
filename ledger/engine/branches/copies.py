"""Making and removing the private copies that a fork's tools act on."""

from collections.abc import Callable, Iterable
from functools import partial

from ledger.engine.session import Services, Session
from ledger.errors import NotAllowed
from ledger.flow import Flow, Invoke, Returned
from ledger.log.effect import Effect
from ledger.log.lifecycle import STANDING
from ledger.log.records import Record
from ledger.store.journal import Journal
from ledger.store.store import Store
from ledger.tool.copies import PrivateCopies


def of_record(session: Session, record: Record) -> PrivateCopies | None:
    tool = session.services.tools.get(record.call.tool)
    return tool.copies if tool else None


def is_incomplete(session: Session, record: Record) -> bool:
    """Whether it was carried from a fork's copy, and part of it stayed there."""
    kit = of_record(session, record) if record.is_carried else None
    return bool(kit and kit.left_behind(session.journal.effect(record)))


def make_copies(session: Session) -> Flow[None]:
    """For the kits that are registered by now. One that comes later gets its copy at first use."""
    profile = session.replay.profile
    if not profile.forks or profile.abandoned:
        return
    for copies in (each for each in _kits(session) if each not in session.copied):
        # A copy that has been worked in and is now missing must not pass for a fresh one.
        on_branch = session.look(lambda now: [now.effects.by_id[e] for e in now.branch.effects])
        if not any(of_record(session, each) is copies for each in on_branch):
            since = _since_fork(session, copies)
            make = partial(_make, session.store, copies, profile.fork_keys, since)
            returned: Returned = yield Invoke(make, is_async=False)
            if isinstance(error := returned.error, OSError):
                raise NotAllowed(
                    f"Fork {profile.name!r} could not get its copy: {error}"
                ) from error
            if error:
                raise error
        session.copied.add(copies)


def remove_copies(session: Session) -> None:
    """Those of the run's forks that are over."""
    for member in session.family() if (kits := _kits(session)) else ():
        profile = member.replay.profile
        for copies in kits if profile.abandoned and profile.fork_at is not None else ():
            copies.remove(profile.fork_keys[-1])


def removers(services: Services, runs: Iterable[int]) -> dict[str, list[Callable[[], None]]]:
    """By name, for the open forks among runs that are about to be purged."""
    kits = {tool.copies for tool in list(services.tools.values()) if tool.copies}
    children = (run for run in runs if kits and services.store.parent_of(run))
    return {
        replay.name: [partial(each.remove, replay.profile.fork_keys[-1]) for each in kits]
        for replay in (Journal.loaded(services.store, run).replay for run in children)
        if replay.profile.fork_at is not None
    }


def _kits(session: Session) -> Iterable[PrivateCopies]:
    return {tool.copies: None for tool in list(session.services.tools.values()) if tool.copies}


def _make(store: Store, copies: PrivateCopies, keys: list[str], since: list[Effect]) -> None:
    def exists(key: str) -> bool:
        return store.name_run(int(key.partition("-")[0])) is not None

    for source, key in zip([None, *keys], keys, strict=False):
        copies.reserve(key, store.database.name, store.database.file, exists)
        copies.make(key, source, since if key == keys[-1] else [])


def _since_fork(session: Session, copies: PrivateCopies) -> list[Effect]:
    """What the parent has done to the original that the fork's starting point does not have."""
    profile = session.replay.profile
    if profile.fork_at is None or profile.parent is None or not profile.is_from_earlier:
        return []
    parent = Journal.loaded(session.store, profile.parent[0])
    path = parent.replay.tree.landmarks_only_on(parent.replay.head, profile.fork_at)
    records = (parent.replay.effects.by_id[id] for id in {e.effect: 0 for e in path if e.effect})
    own = (e for e in records if e.status in STANDING and of_record(session, e) is copies)
    return [parent.effect(each) for each in own]
