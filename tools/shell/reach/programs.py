"""What well-known programs do. One that is not here, or is used in another way, is unknown."""

import getopt
import re
import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from ledger.tools.shell.reach import git
from ledger.tools.shell.reach.findings import UNKNOWN, Call

_READERS = (
    r": \[ b2sum base32 basename break cal cat cksum cmp column comm continue cut df diff dirname "
    r"du echo [ef]?grep expand expr false fmt fold free getconf groups head hexdump id jobs join "
    r"jq locale ls md5(sum)? nl nproc od paste pgrep printenv printf ps pwd read readlink realpath "
    r"return rev seq set sha\d*sum shift shopt sleep stat strings tac tail test tr true tty type "
    r"uname unexpand uptime wait wc whereis which whoami yes zcat"
)
_READERS_UNLESS = {
    "base64": r"-o.*|--output.*",
    "date": r"-[a-zA-Z]*s|--set.*|\d+",
    "fd": r"-[a-zA-Z]*[xX]|--exec.*",
    "file": r"-C|--compile",
    "hostname": r"[^-].*|-F|--file",
    "rg": r"--pre(=.*)?|--hostname-bin.*",
    "tree": r"-[a-zA-Z]*[oR]",
}
"""Each only reads, unless it has an argument that fits."""

_REQUEST, _SERVER = "made a request", "talked to a server"
_OUTSIDE = {
    r"curl wget https? xh nc ncat netcat telnet s?ftp ping dig nslookup": _REQUEST,
    r"ssh scp mosh": "connected to another machine",
    r"mail mailx sendmail mutt msmtp": "sent mail",
    r"gh glab aws gcloud gsutil az kubectl helm heroku flyctl vercel netlify wrangler": _SERVER,
    r"psql mysql mariadb redis-cli mongosh docker podman docker-compose": _SERVER,
    r"p?kill killall": "signalled a process",
    r"systemctl service launchctl crontab": "used the system's services",
}
_MANAGERS = (
    r"npm pnpm yarn bun pip[\d.]* pipx uv poetry pdm hatch twine cargo gem go brew apt(-get)?"
)
_VERBS = {
    r"publish upload push unpublish yank": "published a package",
    r"install i ci add get sync update upgrade download": "fetched packages",
}
_INTERPRETERS = r"python[\d.]* node ruby perl php (ba|z|da)?sh npx uvx source \."

_STEERING = re.compile(
    r"PATH|CDPATH|IFS|ENV|BASH\w*|(LD|DYLD)_\w+|GIT_(?!AUTHOR_|COMMITTER_)\w+|\w*(PAGER|EDITOR)"
    r"|VISUAL|TAR_OPTIONS|RIPGREP_CONFIG_PATH|XDG_CONFIG_HOME"
)


def _is_among(name: str, patterns: str) -> bool:
    return bool(re.fullmatch(patterns.replace(" ", "|"), name))


def changes_programs(variable: str, value: str) -> bool:
    """Whether setting it can make a known program run another."""
    is_idle = variable.endswith(("PAGER", "EDITOR")) and value in ("", ":", "cat", "true")
    return bool(_STEERING.fullmatch(variable)) and not is_idle


def script_given_to(call: Call) -> str | None:
    match call.words:
        case ["sh" | "bash" | "/bin/sh" | "/bin/bash", options, script, *_]:
            if re.fullmatch(r"-[euxl]*c", options) and UNKNOWN not in script:
                return script
    return None


def judge(call: Call) -> None:
    name = call.name
    if _is_the_real_one(call):
        if call.args == ["--version"] and _is_among(name, f"{_INTERPRETERS} {_MANAGERS} make gcc"):
            return None
        if _is_among(name, _READERS) or (
            name in _READERS_UNLESS and not call.has(_READERS_UNLESS[name])
        ):
            return None
        with suppress(getopt.GetoptError):
            if name in _JUDGES:
                return _JUDGES[name](call)
    return _judge_by_name(call)


def _is_the_real_one(call: Call) -> bool:
    """A program of the workspace's own may have any name."""
    if "/" in (given := call.words[0]):
        return str(Path(given).parent) in ("/bin", "/usr/bin")
    found = UNKNOWN not in given and shutil.which(given, path=call.env.get("PATH"))
    return not (found and Path(found).is_relative_to(call.root))


