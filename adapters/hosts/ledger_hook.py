"""The hook that a host runs. It passes the event to the workspace's server, and relays the answer.

It runs twice for each call, so it imports nothing of Ledger's, and the rest only if it must. It
never answers "allow", which would skip the host's own permission prompt.
"""

import _socket
import sys

if sys.platform != "win32":  # `os` takes as long to import as the rest of the hook to run.
    import posix

SOCKET = "socket"
START_SECONDS = 30
ANSWER_SECONDS = 540
"""Less than the hook's timeout in the settings, after which a host would go on with the call."""

EDITS = ("apply_patch", "Edit", "MultiEdit", "NotebookEdit", "Write")
COMMANDS = ("Bash", "Monitor", "PowerShell")
OUTWARD = ("Artifact", "CronCreate", "CronDelete", "PushNotification", "RemoteTrigger")
"""A host's other tools only read, or act within the conversation."""

_PLAIN_READ = (
    r"\s*(cd|cat|ls|pwd|head|tail|wc|nl|grep|rg(?!.*--pre)|sed -n '?[\d,$]+p'?|ledger doctor"
    r"|git (status|diff|log|show)(?!.*--output))(\s[^<>$`\n&]*)?\s*"
)


def main() -> None:
    host, home = sys.argv[2:4]
    event = sys.stdin.buffer.read()
    if posix.environ.get(b"LEDGER_HOOKS") == b"off":
        return
    try:
        project = posix.environ.get(b"CLAUDE_PROJECT_DIR", b"") if host == "claude" else b""
        about = [host.encode(), b"%d" % posix.getppid(), project or posix.getcwdb()]
        request = b"\0".join([b"event", posix.urandom(8).hex().encode(), *about, event])
        verdict, text = ask(home, request)
        if verdict == "elsewhere":
            verdict, text = ask(text, request)
    except Exception as error:  # A host takes a crash for permission to go on.
        verdict, text = "failed", str(error)
    if verdict == "failed":
        _fail(host, event, text)
    sys.stdout.write(text if verdict == "done" else "")


def ask(home: str, request: bytes, *, may_start: bool = True) -> tuple[str, str]:
    """Send a request, again if the server dies over it, and return its verdict and its text."""
    for _ in range(2):
        connection = _connect(home) or (_start(home) if may_start else None)
        if connection is None:
            return "done", ""
        try:
            connection.settimeout(ANSWER_SECONDS)
            connection.sendall(request)
            connection.shutdown(_socket.SHUT_WR)
            answer = b"".join(iter(lambda: connection.recv(65536), b""))  # noqa: B023
        except ConnectionError:
            continue
        finally:
            connection.close()
        if answer.endswith(b"\0"):
            verdict, _, text = answer[:-1].decode(errors="surrogateescape").partition("\0")
            return verdict, text
    raise OSError(f"Its background process keeps ending. See {home}/server.log.")


def _connect(home: str) -> "_socket.socket | None":
    """The folder's path may be too long for a socket's address, so this goes there for a moment."""
    connection, here = _socket.socket(_socket.AF_UNIX), posix.open(".", posix.O_RDONLY)
    try:
        posix.chdir(home)
        connection.connect(SOCKET)
    except OSError:
        connection.close()
        return None
    finally:
        posix.chdir(here)
        posix.close(here)
    return connection


def _start(home: str) -> "_socket.socket":
    """The program that this starts leaves a server behind, and ends when that is listening."""
    import subprocess

    words = [sys.executable, "-P", "-m", "ledger.adapters.hosts.server", home]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL}
    done = subprocess.run(
        words,
        cwd="/",
        stderr=subprocess.PIPE,
        timeout=START_SECONDS,
        start_new_session=True,
        **pipes,  # type: ignore[call-overload]
    )
    if (connection := _connect(home)) is None:
        said = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise OSError(f"Its background process does not start. {said}")
    return connection


def _fail(host: str, event: bytes, why: str) -> None:
    """Only a write that is about to be made is refused. All else goes on."""
    import json
    import re

    try:
        said = json.loads(event)
        name, tool, given = (
            said["hook_event_name"],
            said.get("tool_name", ""),
            said.get("tool_input"),
        )
        if name == "PreToolUse" and tool in COMMANDS:
            parts = re.split(r"&&|\|\||[;|]", given["command"])
            is_write = not all(re.fullmatch(_PLAIN_READ, each) for each in parts)
        else:
            is_write = tool in EDITS + OUTWARD or (tool.startswith("mcp__") and not reads(tool))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        name, is_write = "PreToolUse" if b"PreToolUse" in event else "", True
    mend = (
        f"{why} The user can run `ledger doctor` to mend this, or switch the hook off with "
        f"`ledger hooks uninstall {host}` or LEDGER_HOOKS=off."
    )
    if name == "PreToolUse" and is_write:
        print(f"Ledger could not log this call, so it was not made. {mend}", file=sys.stderr)
        sys.exit(2)
    if name == "UserPromptSubmit":
        print(json.dumps({"systemMessage": f"Ledger cannot log, so it will refuse writes. {mend}"}))


def reads(tool: str) -> bool:
    """A guess from an MCP tool's name, since a host does not pass on the server's hints."""
    import re

    name = tool.rpartition("__")[2]
    words = [each.lower() for each in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]
    prefixes = ["git", *re.findall("[a-z]+", tool.rpartition("__")[0].lower())]
    if words[1:] and words[0] in prefixes and words[0] not in READING + WRITING:
        del words[0]
    verbs = [each for each in words if each in READING + WRITING]
    is_read = verbs[0] in READING if verbs else words and words[0] in ALSO_NOUNS
    return bool(is_read) and {"and", "or", "next", "replace", "delete", "remove"}.isdisjoint(words)


READING = (
    *("browse", "describe", "fetch", "find", "get", "grep", "inspect", "lookup", "ls", "read"),
    *("retrieve", "search", "show"),
)
ALSO_NOUNS = ("count", "diff", "info", "list", "stat", "status", "view")
WRITING = (
    *("add", "append", "apply", "cancel", "change", "clear", "create", "delete", "drop", "edit"),
    *("exec", "execute", "insert", "mark", "modify", "move", "post", "publish", "put", "remove"),
    *("replace", "run", "save", "send", "set", "subscribe", "update", "write"),
)
