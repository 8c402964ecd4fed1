"""A run's log as the lines of a tree, ready to be drawn. All their text is printable."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, islice
from typing import Any, NamedTuple

from ledger import Effect, Event, InvalidValue, Ledger, Status
from ledger.adapters.views import forks, graphs, messages
from ledger.adapters.views.commands import HOST_TAG
from ledger.adapters.views.secrets import Secrets, texts
from ledger.adapters.views.words import arguments, brief, content_of, count, printable, status_words
from ledger.messages import is_notice, user_text
from ledger.overview import Overview
from ledger.secret_files import shown_args

STATES = ["effect", "abandoned", "flagged", "acknowledged", "rejected"]
STATES += [each for each in Status if each != Status.REFUSED]
"""What a filter can ask for, after `is:`."""

_UNDRAWN = (
    *("question_alerted", "question_closed", "child_abandoned", "copied", "began"),
    *("ledger.agent.briefed", "ledger.agent.replied", "ledger.agent.round_ended"),
    *(
        "ledger.agent.continued",
        "ledger.agent.reported",
        "ledger.host.asked",
        "ledger.host.prompted",
    ),
    *(f"ledger.conversation.{each}" for each in ("handed_off", "prompted", "replied")),
)


class Caption(NamedTuple):
    """What an event says, and how it turned out. `text` follows `label` with no space."""

    label: str
    text: str = ""
    verdict: str = ""


@dataclass(frozen=True)
class Line:
    """`depth` counts the forks between it and the live path, which runs straight.

    `unpacked` is the message or the update that an event of LangGraph's holds.
    """

    event: Event
    caption: Caption
    effect: Effect | None
    depth: int
    opens_branch: bool
    abandoned: bool
    unpacked: Any = None


@dataclass
class _Children:
    """A run's children. They are read only if it has any."""

    ledger: Ledger
    run: str

    @cached_property
    def by_start(self) -> dict[int, forks.Alternative]:
        """The forks, by the offset of each one's start."""
        found = forks.explorations(self.ledger, self.run, with_work=False)
        return {each.offset: each for group in found for each in group.alternatives}

    def name(self, event: Event) -> str:
        name = Overview(self.ledger).name_of(event.content.get("run", 0)) or "(purged)"
        is_subagent = event.kind == "child_started" and event.offset not in self.by_start
        return name if is_subagent else name.removeprefix(f"{self.run}/")


def lines(
    ledger: Ledger,
    run: str,
    events: Sequence[Event] = (),
    effects: Mapping[str, Effect] | None = None,
    secrets: Secrets | None = None,
) -> Iterator[Line]:
    """Pass the run's `effects`, `secrets` and `events` without those, if they have been read.

    Only the end of the log shows which branches are abandoned, so all of it is read before the
    first line. To save memory, each event's content is dropped once it has a caption.
    """
    effects = forks.effects_in(ledger, run) if effects is None else effects
    headers, captions = list[Event](), list[Caption | None]()
    children, graph = _Children(ledger, run), graphs.Graph()
    [info] = ledger.runs(run)
    is_a_hosts, citing = HOST_TAG in info.tags, set[int]()
    logged = islice(ledger.iter_events(run), info.events)  # A later one may hold a new secret.
    secrets = secrets or Secrets(ledger, run)
    effects = {id: secrets.hide_in_effect(each) for id, each in effects.items()}
    for event in events or map(secrets.hide_in, logged):
        graph.add(event)
        effect = effects.get(event.effect or "")
        caption = _caption(event, effect, children)
        captions.append(
            (_of_a_host(effect) or caption) if caption and effect and is_a_hosts else caption
        )
        headers.append(event if events else replace(event, content=None))
        for offset in _written_by_the_loop(event, citing):
            captions[offset] = None if headers[offset].kind == "appended" else captions[offset]
    unpacked, dropped = dict[int, Any](), set[int]()
    for offset, caption, data, is_abandoned in _of_graph(graph):
        captions[offset], unpacked[offset] = caption, data
        dropped.update([offset] * is_abandoned)
    in_place_of = _reordering([headers[e] for e in unpacked if headers[e].kind == graphs.VALUE])
    drawn_depth = 0  # A branch opens at its first drawn line, and some branches have none.
    for walked, depth, is_side, abandoned in _walk(headers):
        drawn_depth, event = (
            min(drawn_depth, depth - is_side),
            in_place_of.get(walked.offset, walked),
        )
        if caption := captions[at := event.offset]:
            effect, opens = effects.get(event.effect or ""), depth > drawn_depth
            yield Line(
                event, caption, effect, depth, opens, abandoned or at in dropped, unpacked.get(at)
            )
            drawn_depth = depth


