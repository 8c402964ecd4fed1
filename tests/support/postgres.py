"""A throwaway PostgreSQL server on loopback, and a PgBouncer to stand in front of it."""

import os
import pwd
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
import sqlalchemy as sa

from tests.support import temporary

PGBOUNCER = shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")
NO_PGBOUNCER = "PgBouncer is not installed (no pgbouncer found), so its tests were skipped."
ONLY_THROUGH_PGBOUNCER = [
    pytest.mark.usefixtures("through_pgbouncer"),
    pytest.mark.parametrize("where", ["postgres"], indirect=True),
    pytest.mark.parametrize("through_pgbouncer", [True], ids=["pgbouncer"]),
]
"""The `pytestmark` of a module whose tests all use `where`."""


def find_binaries():
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin"), key=lambda p: float(p.parent.name))
    on_path = shutil.which("initdb")
    folders = [*reversed(debian), *([Path(on_path).resolve().parent] if on_path else [])]
    return next((each for each in folders if (each / "postgres").exists()), None)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def own_folder(prefix):
    """A new folder, and who to run as in it. Neither program will run as root."""
    folder = Path(tempfile.mkdtemp(prefix=prefix, dir=os.environ.get(temporary.FOLDER)))
    if os.geteuid() != 0:
        return folder, {}
    user = pwd.getpwnam("nobody")
    os.chown(folder, user.pw_uid, user.pw_gid)
    return folder, {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}


class Server:
    def __init__(self, binaries):
        self.binaries, self.port = binaries, free_port()
        self.folder, self.identity = own_folder("ledger-postgres-")
        self.url = f"postgresql://ledger@127.0.0.1:{self.port}/postgres"

    def _run(self, program, *args):
        command = [self.binaries / program, "-D", self.folder / "data", *args]
        done = subprocess.run(
            command, cwd=self.folder, capture_output=True, text=True, **self.identity
        )
        assert done.returncode == 0, done.stdout + done.stderr

    def start(self, *settings, durable=False):
        self._run("initdb", "-U", "ledger", "-A", "trust", "-E", "UTF8", "--locale=C", "--no-sync")
        # The tests kill clients and never cut the power, so syncing would only slow them.
        self.options = f"-h 127.0.0.1 -p {self.port} -k '' -c fsync={'on' if durable else 'off'}"
        self.options += "".join(f" -c {each}" for each in settings)
        self.recover()

    def crash(self):
        """Stop with no checkpoint and no goodbye, so that the next start replays the WAL."""
        self._run("pg_ctl", "stop", "-m", "immediate")

    def recover(self):
        self._run("pg_ctl", "start", "-w", "-l", self.folder / "log", "-o", self.options)

    def stop(self):
        if (self.folder / "data" / "postmaster.pid").exists():
            self.crash()
        shutil.rmtree(self.folder)


@contextmanager
def own_server(*, durable=False):
    server = Server(find_binaries())
    try:
        server.start(durable=durable)
        yield server
    finally:
        server.stop()


# Few connections, taken in turn, so that nothing can count on getting the same one twice.
BOUNCER = """
[databases]
{url.database} = host={url.host} port={url.port} user={url.username} {schema}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = 5
min_pool_size = 3
server_round_robin = 1
server_login_retry = 1
"""


@contextmanager
def bouncer(url, schema="public"):
    """The URL of a PgBouncer in transaction mode that leads to one schema of a server."""
    url, port = sa.make_url(url), free_port()
    folder, identity = own_folder("ledger-pgbouncer-")
    choose = f"connect_query='SET search_path = {schema}'"
    (folder / "ini").write_text(BOUNCER.format(url=url, port=port, schema=choose))
    with subprocess.Popen([PGBOUNCER, "--quiet", folder / "ini"], **identity) as process:
        try:
            while not _listens(port):
                assert process.poll() is None, "PgBouncer did not start."
                time.sleep(0.005)
            yield str(url.set(port=port))
        finally:
            process.kill()
            shutil.rmtree(folder)


def _listens(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True
    return False
