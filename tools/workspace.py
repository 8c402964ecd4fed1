"""`Workspace`: the tools for one folder."""

import os
import sys
from collections.abc import Callable, Mapping
from pathlib import Path

from ledger import InvalidTool
from ledger.tools.files.moving import moving_tool
from ledger.tools.files.reading import reading_tools
from ledger.tools.files.root import Root
from ledger.tools.files.walk import Walker
from ledger.tools.files.writing import writing_tools
from ledger.tools.kit import Kit, check_positive, given_destination
from ledger.tools.shell.baseline import Baseline
from ledger.tools.shell.tool import shell_tool


class Workspace(Kit):
    """Tools that read and change the files under `root`, with an exact undo.

    Args:
        shell: Add `shell(command)`. It is not a sandbox: a command can do all that this process
            can. Other runs of the store wait for it, but any other change under the root while it
            runs counts as the command's.
        destination: The folder's name in the log, by default its real path. After a move, give the
            old one, and its effects are delivered and undone here.
        confined: Vouches that a command changes nothing that matters but the captured files.
            Without that, its undo leaves it `partly_undone` and flagged.
        timeout: Seconds after which a command's process group is killed.
        env: The whole environment of commands. By default, this process's.
        max_saved_bytes: The most file contents that one call may keep in the log. A write or delete
            that needs more is refused. A command's undo leaves what did not fit.
        max_baseline_bytes: The most that the shell keeps of the workspace, in a temporary file.
    """

    def __init__(
        self,
        root: str | os.PathLike[str],
        shell: bool = False,
        *,
        destination: str | os.PathLike[str] | None = None,
        confined: Callable[[str], bool] | None = None,
        timeout: float = 120,
        env: Mapping[str, str] | None = None,
        max_saved_bytes: int = 64 * 2**20,
        max_baseline_bytes: int = 2**30,
    ) -> None:
        if sys.platform == "win32":
            raise InvalidTool("A Workspace needs Linux or macOS, so on Windows run it in WSL.")
        self.root = Path(root).expanduser().resolve()
        if not self.root.is_dir():
            raise InvalidTool(f"There is no folder {self.root}. Create it, or check the path.")
        if confined is not None and not (shell and callable(confined)):
            raise InvalidTool("confined= takes a function of the command, and needs shell=True.")
        check_positive(timeout=timeout, max_baseline_bytes=max_baseline_bytes)
        check_positive(512 * 2**20, max_saved_bytes=max_saved_bytes)

        self.destination = given_destination(destination) or str(self.root)
        top = Root(self.root, self.destination)
        walker = Walker(top)
        tools = [
            *reading_tools(top, walker),
            *writing_tools(top, max_saved_bytes),
            moving_tool(top, walker),
        ]
        if shell:
            baseline = Baseline(top, walker, max_saved_bytes, max_baseline_bytes)
            tools.append(shell_tool(top, baseline, confined=confined, timeout=timeout, env=env))
        self.tools = [each.replace(destination=self.destination) for each in tools]