def _judge_by_name(call: Call) -> None:
    name, operands = call.name, call.operands
    if _is_among(name, _INTERPRETERS):
        if call.args[:1] == ["-m"] and operands:
            return _judge_by_name(replace(call, words=call.args[1:]))
        is_inline = call.has(r"-\w*[ce]|-")
        return call.note_unknown(" ".join([name, *operands[: not is_inline]]))
    if call.args in (["--version"], ["--help"]):
        return call.note_unknown()
    for names, did in _OUTSIDE.items():
        if _is_among(name, names):
            return call.note_outside(did)
    if name == "rsync" and call.has(r"[^/]+:.*"):
        return call.note_outside("connected to another machine")
    if _is_among(name, _MANAGERS) and operands:
        verb = operands[1] if operands[0] == "pip" and operands[1:] else operands[0]
        for verbs, did in _VERBS.items():
            if _is_among(verb, verbs):
                return call.note_outside(did, f"{name} {verb}")
        return call.note_unknown(f"{name} {verb}")
    if name == "sudo":
        call.starts(_after_options(call, "EHnu:g:"))
    return call.note_unknown(call.words[0] if call.words[0].startswith("./") else name)


def _after_options(call: Call, short: str, *long: str) -> list[str]:
    try:
        return getopt.getopt(call.args, short, list(long))[1]
    except getopt.GetoptError:
        call.note_unknown()
        return []


def _parse(call: Call, short: str, long: str = "") -> tuple[dict[str, list[str]], list[str]]:
    """Raises for an option that is not listed. As in getopt, `:` and `=` mark those with values."""
    found, operands = getopt.gnu_getopt(call.args, short, long.split())
    return {name: [value for each, value in found if each == name] for name, _ in found}, operands


def _changes_operands(call: Call) -> None:
    if call.has(r"-.*/.*"):
        call.note_unknown()
    call.writes(call.operands)


def _changes_entries(call: Call) -> None:
    call.writes(call.operands, follow=False)


def _stays_if_its_paths_do(call: Call) -> None:
    """An archiver reads some of its paths and writes others."""
    runs_more = (
        r"-[a-zA-Z]*[IFPT].*|--(to-command|use-c|checkpoint-a|absolute|r\w+-command|info-s).*"
    )
    if call.has(runs_more) or call.has(r"[^/]+:.*|-[^=]*/.*"):
        call.note_unknown()
    if call.name == "tar" and re.match(r"-?[a-zA-Z]*x", "".join(call.args[:1])):
        call.writes(to for option, to in pairwise(call.args) if option == "-C")
    call.writes([".", *(each.rpartition("=")[2] for each in call.args)], surely=False)


def _copies(call: Call) -> None:
    options, paths = _parse(
        call,
        "abdfHiLlnPpRrsTuvxt:",
        "archive force link no-clobber no-dereference no-target-directory parents recursive "
        "relative symbolic target-directory= update verbose",
    )
    folders = options.get("-t", []) + options.get("--target-directory", [])
    sources, ends = (paths, folders) if folders else (paths[:-1], paths[-1:])
    if call.name == "ln" and not sources:
        sources, ends = ends, ["."]
    replaces = call.name != "cp" and not any(
        e and e.is_dir() for e in call.places(*ends[:1] or ".")
    )
    call.writes(ends, follow=not (replaces or (call.name == "ln" and "-n" in options)))
    if call.name == "mv":
        call.writes(sources, follow=False)
    elif call.name == "ln" or options.keys() & {"-l", "-s", "--link", "--symbolic"}:
        is_relative = options.keys() & {"-s", "--symbolic"} and not options.keys() & {
            "-r",
            "--relative",
        }
        home = Path(*ends).parent if replaces else Path(*ends)  # A link is read from where it is.
        targets = (str(home / each) if is_relative else each for each in sources)
        call.reach.links_out |= not all(map(call.stays_inside, targets))


def _sed(call: Call) -> None:
    args = [re.sub(r"^(-[Enrsz]*i|--in-place=)[\w.~]*$", "-i", each) for each in call.args if each]
    long = "expression= in-place null-data quiet regexp-extended separate silent"
    options, paths = _parse(replace(call, words=["sed", *args]), "Einrsuze:", long)
    scripts = options.get("-e", []) + options.get("--expression", [])
    scripts, paths = (scripts, paths) if scripts else (paths[:1], paths[1:])
    if not all(map(_only_edits, scripts)):
        call.note_unknown()
    if options.keys() & {"-i", "--in-place"}:
        call.writes(paths, follow=False)


