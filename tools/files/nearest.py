"""Why an edit's text was not found: the passage that comes nearest, and how it differs."""

import unicodedata
from difflib import SequenceMatcher

MAX_LINES = 20_000
MAX_SHOWN_CHARS = 2000


def hint(text: str, wanted: str) -> str:
    lines, sought = text.splitlines()[:MAX_LINES], wanted.splitlines() or [wanted]
    anchor = max(range(len(sought)), key=lambda at: len(sought[at].strip()))
    longest = sought[anchor].strip()[:300]
    triples = {longest[at : at + 3] for at in range(max(len(longest) - 2, 1))}

    def likeness(at: int) -> int:
        return sum(each in lines[at] for each in triples)

    starts = [max(at - anchor, 0) for at in sorted(range(len(lines)), key=likeness)[-30:]]
    whole = "\n".join(sought)[:MAX_SHOWN_CHARS]
    passages = {at: "\n".join(lines[at : at + len(sought)])[:MAX_SHOWN_CHARS] for at in starts}
    scores = {at: _overlap(passage, whole) for at, passage in passages.items()}
    if not scores or scores[best := max(scores, key=scores.__getitem__)] < 0.6:
        return "Read the file, and copy the text exactly."
    differences = " ".join(_look_alikes(passages[best], whole))
    return f"The nearest text is at line {best + 1}:\n{passages[best]}\n{differences}".rstrip()


def _overlap(passage: str, wanted: str) -> float:
    """How much of the wanted text is in the passage, in pieces too long to be there by chance."""
    blocks = SequenceMatcher(
        None, passage, wanted, autojunk=len(wanted) > 500
    ).get_matching_blocks()
    return sum(each.size for each in blocks if each.size > 1) / len(wanted or " ")


def _look_alikes(found: str, wanted: str) -> list[str]:
    """The differences that a reader could miss."""
    said: dict[str, None] = {}
    for how, start, stop, at, end in SequenceMatcher(None, found, wanted).get_opcodes():
        has, given = found[start:stop], wanted[at:end]
        is_subtle = not (has + given).isascii() or not (has + given).strip()
        if how != "equal" and is_subtle and len(set(has)) <= 2 and len(set(given)) <= 2:
            said[f"The file has {_spelt(has)} where `old` has {_spelt(given)}."] = None
    return list(said)[:3]


def _spelt(text: str) -> str:
    def name(char: str) -> str:
        known = {"\t": "TAB", "\n": "LINE FEED"}.get(char) or unicodedata.name(char, "")
        times = f"{text.count(char)} of " if text.count(char) > 1 else ""
        return f"{times}U+{ord(char):04X} {known}".strip()

    return " and ".join(map(name, dict.fromkeys(text))) or "nothing"