def _reordering(wanted: Sequence[Event]) -> dict[int, Event]:
    """What to draw at each of their offsets, so that those with one parent come in this order."""
    siblings = defaultdict[int | None, list[Event]](list)
    for each in wanted:
        siblings[each.parent].append(each)
    places = (
        zip(sorted(e.offset for e in group), group, strict=True) for group in siblings.values()
    )
    return dict(chain.from_iterable(places))


def _written_by_the_loop(event: Event, citing: set[int]) -> list[int]:
    """The messages that this event shows to be the agent loop's. Its steps say the same, shorter.

    An attempt's messages are adopted without their steps. They list events as their `sources`,
    and `citing` gathers the offsets of such messages.
    """
    match event.kind, event.content:
        case "ledger.agent.step" | "ledger.agent.briefed", _:
            return [event.offset - 1]
        case "appended", {"sources": [[int(), int()], *_]}:
            citing.add(event.offset)
        case "copied", {"events": copies}:
            return [at for _, _, at in copies if at in citing]
    return []


def _of_graph(graph: graphs.Graph) -> Iterator[tuple[int, Caption | None, Any, bool]]:
    for (offset, _, message), is_abandoned in graph.new_messages() if graph else ():
        assert offset is not None
        if not is_notice(user_text(message)):  # That has a line of its own.
            yield offset, _message(message), message, is_abandoned
    for offset, update in graph.updates():
        yield (
            offset,
            _says(f"{brief(update.node, 40)} set", arguments(update.values)),
            update,
            False,
        )


def _of_a_host(effect: Effect) -> Caption | None:
    """Its command and the files that it changed, in place of the host's own arguments."""
    changed = effect.result.get("changed") if isinstance(effect.result, dict) else None
    if not isinstance(changed, list) or not changed:
        return None
    command = shown_args(effect.args).get("command")
    is_run = isinstance(command, str) and not command.lstrip().startswith("*** Begin Patch")
    files = ", ".join(map(str, changed[:50]))
    return _says(effect.tool, f"{brief(command, 60)}, which changed {files}" if is_run else files)


def _walk(events: Sequence[Event]) -> Iterator[tuple[Event, int, bool, bool]]:
    """Each event with its depth, whether a side branch starts at it, and if it is abandoned."""
    branches: defaultdict[int | None, list[Event]] = defaultdict(list)
    asides: defaultdict[int | None, list[Event]] = defaultdict(list)
    for event in events:
        (branches if event.on_branch else asides)[event.parent].append(event)
    head = next(event for event in reversed(events) if event.on_branch)
    live = {event.offset for event in head.walk_back(events)}

    stack = [(events[0], 0, False)]  # No recursion: a path is as long as the run.
    while stack:
        event, depth, is_side = stack.pop()
        yield event, depth, is_side, event.offset not in live
        yield from ((aside, depth, False, False) for aside in asides[event.offset])
        if onward := sorted(branches[event.offset], key=lambda each: each.offset in live):
            stack.append((onward.pop(), depth, False))
            stack += [(each, depth + 1, True) for each in reversed(onward)]


