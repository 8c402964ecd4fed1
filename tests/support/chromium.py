"""The Chromium that is installed, headless, and able to reach nothing but loopback."""

import os
import shutil
from contextlib import closing, contextmanager

PROGRAM = shutil.which("chromium")
MISSING = "Chromium is not installed (no chromium on PATH), so the browser tests were skipped."
_QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@contextmanager
def launch():
    """Playwright runs an event loop in this thread until the block ends."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        # Chromium's sandbox refuses to start as root. Everyone else keeps it.
        options = {"args": _QUIET, "chromium_sandbox": os.geteuid() != 0}
        with closing(playwright.chromium.launch(executable_path=PROGRAM, **options)) as browser:
            yield browser
