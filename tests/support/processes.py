"""`Popen` and `run` as in `subprocess`, without the second that Python spends on imports.

A Python program, or the `ledger` command, is forked from a server that has made the imports. It
is a real process, with its own arguments, environment, folder and streams, and any signal can be
sent to it, even SIGINT where a shell's `&` has the tests ignore that. A command that a fork could
not honour is started in the usual way.

Use `subprocess` itself where the point is what a program imports, or how it starts.
"""

import inspect
import multiprocessing
import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from multiprocessing.context import ForkServerContext, ForkServerProcess
from pathlib import Path

PROGRAM = Path(sys.executable).with_name("ledger")
PRELOADED = (
    "alembic.command",
    "alembic.config",
    "filelock",
    "ledger",
    "ledger.engine.attempts.worker",
    "ledger.adapters.models",
    "ledger.agent",
    "ledger.store.postgres",
    "ledger.testing",
    "ledger.tools",
    "psycopg",
    "pytest",
    "sqlalchemy.dialects.postgresql",
    "sqlalchemy.dialects.sqlite",
    "tenacity",
    "tests.support.warm_up",
)
COMMANDS = "ledger.adapters.cli.*"

_servers = {}
_environment = {}
"""What the servers start with. It is empty outside `serving`, where nothing is forked."""


@contextmanager
def serving():
    """Each server starts when it is first needed, and ends with this block."""
    _environment.update(os.environ)
    multiprocessing.set_forkserver_preload(list(PRELOADED))
    try:
        yield
    finally:
        _environment.clear()
        while _servers:
            _servers.popitem()[1].close()


class _Server:
    def __init__(self, modules):
        self.requests, theirs = socket.socketpair()
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "tests.support.fork_server", str(theirs.fileno()), *modules],
                stdin=subprocess.DEVNULL,
                env=_environment,
                cwd=Path(__file__).parents[2],
                pass_fds=[theirs.fileno()],
            )

    def ask(self, *request, streams=()):
        ours, theirs = multiprocessing.Pipe()
        with ours:
            with theirs:
                socket.send_fds(self.requests, [b"."], [theirs.fileno(), *streams])
            ours.send(request)
            return ours.recv()

    def close(self):
        self.requests.close()
        self.process.kill()  # A test's own fork may still have the socket open.
        self.process.wait()


def _read_at_start(environment):
    """The variables that Python reads only as it starts, and the files that it runs then."""
    names = (each for each in environment if each.startswith(("PYTHON", "LANG", "LC_", "TZ")))
    variables = {name: environment[name] for name in names if name != "PYTHONPATH"}
    folders = os.fspath(environment.get("PYTHONPATH", "")).split(os.pathsep)
    return variables, [each for each in folders if Path(each, "sitecustomize.py").exists()]


def _python_arguments(command):
    """What follows `python` in the command, or None if it is no plain start of Python."""
    program, *rest = map(os.fspath, command)
    if program == str(PROGRAM):
        return [program, *rest]
    if program == sys.executable and (rest[0] in ("-c", "-m") or not rest[0].startswith("-")):
        return rest
    return None


class Popen(subprocess.Popen):
    """`preload` names more modules to import beforehand. Each such list costs one more server."""

    _OPTIONS = frozenset({"cwd", "encoding", "env", "stderr", "stdin", "stdout", "text"})

    def __init__(self, command, *, preload=(), **options):
        self._server, self._arguments = None, _python_arguments(command)
        self._env = dict(os.environ if options.get("env") is None else options["env"])
        is_plain = self._arguments and options.keys() <= self._OPTIONS
        if is_plain and _environment and _read_at_start(self._env) == _read_at_start(_environment):
            modules = (*PRELOADED, COMMANDS, *preload)
            self._server = _servers[modules] = _servers.get(modules) or _Server(modules)
        super().__init__(command, **options)

    def _execute_child(self, *args):
        """The step of `subprocess.Popen` that starts the process, once it has made the pipes."""
        if not self._server:
            return super()._execute_child(*args)
        given = inspect.signature(super()._execute_child).bind(*args).arguments
        theirs = (given[name] for name in ("p2cread", "c2pwrite", "errwrite"))
        streams = [number if each == -1 else each for number, each in enumerate(theirs)]
        environment = {name: os.fspath(value) for name, value in self._env.items()}
        program = self._arguments, Path(given["cwd"] or ".").absolute(), environment
        self.pid = self._server.ask("start", program, streams=streams)
        self._child_created = True
        ends = ("p2cread", "p2cwrite", "c2pread", "c2pwrite", "errread", "errwrite")
        return self._close_pipe_fds(*(given[name] for name in ends))

    def poll(self):
        if not self._server:
            return super().poll()
        with self._waitpid_lock:
            if self.returncode is None:
                self.returncode = self._server.ask("poll", self.pid)
        return self.returncode

    def wait(self, timeout=None):
        if not self._server:
            return super().wait(timeout)
        started = time.monotonic()
        while self.poll() is None:
            waited = time.monotonic() - started
            if timeout is not None and waited >= timeout:
                raise subprocess.TimeoutExpired(self.args, timeout)
            time.sleep(min(0.002 + waited / 10, 0.05))
        return self.returncode


def run(command, *, input=None, capture_output=False, check=False, **options):
    if input is not None:
        options["stdin"] = subprocess.PIPE
    if capture_output:
        options["stdout"] = options["stderr"] = subprocess.PIPE
    with Popen(command, **options) as process:
        try:
            output = process.communicate(input)
        except BaseException:
            process.kill()
            raise
    done = subprocess.CompletedProcess(command, process.returncode, *output)
    if check:
        done.check_returncode()
    return done


class Process(ForkServerProcess):
    """A `multiprocessing` process that finds the imports made, and this moment's environment."""

    def start(self):
        self._env = dict(os.environ)
        super().start()

    def run(self):
        os.environ.clear()
        os.environ.update(self._env)
        super().run()


class _Context(ForkServerContext):
    Process = Process


def get_context(method=None, *, usual=multiprocessing.get_context):
    """As in `multiprocessing`, but what would be spawned is forked from its server."""
    return _Context() if method == "spawn" else usual(method)