def _caption(event: Event, effect: Effect | None, children: _Children) -> Caption | None:
    """An effect is drawn once, where it was called, and routine bookkeeping not at all."""
    if event.effect is not None:
        if effect is None or not event.on_branch:
            return None
        label = f"{'keep ' * (event.kind == 'kept')}{printable(effect.tool or '(erased)')}"
        return Caption(label, "(erased)" if event.erased else f"({arguments(effect.args)})")
    if event.kind in _UNDRAWN:
        return None
    if event.kind.startswith(graphs.PREFIX):  # They are drawn once the whole thread is read.
        return (
            Caption("value", " (erased)") if event.erased and event.kind == graphs.VALUE else None
        )
    if event.erased:
        return Caption(printable(event.kind), " (erased)")
    content = event.content
    match event.kind:
        case "started":
            return Caption("start")
        case "appended":
            return _message(event.content)
        case "value_set":
            return _says("set", arguments({content.get("key"): content.get("value")}))
        case "checkpointed":
            return _says("checkpoint", content.get("label"))
        case "barrier_set":
            return _says("barrier", content.get("label"))
        case "backtracked":
            return _says(f"backtrack to {event.parent}:", content.get("reason", ""))
        case "notified":
            return _says("notice:", " ".join(content.get("text", "").splitlines()[1:]).strip())
        case "noted":
            return _says("note:", content.get("text", ""))
        case "questioned":
            return _says("question:", content.get("text", ""))
        case "rewritten":
            size = content.get("kept", 0) + len(content.get("messages", ()))
            return _says("rewrite", f"to {size} message(s)")
        case "rewrite_remains":
            return _says("remains", f"of the rewrite at {event.parent}")
        case "value_unset":
            return _says("unset", content.get("key"))
        case "answered":
            status = content.get("status", "failed")
            call = f"{content.get('tool')}({arguments(content.get('args'))})"
            return _says("call", call, "read" if status == Status.APPLIED else status)
        case "child_started" if fork := children.by_start.get(event.offset):
            score = "" if fork.score is None else f", score {fork.score:g}"
            return _says("fork", children.name(event), fork.fate + score)
        case "child_started":
            return _says("child run", children.name(event))
        case "adopted":
            brought = count(len(content.get("effects", ())), "effect")
            return _says("adopt", children.name(event), brought)
        case "dropped":
            return _says("drop", children.name(event))
        case "tied" if content.get("fork_at") is not None:
            return _says("forked", f"from offset {content['fork_at']} of its parent")
        case "tied":
            return _says("started", "by its parent")
        case "run_abandoned":
            return _says("ended", "by its parent")
        case "finished":
            stored = content.get("value") or {}
            return _says(
                "returned", "(a long value)" if stored.get("blob") else stored.get("value")
            )
        case "judged" if content.get("score") is not None:
            return _says("score", f"{content['score']:g}")
        case "judged":
            return _says("ruled out:", content.get("error") or "")
        case "ledger.agent.round_began":
            return _says("best of", content["attempts"])
        case "opened":
            return _says("takeover:", "the last writer was gone") if "takeover" in content else None
        case "closed":
            return _says("left by", content["exception"]) if "exception" in content else None
        case "ledger.agent.configured":
            return _says("policy", "{name} {version}".format_map(content["policy"]))
        case "ledger.agent.consulted":
            return _says(f"{content['role']}:", content.get("text") or content.get("constraints"))
        case "ledger.agent.step":
            return _step(content)
    return _says(event.kind, content)


def _says(label: str, text: Any, verdict: str = "") -> Caption:
    return Caption(printable(label), f" {brief(text)}".rstrip(), printable(verdict))


def _message(message: Any) -> Caption | None:
    match message:
        case {"role": "assistant", "turn": int(), "content": ""}:
            return None  # It only makes calls, and the agent loop's steps show those.
    first, *others = messages.turns_of(None, message)
    said = next((each for each in (first, *others) if each.role != "thinking"), first)
    if said.role == messages.UNKNOWN_ROLE:
        return _says("message", said.parts[0])
    return _says(f"{brief(said.role, 20)}:", said.parts[0])


def _step(step: Mapping[str, Any]) -> Caption | None:
    """Most steps are drawn already, as the call, note or backtrack that they made."""
    verdict = step["outcome"] + (f", loop: {step['loop']}" if "loop" in step else "")
    is_drawn = step["outcome"] == "success" and step["tool"] in ("note", "checkpoint", "backtrack")
    is_drawn |= step.get("attempted", False) and step["tool"] != "ask_human"
    if is_drawn and "loop" not in step:
        return None
    call = f"{step['tool']}({arguments(step.get('args', {}))})"
    return _says(f"step {step['number']}", call, verdict)


def check_filter(words: Sequence[str]) -> None:
    for word in words:
        if word.startswith("is:") and word[3:] not in STATES:
            raise InvalidValue(
                f"The filter {word!r} is not understood. After is:, write one of: "
                f"{', '.join(STATES)}."
            )


def matches(line: Line, words: Sequence[str]) -> bool:
    """Whether the line has all the words. One like `is:flagged` tests its status, not its text."""
    states = ["abandoned"] * line.abandoned
    states += ["effect", *status_words(line.effect)] if line.effect else []
    if any(word[3:] not in states for word in words if word.startswith("is:")):
        return False
    if not (wanted := [word for word in words if not word.startswith("is:")]):
        return True
    text = " ".join(texts(_said_by(line))).casefold()
    return all(word in text for word in wanted)


def _said_by(line: Line) -> list[Any]:
    caption = ["".join(line.caption[:2]), line.caption.verdict]
    if effect := line.effect:
        about = [effect.id, effect.key, *effect.targets, *status_words(effect)]
        return [caption, about, effect.args, effect.result, effect.error]
    if isinstance(line.unpacked, graphs.Update):
        return [caption, line.unpacked.values]
    return [caption, content_of(line.event) if line.unpacked is None else line.unpacked]
