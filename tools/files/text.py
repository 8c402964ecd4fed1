"""Files as text. Only UTF-8 is text, and an edit changes no byte that it need not."""

import re

from ledger import NotApplied
from ledger.secret_files import is_secret_file
from ledger.tools.files import nearest

BOM = "\ufeff"
_LINE_END = r"(?:\r\n|(?<!\r)\n|\r(?!\n))"


def not_text(name: str) -> NotApplied:
    return NotApplied(
        f"{name!r} is not UTF-8 text, so it cannot be read or edited. Convert it first. "
        "It can still be moved, deleted or overwritten."
    )


def decode(data: bytes, name: str) -> str:
    try:
        text = data.decode()
    except UnicodeDecodeError:
        raise not_text(name) from None
    if "\0" in text:
        raise not_text(name)
    return text


def replace_once(text: str, old: str, new: str, name: str) -> str:
    """Any line ending in `old` matches any in the text, and `new` gets those that it replaces."""
    bom = BOM if text.startswith(BOM) else ""
    text, old, new = (each.removeprefix(bom) for each in (text, old, new))
    if not old:
        raise NotApplied("`old` is empty. Give the text to replace, or write the whole file.")
    pattern = re.compile(_LINE_END.join(map(re.escape, re.split(_LINE_END, old))))
    if not (match := pattern.search(text)):
        help = nearest.hint("" if is_secret_file(name) else text, old)
        raise NotApplied(f"`old` is not in {name!r}. {help}")
    if pattern.search(text, match.start() + 1):
        raise NotApplied(
            f"`old` is in {name!r} more than once. Include more of the text around it."
        )

    line_end = re.compile(_LINE_END)
    if usual := line_end.search(text, match.start()) or line_end.search(text):
        endings = iter(line_end.findall(match[0]))
        new = line_end.sub(lambda _: next(endings, usual[0]), new)
    return bom + text[: match.start()] + new + text[match.end() :]
