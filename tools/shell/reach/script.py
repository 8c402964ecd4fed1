"""Following a command through Bash's grammar, to each program and each redirection."""

import glob
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from ledger.tools.shell.reach import programs
from ledger.tools.shell.reach.findings import UNKNOWN, Call, Folders, Reach

MAX_STEPS = 20_000
MAX_MATCHES = 5000
SYNTAX = "shell syntax that is not understood"

_SEQUENCES = {"program", "compound_statement", "do_group"}
_SUBSHELLS = {"subshell", "command_substitution", "process_substitution"}
_LOOPS = {"while_statement", "c_style_for_statement"}
_REDIRECTS = {"file_redirect", "heredoc_redirect", "herestring_redirect"}
_KEYWORDS = {"while", "until", "for", "do", "done", "if", "then", "else", "fi", "{", "}"}
_BACKTICK = re.compile(r"(?<!\\)(\\\\)*`")
_PLAIN_BRACES = re.compile(r"\{((?!\.\.)[\w.,])*\}")


class _End(NamedTuple):
    """Where a statement may leave the shell."""

    on_success: Folders
    on_failure: Folders

    @property
    def either(self) -> Folders:
        return self.on_success | self.on_failure


class _TooLong(Exception):
    pass


def reach_of(
    command: str,
    root: Path,
    env: Mapping[str, str],
    cwd: Path | None = None,
    real: Callable[[Path], str | Path] = os.path.realpath,
) -> Reach:
    script = _Script(root, env, real)
    try:
        script.run(command, frozenset({cwd or root}))
    except (_TooLong, RecursionError, OSError, ValueError):
        script.reach.unknown[SYNTAX] = None
    return script.reach


@cache
def _bash() -> Language:
    return Language(tree_sitter_bash.language())


def _text(node: Node) -> str:
    return os.fsdecode(node.text or b"")


