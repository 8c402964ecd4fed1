"""The process that serves one workspace's hooks. It keeps the store open and the baseline warm.

Run as a program, it leaves a server behind in the background, and ends once one is listening.
"""

import fcntl
import json
import logging
import os
import socket
import sys
import time
from contextlib import suppress
from logging.handlers import RotatingFileHandler
from pathlib import Path

from ledger import Ledger, LedgerError, NotAllowed
from ledger.adapters.hosts.events import HostEvent
from ledger.adapters.hosts.homes import Home, project_around
from ledger.adapters.hosts.hosts import HOSTS
from ledger.adapters.hosts.ledger_hook import SOCKET, START_SECONDS
from ledger.adapters.hosts.recorder import Recorder

logger = logging.getLogger("ledger")

IDLE_SECONDS = 900
TICK_SECONDS = 0.2
MAX_REQUEST_BYTES = 64 * 2**20


class Server:
    def __init__(self, home: Home) -> None:
        self._home, self._is_wanted, self._should_warm_up = home, True, False
        self._ledger: Ledger | None = None
        self._recorder: Recorder | None = None

    @property
    def recorder(self) -> Recorder:
        """It is made on first use, so that a store that will not open can be reported."""
        if self._recorder is None:
            self._ledger = self._ledger or Ledger(self._home.db)
            self._recorder = Recorder(self._home, self._ledger)
        return self._recorder

    def serve(self, listener: socket.socket) -> None:
        last = ticked = time.monotonic()
        identity = Path(SOCKET).lstat()
        listener.settimeout(TICK_SECONDS)
        while self._is_wanted:
            with suppress(TimeoutError), listener.accept()[0] as connection:
                self._serve_one(connection)
                last = time.monotonic()
            if time.monotonic() - ticked >= TICK_SECONDS or self._should_warm_up:
                self._look_around()
                ticked = time.monotonic()
            is_idle = ticked - last > IDLE_SECONDS and not (
                self._recorder and self._recorder.is_busy
            )
            self._is_wanted &= not is_idle and _is_same(self._home.folder / SOCKET, identity)
        if _is_same(Path(SOCKET), identity):
            Path(SOCKET).unlink()

    def close(self) -> None:
        if self._ledger and not (self._recorder and self._recorder.is_busy):
            self._ledger.close()

    def _serve_one(self, connection: socket.socket) -> None:
        connection.settimeout(10)
        with suppress(OSError), connection.makefile("rb") as stream:
            verdict, text = self.answer(stream.read(MAX_REQUEST_BYTES + 1))
            connection.sendall(f"{verdict}\0{text}\0".encode(errors="surrogateescape"))

    def answer(self, request: bytes) -> tuple[str, str]:
        try:
            if len(request) > MAX_REQUEST_BYTES:
                return "failed", f"The call is over {MAX_REQUEST_BYTES >> 20} MiB."
            match request.split(b"\0", 5):
                case [b"event", id, host, pid, project, payload]:
                    event = HostEvent.model_validate(json.loads(payload))
                    return self._event(
                        event, id.decode(), host.decode(), int(pid), Path(os.fsdecode(project))
                    )
                case [b"release" | b"stop" as what]:
                    self.recorder.release()
                    self._is_wanted = what != b"stop"
                case [b"preview"]:
                    self.recorder.release(for_preview=True)
                case _:
                    self.recorder.tick()
        except (LedgerError, OSError) as error:
            self._give_up_if_unsure(error)
            return "failed", f"{error}"
        except (ValueError, RecursionError) as error:
            logger.exception("A hook's event could not be read.")
            return "failed", f"The host's event could not be read ({type(error).__name__})."
        except Exception as error:
            self._give_up_if_unsure(error)
            return "failed", f"An unexpected error is in {self._home.folder}/server.log."
        return "done", ""

    def _event(
        self, event: HostEvent, id: str, host: str, pid: int, project: Path
    ) -> tuple[str, str]:
        places = [each.resolve() for each in (project, event.cwd) if each]
        if not any(each.is_relative_to(self._home.root) for each in places):
            # The settings were copied or moved with the project, or are shared with a worktree.
            (other := Home.of(project_around(places[0]) or places[0], self._home.folder)).create()
            return "elsewhere", str(other.folder)
        if (
            event.hook_event_name not in ("PreToolUse", "PostToolUse")
            or not self._home.fired(host).exists()
        ):
            self._home.fired(host).touch()
        self._should_warm_up |= event.hook_event_name in ("SessionStart", "UserPromptSubmit")
        return "done", self.recorder.handle(HOSTS[host], event, id, pid)

    def _look_around(self) -> None:
        should_warm_up, self._should_warm_up = self._should_warm_up, False
        try:
            if self._recorder and self._is_wanted:
                self._recorder.tick()
                if should_warm_up:
                    self._recorder.warm_up()
        except Exception as error:
            self._give_up_if_unsure(error)

    def _give_up_if_unsure(self, error: Exception) -> None:
        """The next server starts from the log, which is the one thing that is sure."""
        if not isinstance(error, NotAllowed):
            logger.error("The server stops after an error.", exc_info=error)
            self._is_wanted = False


def _is_same(path: Path, identity: os.stat_result) -> bool:
    """Someone may have removed the whole folder."""
    with suppress(OSError):
        return os.path.samestat(path.lstat(), identity)
    return False


def _is_served() -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        return probe.connect_ex(SOCKET) == 0


def main(folder: Path) -> None:
    try:
        home = Home.at(folder)
    except FileNotFoundError:
        sys.exit(f"{folder} is gone. Run `ledger hooks install` again.")
    os.chdir(folder)
    folder.chmod(0o700)
    lock, deadline = (
        os.open("server.lock", os.O_CREAT | os.O_WRONLY, 0o600),
        time.monotonic() + START_SECONDS,
    )
    while True:  # Hooks run side by side, so another may be starting one, or one may be leaving.
        with suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            break
        if _is_served() or time.monotonic() > deadline:
            return
        time.sleep(0.02)
    Path(SOCKET).unlink(missing_ok=True)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(SOCKET)
        Path(SOCKET).chmod(0o600)
        listener.listen(64)
        if os.fork():
            os._exit(0)
        os.ftruncate(lock, 0)
        os.write(lock, b"%d\n" % os.getpid())
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
        handler = RotatingFileHandler("server.log", maxBytes=2**20, backupCount=1, delay=True)
        handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
        logger.addHandler(handler)
        (server := Server(home)).serve(listener)
    server.close()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
