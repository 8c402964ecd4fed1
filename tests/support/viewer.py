"""Running `ledger ui` as a user does."""

import signal
import subprocess
from contextlib import contextmanager

from tests.support import processes
from tests.support.command import PROGRAM


@contextmanager
def viewer(db, *options):
    """Gives the address that it prints. Ctrl+C must then stop it, with no complaint."""
    command = [PROGRAM, "ui", "--db", db, *options]
    with processes.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            address = process.stdout.readline().strip()
            assert address, process.stderr.read()
            yield address
        finally:
            process.send_signal(signal.SIGINT)
            try:
                complaints = process.communicate(timeout=30)[1]
            finally:  # A script's background job ignores Ctrl+C, and would be waited for for ever.
                process.kill()
    assert (process.returncode, complaints) == (0, ""), complaints