class _Script:
    def __init__(
        self, root: Path, env: Mapping[str, str], real: Callable[[Path], str | Path]
    ) -> None:
        self.root, self.env, self.reach, self._real = root, env, Reach(), real
        self._variables = {name: env[name] for name in ("HOME", "TMPDIR") if name in env}
        self._made: set[Path | None] = set()
        self._steps = self._uncertain = 0

    def run(self, command: str, folders: Folders) -> None:
        tree = Parser(_bash()).parse(os.fsencode(command)).root_node
        if tree.has_error or re.search(r"\S\\\n\S", command):  # The grammar splits such a word.
            self.reach.unknown[SYNTAX] = None
        self._visit(tree, folders)

    def _visit(self, node: Node, folders: Folders, redirects: Sequence[Node] = ()) -> _End:
        """The grammar hangs the last command's `redirects` on the whole list or pipeline."""
        if (steps := self._steps + 1) > MAX_STEPS:
            raise _TooLong
        self._steps, kind = steps, node.type
        parts = [each for each in node.named_children if each.type != "comment"]
        if kind == "redirected_statement":
            return self._redirected(node, folders, redirects)
        if kind == "command":
            return self._command(node, folders, redirects)
        if kind == "list":
            left = self._visit(parts[0], folders)
            operator = next(each.type for each in node.children if not each.is_named)
            return self._then(left, operator, parts[-1], redirects)
        if kind == "pipeline":
            for each in parts:
                self._maybe(each, folders, redirects if each is parts[-1] else ())
            return _End(folders, folders)
        self._redirect([*redirects, *[node] * (kind in _REDIRECTS)], folders)
        if kind in _SEQUENCES:
            for each in parts:
                folders = self._visit(each, folders).either
        elif kind in _SUBSHELLS:
            inner = folders
            for each in parts:
                inner = self._maybe(each, inner).either
        elif kind == "for_statement":
            folders = self._for(node, folders)
        elif kind == "variable_assignment":
            self._assign(node, folders)
        elif kind == "function_definition" or (kind == "word" and _BACKTICK.search(_text(node))):
            self.reach.unknown[SYNTAX] = None
            for each in parts[1:]:
                self._maybe(each, frozenset({None}))
        elif kind not in _REDIRECTS:
            folders = self._in_any_order(parts, folders, is_loop=kind in _LOOPS)
        return _End(folders, folders)

    def _maybe(self, node: Node, folders: Folders, redirects: Sequence[Node] = ()) -> _End:
        """Visit what may not run, or may run in a shell of its own."""
        self._uncertain += 1
        end = self._visit(node, folders, redirects)
        self._uncertain -= 1
        return end

    def _then(self, left: _End, operator: str, right: Node, redirects: Sequence[Node] = ()) -> _End:
        if operator == "&&":
            end = self._maybe(right, left.on_success, redirects)
            return _End(end.on_success, left.on_failure | end.on_failure)
        end = self._maybe(right, left.on_failure, redirects)
        return _End(left.on_success | end.on_success, end.on_failure)

    def _in_any_order(self, parts: list[Node], folders: Folders, *, is_loop: bool) -> Folders:
        before = folders, dict(self._variables)
        for each in parts:
            folders |= self._maybe(each, folders).either
        if is_loop and before != (folders, self._variables):
            more = frozenset({None} if folders != before[0] else ())
            return self._in_any_order(parts, folders | more, is_loop=False)
        return folders

    def _for(self, node: Node, folders: Folders) -> Folders:
        name, body = node.child_by_field_name("variable"), node.child_by_field_name("body")
        if name is None or body is None:
            return folders
        values = self._words(node.children_by_field_name("value"), folders) or [UNKNOWN]
        for value in values if len(values) <= 100 else [UNKNOWN]:
            self._variables[_text(name)] = value
            folders = self._maybe(body, folders).either
        self._variables[_text(name)] = UNKNOWN
        return folders

    def _assign(self, node: Node, folders: Folders, *, lasts: bool = True) -> None:
        name, value = _text(node.named_children[0]), node.child_by_field_name("value")
        text = self._word(value, folders) if value else ""
        if programs.changes_programs(name, text):
            self.reach.unknown[f"{name}="] = None
        if lasts:
            is_sure = not (self._uncertain and name in self._variables) and "+=" not in _text(node)
            self._variables[name] = text if is_sure else UNKNOWN

    def _redirected(self, node: Node, folders: Folders, outer: Sequence[Node]) -> _End:
        own = [each for each in node.named_children if each.type in _REDIRECTS]
        heredocs = [each for each in own if each.type == "heredoc_redirect"]
        own += [each for doc in heredocs for each in doc.children_by_field_name("redirect")]
        if body := node.child_by_field_name("body"):
            end = self._visit(body, folders, [*own, *outer])
        else:
            self._redirect([*own, *outer], folders)
            end = _End(folders, folders)
        for doc in heredocs:  # The grammar puts the rest of its line inside it.
            for each in doc.named_children:
                if each == doc.child_by_field_name("right"):
                    operator = doc.child_by_field_name("operator")
                    end = self._then(end, operator.type if operator else "&&", each)
                elif each.type == "pipeline":
                    after = self._maybe(each, end.either).either | end.either
                    end = _End(after, after)
        return end

    def _redirect(self, redirects: Sequence[Node], folders: Folders) -> list[str]:
        """Returns the arguments that came after them, which the grammar takes for their files."""
        arguments = []
        for each in redirects:
            if each.type == "heredoc_redirect":
                arguments += self._words(each.children_by_field_name("argument"), folders)
                self._heredoc(each, folders)
            elif each.type == "herestring_redirect":
                self._words(each.named_children, folders)
            elif named := each.children_by_field_name("destination"):
                files = self._words(named[:1], folders)
                arguments += self._words(named[1:], folders)
                operator = next(part.type for part in each.children if not part.is_named)
                call = self._call([operator], folders)
                if any(file.startswith(("/dev/tcp/", "/dev/udp/")) for file in files):
                    call.note_outside("made a request", files[0])
                elif ">" in operator and not (operator == ">&" and files[0].isdigit()):
                    self._call(["a redirection"], folders).writes(files)
        return arguments

    def _heredoc(self, node: Node, folders: Folders) -> None:
        parts = {each.type: each for each in node.named_children}
        if (body := parts.get("heredoc_body")) and not re.search(
            r"['\"\\]", _text(parts["heredoc_start"])
        ):
            self._maybe(body, folders)
            parsed = sum(each.type == "command_substitution" for each in body.named_children)
            if _BACKTICK.search(text := _text(body)) or ("$(" in text and not parsed):
                self.reach.unknown[SYNTAX] = None

    def _command(self, node: Node, folders: Folders, redirects: Sequence[Node]) -> _End:
        words, own = [], []
        for each in node.named_children:
            if each.type == "variable_assignment":
                self._assign(each, folders, lasts=False)
            elif each.type in _REDIRECTS:
                own.append(each)
            else:
                words.append(each.named_children[0] if each.type == "command_name" else each)
        call = self._call(self._words(words, folders), folders)
        call.words.extend(self._redirect([*own, *redirects], folders))
        if not call.words:
            return _End(folders, folders)
        if call.words[0] in ("cd", "pushd", "popd"):
            home = self._variables.get("HOME", UNKNOWN) if call.name == "cd" else UNKNOWN
            target = next(iter(call.operands), home)
            places = call.places(UNKNOWN if target == "-" or self.reach.links_out else target)
            is_sure = all(each and (each.is_dir() or each in self._made) for each in places)
            return _End(places, frozenset() if is_sure else folders)
        if _KEYWORDS.intersection(call.words[:2] if call.name == "time" else call.words[:1]):
            self.reach.unknown[SYNTAX] = None  # The grammar does not know `time` before a loop.
            return _End(folders, folders)
        if call.words[0] == "exit":
            return _End(frozenset(), frozenset())
        if call.name == "mkdir":
            self._made.update(*map(call.places, call.operands))
        if call.name in ("read", "printf"):
            self._variables.update({e: UNKNOWN for e in call.operands if e in self._variables})
        self._judge(call)
        return _End(folders, folders)

    def _call(self, words: list[str], folders: Folders) -> Call:
        return Call(words, folders, self.root, self.env, self.reach, self._judge, self._real)

    def _judge(self, call: Call) -> None:
        if (inner := programs.script_given_to(call)) is not None:
            self._uncertain += 1
            self.run(inner, call.folders)
            self._uncertain -= 1
        else:
            programs.judge(call)

    def _words(self, nodes: Sequence[Node], folders: Folders) -> list[str]:
        words: list[str] = []
        for node in nodes:
            word = self._word(node, folders)
            parts = node.named_children if node.type == "concatenation" else [node]
            bare = "".join(_text(e) for e in parts if e.type not in ("string", "raw_string"))
            if re.search(r"\{.*(,|\.\.).*\}", _PLAIN_BRACES.sub("", bare)):
                word = UNKNOWN
            words += word.split() if "$" in bare else [word]
            if re.search(r"[*?[]", bare) and UNKNOWN not in word:
                words += self._matches_that_lead_out(word, folders)
        return words

    def _matches_that_lead_out(self, pattern: str, folders: Folders) -> Iterator[str]:
        """A pattern stands for all that it matches, except what a link takes out of the root."""
        call = self._call([], folders)
        for folder in filter(None, folders) if call.stays_inside(pattern) else ():
            matches = glob.iglob(pattern, root_dir=folder)  # noqa: PTH207  Path's has other rules.
            yield from (e for e in islice(matches, MAX_MATCHES) if not call.stays_inside(e))

    def _word(self, node: Node, folders: Folders) -> str:
        text = _text(node)
        match node.type:
            case "word" | "number" if not _BACKTICK.search(text):
                if text.startswith("~"):
                    user, slash, rest = text[1:].partition("/")
                    text = (
                        (UNKNOWN if user else self._variables.get("HOME", UNKNOWN)) + slash + rest
                    )
                return re.sub(r"\\(.)", r"\1", text)
            case "raw_string":
                return text[1:-1]
            case "string":
                return self._quoted(node, folders)
            case "concatenation":
                return "".join(self._word(each, folders) for each in node.children)
            case "brace_expression":
                return "1"
            case "simple_expansion" | "expansion" if name := re.fullmatch(r"\$\{?(\w+)\}?", text):
                if name[1] == "PWD" and len(folders) == 1:
                    return str(next(iter(folders)) or UNKNOWN)
                return self._variables.get(name[1], UNKNOWN)
        self._maybe(node, folders)
        return UNKNOWN

    def _quoted(self, node: Node, folders: Folders) -> str:
        data, start, pieces = node.text or b"", 1, []
        for each in [*(e for e in node.named_children if e.type != "string_content"), None]:
            end = each.start_byte - node.start_byte if each else len(data) - 1
            pieces.append(re.sub(r'\\([$`"\\])', r"\1", os.fsdecode(data[start:end])))
            if each:
                pieces.append(self._word(each, folders))
                start = each.end_byte - node.start_byte
        return "".join(pieces)