_SED_STEP = re.compile(
    r"[\s;{}!,~+$\d]+|/(\\.|[^/\\])*+/[IM]*"  # Addresses.
    r"|[sy](?P<d>[^\w\s\\])((\\.|(?!(?P=d))[^\\])*+(?P=d)){2}[gpiImM\d]*(?![a-zA-Z])"
    r"|[aic](\\.|[^\n\\])*+|[:btT] *\w*|[dDgGhHlnNpPqQxz=]",
    re.DOTALL,
)


def _only_edits(script: str) -> bool:
    """The commands `w` and `e`, and the flags of those names, write files and run programs."""
    at = 0
    while step := _SED_STEP.match(script, at):
        at = step.end()
    return at == len(script)


def _awk(call: Call) -> None:
    _, operands = _parse(call, "F:v:")
    program = re.sub(r'"(\\.|[^"\\])*+"', '""', "".join(operands[:1]))
    if re.search(rf"system|@|{UNKNOWN}|(?<!\|)\|(?!\|)|\bprint[^;}}]*>", program):
        call.note_unknown()


def _sort(call: Call) -> None:
    long = "check human-numeric-sort ignore-case key= numeric-sort output= reverse stable unique"
    options, _ = _parse(call, "bcCdfghiMmnRrsuVzk:o:S:t:", long)
    call.writes(options.get("-o", []) + options.get("--output", []))


def _uniq(call: Call) -> None:
    call.writes(_parse(call, "cdDiuzf:s:w:", "count ignore-case repeated unique")[1][1:])


def _find(call: Call) -> None:
    args = call.args
    first = next((at for at, e in enumerate(args) if e.startswith(("-", "(", "!"))), len(args))
    starts = args[:first] or ["."]
    if call.has(r"-(execdir|ok|okdir|fprint\w*|fls|files0-from)"):
        call.note_unknown()
    if call.has(r"-[LH]|-follow"):
        starts = [UNKNOWN]
    if "-delete" in args:
        call.writes(starts)
    for at in (at + 1 for at, each in enumerate(args) if each == "-exec"):
        end = next((i for i in range(at, len(args)) if args[i] in (";", "+")), len(args))
        for start in starts:
            call.starts([each.replace("{}", f"{start}/*") for each in args[at:end]])


def _xargs(call: Call) -> None:
    long = ("null", "no-run-if-empty", "max-args=", "max-procs=")
    options, words = getopt.getopt(call.args, "0rtd:I:L:n:P:", long)
    if mark := dict(options).get("-I"):
        return call.starts([each.replace(mark, UNKNOWN) for each in words])
    return call.starts(words and [*words, UNKNOWN])


def _env(call: Call) -> None:
    words = _after_options(call, "0")
    while words and "=" in words[0]:
        variable, _, value = words.pop(0).partition("=")
        if changes_programs(variable, value):
            call.note_unknown(f"{variable}=")
    call.starts(words)


def _command(call: Call) -> None:
    if not call.has("-[vV]"):
        call.starts(call.args)


_JUDGES: dict[str, Callable[[Call], None]] = {
    **dict.fromkeys(["chmod", "mkdir", "mkfifo", "tee", "touch", "truncate"], _changes_operands),
    **dict.fromkeys(["rm", "rmdir", "unlink"], _changes_entries),
    **dict.fromkeys(["cp", "ln", "mv"], _copies),
    **dict.fromkeys(
        ["gunzip", "gzip", "patch", "tar", "unzip", "xxd", "zip"], _stays_if_its_paths_do
    ),
    **dict.fromkeys(["awk", "gawk", "mawk"], _awk),
    **dict.fromkeys(["exec", "nohup"], lambda call: call.starts(call.args)),
    "command": _command,
    "env": _env,
    "find": _find,
    "git": git.judge,
    "nice": lambda call: call.starts(_after_options(call, "n:")),
    "sed": _sed,
    "sort": _sort,
    "time": lambda call: call.starts(_after_options(call, "pv")),
    "timeout": lambda call: call.starts(_after_options(call, "k:s:", "foreground")[1:]),
    "uniq": _uniq,
    "xargs": _xargs,
}
