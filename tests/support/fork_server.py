"""The program behind `processes.py`. It imports some modules once, and forks on request.

python -m tests.support.fork_server SOCKET MODULE...

Each request comes with a channel of its own, so that one which is interrupted spoils no other.
"""

import atexit
import gc
import importlib
import io
import os
import pkgutil
import runpy
import signal
import socket
import sys
import tempfile
import threading
import types
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path


def preload(name):
    """`package.*` also imports the modules in the package."""
    module = importlib.import_module(name.removesuffix(".*"))
    if name.endswith(".*"):
        for each in pkgutil.iter_modules(module.__path__):
            if not each.name.startswith("_"):
                with suppress(ImportError):  # A program that needs the module will report it.
                    importlib.import_module(f"{module.__name__}.{each.name}")


def serve(requests):
    """Returns only in a child, with its streams and what it is to run."""
    while descriptors := socket.recv_fds(requests, 1, 4)[1]:
        channel, *streams = descriptors
        with Connection(channel) as client, suppress(EOFError, ConnectionError):
            match client.recv():
                case "start", program:
                    if (pid := os.fork()) == 0:
                        return streams, program
                    client.send(pid)
                case "poll", pid:
                    ended, status = os.waitpid(pid, os.WNOHANG)
                    client.send(os.waitstatus_to_exitcode(status) if ended else None)
        for each in streams:
            os.close(each)
    os._exit(0)


def take_streams(descriptors):
    """Python chose the buffering of its streams by what they were at its start, so choose again."""
    for number, name in enumerate(["stdin", "stdout", "stderr"]):
        os.dup2(descriptors[number], number)
        os.close(descriptors[number])
        old, mode = getattr(sys, name), "wb" if number else "rb"
        buffering = 0 if number and old.write_through else -1
        new = io.TextIOWrapper(
            open(number, mode, buffering, closefd=False),  # noqa: SIM115
            old.encoding,
            old.errors,
            newline="\n",
            line_buffering=name == "stderr" or os.isatty(number),
            write_through=old.write_through,
        )
        setattr(sys, name, new)
        setattr(sys, f"__{name}__", new)


def python_path():
    given = os.environ.get("PYTHONPATH")
    return [os.path.abspath(each) for each in given.split(os.pathsep)] if given else []  # noqa: PTH100


def run(arguments, folder, environment):
    """Do what `python ARGUMENTS` does."""
    ours = [sys.path[0], *python_path()]
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    tempfile.tempdir = None
    signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.path[:] = [*python_path(), *(each for each in sys.path if each not in ours)]
    for name in [each for each in sys.modules if each.partition(".")[0] == "tests"]:
        del sys.modules[name]  # The program may have a package of that name.
    program = sys.modules["__main__"] = types.ModuleType("__main__")
    match arguments:
        case "-c", code, *rest:
            sys.argv = ["-c", *rest]
            sys.path.insert(0, "")
            exec(code, vars(program))
        case "-m", module, *rest:
            sys.argv = ["-m", *rest]
            sys.path.insert(0, str(Path.cwd()))
            runpy.run_module(module, run_name="__main__", alter_sys=True)
        case script, *_:
            sys.argv, program.__file__ = arguments, str(Path(script).absolute())
            sys.path.insert(0, str(Path(script).resolve().parent))
            exec(compile(Path(script).read_bytes(), program.__file__, "exec"), vars(program))


def exit_early(ending):
    """Free what the program made, and stop. Freeing the imports too would outlast most programs.

    Python ends in its usual way after an exception, with threads running, or in a program's fork.
    """
    if ending.pid == os.getpid() and isinstance(ending.code, int) and threading.active_count() == 1:
        del sys.modules["__main__"]
        gc.collect()
        with suppress(OSError, ValueError):
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(ending.code)


def main(descriptor, *modules):
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # It ends when the tests close its socket.
    ending = types.SimpleNamespace(pid=None, code=None)
    atexit.register(exit_early, ending)  # The first to be registered runs last.
    gc.disable()
    for name in modules:
        preload(name)
    gc.freeze()  # Or a child's first collection would copy every page.
    gc.enable()
    with socket.socket(fileno=int(descriptor)) as requests:
        streams, program = serve(requests)
    take_streams(streams)
    ending.pid = os.getpid()
    try:
        run(*program)
        sys.exit()
    except SystemExit as request:
        ending.code = 0 if request.code is None else request.code
        raise


if __name__ == "__main__":
    main(*sys.argv[1:])
