"""Temporal's development server, which `make test` installs into the venv, on loopback."""

import json
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.postgres import free_port

PROGRAM = Path(sys.prefix, "temporal/bin/temporal")
"""The tests' own copy. They never have the SDK download one."""
MISSING = (
    "Temporal's development server is not installed, so its tests were skipped. "
    "With micromamba, `make test` installs it."
)


class Server:
    def __init__(self, folder):
        self.port = free_port()
        # Nothing of the user's is inherited, since their settings may name a real server.
        self.env = {
            "HOME": str(folder),
            "TEMPORAL_ADDRESS": f"127.0.0.1:{self.port}",
            "TEMPORAL_VERSION_CHECK_DISABLED": "1",  # The server's report to its makers.
        }

    def run(self, *arguments):
        command = [PROGRAM, *arguments, "--output", "json", "--command-timeout", "60s"]
        return subprocess.run(command, env=self.env, capture_output=True, text=True)

    def workflow(self, verb, id, *options, input=None):
        """Run `temporal workflow VERB`, and return what it prints."""
        given = [] if input is None else ["--input", json.dumps(input)]
        done = self.run("workflow", verb, "--workflow-id", id, *options, *given)
        assert done.returncode == 0, done.stdout + done.stderr
        return json.loads(done.stdout) if done.stdout.startswith("{") else done.stdout


@contextmanager
def serving(folder, *settings):
    if not PROGRAM.exists():
        pytest.skip(MISSING)
    server, log = Server(folder), folder / "temporal.log"
    command = [PROGRAM, "server", "start-dev", "--headless", "--ip", "127.0.0.1"]
    command += ["--port", str(server.port)]
    for each in ("frontend.enableServerVersionCheck=false", *settings):
        command += ["--dynamic-config-value", each]
    with (
        log.open("w") as output,
        subprocess.Popen(command, env=server.env, stdout=output, stderr=output) as server.process,
    ):
        try:
            while server.run("workflow", "count").returncode != 0:
                assert server.process.poll() is None, log.read_text()
                time.sleep(0.05)
            yield server
        finally:
            server.process.kill()
