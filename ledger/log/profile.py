"""What a run is called and whom it belongs to, as a fold over its log."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from ledger.log import contents as c
from ledger.log.events import Entry


@dataclass(frozen=True)
class Profile:
    """A run's name, tags, family and hold. The store keeps a copy, to find runs by."""

    name: str | None = None
    tags: Mapping[str, str] = field(default_factory=dict)
    parent: tuple[int, int] | None = None
    started_at: int = 0
    on_hold: bool = False
    abandoned: bool = False
    root: int | None = None
    """The run at the top of its family."""
    rootless: bool = False
    has_children: bool = False
    lost: frozenset[str] = frozenset()
    """The tags that an erasure took, and that have not been given again."""
    stripped: bool = False
    """An erasure took its name or some other tag, and no tags have been given since."""
    forks: tuple[tuple[int, int], ...] = ()
    fork_at: int | None = None
    is_from_earlier: bool = False
    """These three are as in `Tied`."""
    question: int | None = None
    """The offset of the question to which it awaits a person's answer."""
    question_alerted: bool = False

    @property
    def fork_keys(self) -> list[str]:
        """They name the private copies. A fork that starts over gets a new one."""
        return [f"{run}-{offset}" for run, offset in self.forks]

    def families(self, run: int) -> tuple[int, ...]:
        """The id that it shares with its relatives, if it has any.

        A child that was tied without a root shares one with its parent, and one with its children.
        """
        parent = self.parent[0] if self.parent and self.rootless else None
        own = run if self.has_children and (self.rootless or not self.parent) else None
        return tuple(dict.fromkeys(filter(None, (self.root, parent, own))))

    def after(self, entry: Entry, content: c.Content | None) -> "Profile":
        match content:
            case c.Started():
                return Profile(content.name, content.tags, started_at=entry.at)
            case c.Tagged():
                kept = {key: value for key, value in self.tags.items() if key not in content.lost}
                return replace(
                    self,
                    name=content.name or self.name,
                    tags=kept | content.tags,
                    lost=self.lost.union(content.lost).difference(content.tags),
                    stripped=content.stripped,
                )
            case c.ChildStarted() if not self.has_children:
                return replace(self, has_children=True)
            case c.Held() | c.Released():
                return replace(self, on_hold=isinstance(content, c.Held))
            case c.AbandonedByParent():
                return replace(self, abandoned=True, question=None)
            case c.Questioned():
                return replace(self, question=entry.offset, question_alerted=False)
            case c.QuestionAlerted():
                return replace(self, question_alerted=True)
            case c.QuestionClosed() | c.Backtracked() if self.question:
                return replace(self, question=None)
            case c.Tied():
                root, rootless = self.root or content.root, self.rootless or content.rootless
                return replace(
                    self,
                    abandoned=False,
                    parent=content.parent,
                    root=root,
                    rootless=rootless,
                    forks=content.forks,
                    fork_at=content.fork_at,
                    is_from_earlier=content.is_from_earlier,
                )
        return self

    def as_json(self) -> dict[str, Any]:
        return vars(self) | {"lost": sorted(self.lost)}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Profile":
        parent, forks = data["parent"] and tuple(data["parent"]), tuple(map(tuple, data["forks"]))
        return replace(cls(**data), parent=parent, forks=forks, lost=frozenset(data["lost"]))
