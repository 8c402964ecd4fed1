"""One run: its tree, and beside it one of four views of the chosen point."""

from collections import Counter, defaultdict
from contextlib import nullcontext
from functools import lru_cache, partial
from itertools import islice
from typing import Any

from flask import render_template

from ledger import Event, Ledger, LedgerError, Report, RunInfo
from ledger.adapters.ui import query
from ledger.adapters.ui.drawing import Drawing
from ledger.adapters.views import commands, conversation, filediff, forks, previews, references
from ledger.adapters.views.needs import count_by_run, with_need
from ledger.log.lifecycle import UNDER_WAY

VIEWS = ("event", "conversation", "state", "backtrack")
_OF_FORKS = ("child_started", "adopted", "dropped")
MAX_FILES, TURNS_A_PAGE, VALUES_A_PAGE = 50, 50, 100


class RunPage:
    def __init__(self, ledger: Ledger, db: str) -> None:
        self.ledger, self._db = ledger, db
        self._draw = lru_cache(maxsize=1)(lambda name, version: Drawing(ledger, name))
        self._explore = lru_cache(maxsize=1)(lambda name, version: forks.explorations(ledger, name))

    def family(self, run: RunInfo) -> list[RunInfo]:
        """The run, then its descendants, whose effects a backtrack of it reaches too."""
        family = [run]
        if any(self.ledger.iter_events(run.name, kinds=["child_started"])):
            children = defaultdict(list)
            for each in self.ledger.runs():
                children[each.parent].append(each)
            for member in family:  # It grows as it is read.
                family += children[member.name]
        return family

    def version(self, family: list[RunInfo]) -> str:
        """Changes when the page would. A death logs nothing, so live attempts are counted too."""
        run, events = family[0], sum(each.events for each in family)
        under_way = self.ledger.iter_effects(run.name, status=UNDER_WAY)
        return f"{run.id}.{events}.{sum(1 for _ in under_way)}"

    def render(self, family: list[RunInfo], version: str) -> str:
        run, *descendants = family
        drawing, at = self._draw(run.name, version), query.number("at")
        words, view = query.words(), query.one_of("view", VIEWS)
        event, following = drawing.event(at, words), at is None and not words
        line = drawing.line_of(event)
        position = drawing.head if following else drawing.position(event.offset)
        views = {
            "event": partial(self._event, drawing, event, descendants),
            "conversation": partial(self._conversation, drawing, position),
            "state": partial(self._state, run.name, drawing, position),
            "backtrack": partial(self._backtrack, run, drawing, position),
        }
        try:
            found = self._exploration(run.name, version, event) if view == "event" else None
            shown = {"exploration": found, "most_files": MAX_FILES} if found else views[view]()
        except LedgerError as error:  # Such as a barrier. The tree is still worth showing.
            shown = {"problem": str(error)}
        return render_template(
            "run.html",
            run=run,
            due_below=self._due(descendants),
            drawing=drawing,
            window=drawing.window(line, words),
            chosen=line,
            event=event,
            position=position,
            following=following,
            views=VIEWS,
            view=view,
            **shown,
        )

    def _due(self, runs: list[RunInfo]) -> Counter[str]:
        names = {each.name for each in runs}
        due = count_by_run(self.ledger).items() if names else ()
        return Counter({name: number for name, number in due if name in names})

    def _exploration(self, run: str, version: str, event: Event) -> forks.Exploration | None:
        """The one whose fork this event starts or ends."""
        if event.kind not in _OF_FORKS or event.erased:
            return None
        for found in reversed(self._explore(run, version)):
            for each in found.alternatives:
                if each.id == event.content.get("run") and each.offset <= event.offset:
                    return found
        return None

    def _event(self, drawing: Drawing, event: Event, descendants: list[RunInfo]) -> dict[str, Any]:
        if event.kind == "child_started" and not event.erased:
            named = (each for each in descendants if each.id == event.content.get("run"))
            return {"child": next(named, None)}
        if event.kind in conversation.KINDS:
            return {"turns": conversation.turns(event)}
        if not (effect := drawing.effects.get(event.effect or "")):
            return {}
        effect, need = with_need(self.ledger, effect)
        files = list(islice(filediff.diffs(effect), MAX_FILES + 1))
        return {"effect": effect, "need": need, "files": files, "most_files": MAX_FILES}

    def _conversation(self, drawing: Drawing, position: int) -> dict[str, Any]:
        page = query.page_of(conversation.spoken(drawing.path_from(position)), TURNS_A_PAGE)
        turns = [turn for each in page.items[::-1] for turn in conversation.turns(each)]
        return {"page": page, "turns": turns}

    def _state(self, run: str, drawing: Drawing, position: int) -> dict[str, Any]:
        values = drawing.secrets.hide(self.ledger.state(run, position).values)
        return {"page": query.page_of(list(values.items()), VALUES_A_PAGE)}

    def _backtrack(self, run: RunInfo, drawing: Drawing, position: int) -> dict[str, Any]:
        """What a backtrack would do, to effects and to messages, and the command that does it."""
        now, then = (
            {each.offset for each in drawing.path_from(end) if each.kind == "appended"}
            for end in (drawing.head, position)
        )
        tools = previews.tools_of_workspace(self.ledger, run.name)
        with (
            Ledger(self._db, tools, read_only=True) if tools else nullcontext(self.ledger) as ledger
        ):

            def preview(files: list[str]) -> Report:
                return ledger.preview(run.name, position, reason="WHY", keep_files=files)

            offered = previews.files_to_offer(report := preview([]), [], preview)
        offset = references.spell_offset(report.target, references.labels_of(self.ledger, run.name))
        flags = [*commands.tool_flags(run, [*report.undone, *report.flagged]), "--reason", "WHY"]
        command = commands.line("backtrack", [run.name, offset], flags)
        keeping = commands.line("backtrack", [run.name, offset], flags + commands.keeping(offered))
        shown = {"report": report, "command": command, "keeping": offered and keeping}
        needed = commands.tool_flags(run, [*report.undone, *report.flagged, *report.missing])
        redo = commands.line(
            "backtrack", [run.name, offset], [*needed, "--redo", "--reason", "WHY"]
        )
        return shown | {"redo": redo, "dropped": now - then, "regained": then - now}
