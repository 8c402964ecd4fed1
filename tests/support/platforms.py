"""Making Linux look like macOS or Windows to the ledger's own modules.

They get copies of `os`, `signal` and `sys` without what that platform lacks. Other libraries keep
the real ones, since their code for that platform cannot run here. So this shows that nothing of
ours depends on a missing call. It does not replace a test on the real platform.
"""

import asyncio
import builtins
import errno
import os
import re
import signal
import sys
import types
import unicodedata
from contextlib import suppress
from pathlib import Path

LINUX_ONLY = (
    r"\w+xattr|O_(PATH|TMPFILE|NOATIME|DIRECT)|pidfd_\w+|waitid|fdatasync|sched_\w+|pipe2|splice"
    r"|posix_f\w+|memfd_create|eventfd\w*|copy_file_range|getrandom|[gs]etres[ug]id|SIGRT\w+"
)
POSIX_ONLY = (
    r"fork\w*|register_at_fork|killpg|[gs]ete?[ug]id|[gs]et(sid|pgid|priority)|nice|[lf]?chown"
    r"|fchmod|uname|mkfifo|p(read|write)|statvfs|wait[34]|O_(NOFOLLOW|NONBLOCK|DIRECTORY|CLOEXEC)"
    r"|SIG(KILL|PIPE|HUP|ALRM|CHLD|STOP|CONT|QUIT|USR\d)|alarm|setitimer|pthread_\w+"
)
MISSING_NAMES = {"darwin": LINUX_ONLY, "win32": f"{LINUX_ONLY}|{POSIX_ONLY}"}
MISSING_MODULES = {"darwin": (), "win32": ("fcntl", "grp", "pwd", "resource", "termios")}


def environment(platform, folder):
    """For a process that is to pretend. So do all the Python processes that it starts."""
    program = f"import runpy; runpy.run_path({__file__!r})['pretend']({platform!r})"
    (folder / "sitecustomize.py").write_text(program)
    path = [str(folder), *filter(None, [os.environ.get("PYTHONPATH")])]
    return {"PYTHONPATH": os.pathsep.join(path)}


def pretend(platform):
    def without_missing(module):
        def find(name):
            if re.fullmatch(MISSING_NAMES[platform], name):
                raise AttributeError(f"{platform} has no {module.__name__}.{name}")
            return getattr(module, name)

        copy = types.ModuleType(module.__name__)
        copy.__getattr__ = find
        return copy

    copies = {each.__name__: without_missing(each) for each in (os, signal, sys)}
    copies["sys"].platform = platform
    copies["os"].name = "nt" if platform == "win32" else "posix"
    copies["os"].readlink = lambda path: _refuse_proc(path) or os.readlink(path)  # noqa: PTH115
    real_import = builtins.__import__

    def import_(name, globals=None, locals=None, fromlist=(), level=0):
        if (globals or {}).get("__name__", "").startswith("ledger."):
            if name in MISSING_MODULES[platform]:
                raise ModuleNotFoundError(f"{platform} has no {name}", name=name)
            if name in copies:
                return copies[name]
        return real_import(name, globals, locals, fromlist, level)

    def audit(event, args):
        if event == "open":
            _refuse_proc(args[0])
        elif platform == "win32" and event in ("os.remove", "os.rename"):
            _refuse_if_open(args[0])

    builtins.__import__ = import_
    sys.addaudithook(audit)
    if platform == "win32":
        asyncio.SelectorEventLoop.add_signal_handler = asyncio.AbstractEventLoop.add_signal_handler


def _refuse_proc(path):
    if str(path).startswith("/proc/"):
        raise FileNotFoundError(errno.ENOENT, "There is no /proc", str(path))


def _refuse_if_open(path):
    for descriptor in map(int, os.listdir("/dev/fd")):  # noqa: PTH208
        is_open = False
        with suppress(OSError):
            is_open = os.path.samestat(os.fstat(descriptor), os.lstat(path))
        if is_open:
            raise PermissionError(errno.EACCES, "The file is in use", str(path))


def ignore_case(monkeypatch, root):
    """Under `root`, this process finds a name by any case or Unicode form of it, as on a Mac."""
    listdir = os.listdir

    def folded(name):
        return unicodedata.normalize("NFC", name).lower()

    def found(given):
        if not (isinstance(given, str | Path) and Path(given).is_relative_to(root)):
            return given
        path = root
        for part in Path(given).relative_to(root).parts:
            with suppress(OSError):
                part = next((e for e in listdir(path) if folded(e) == folded(part)), part)
            path /= part
        return path

    def wrap(real, paths):
        return lambda *args, **more: real(*map(found, args[:paths]), *args[paths:], **more)

    for name in ("stat", "lstat", "open", "listdir", "mkdir", "rmdir", "unlink", "chmod", "access"):
        monkeypatch.setattr(os, name, wrap(getattr(os, name), 1))
    for name in ("rename", "replace"):
        monkeypatch.setattr(os, name, wrap(getattr(os, name), 2))
