"""`Workspace`: the tools for one folder."""

import os
import sys
from collections.abc import Callable, Collection, Mapping
from pathlib import Path

from ledger import InvalidTool, Tool
from ledger.tools.copies.forks import WorkspaceCopies
from ledger.tools.copies.root import CopiedRoot
from ledger.tools.files.comparing import comparing_tool
from ledger.tools.files.moving import moving_tool
from ledger.tools.files.reading import reading_tools
from ledger.tools.files.root import Root
from ledger.tools.files.walk import Walker
from ledger.tools.files.writing import writing_tools
from ledger.tools.kit import Kit, check_positive, given_destination
from ledger.tools.shell.baseline.baseline import Baseline
from ledger.tools.shell.process import Launcher, why_no_sandbox
from ledger.tools.shell.sandbox import Sandbox


class Workspace(Kit):
    """Tools that read and change the files under `root`, with an exact undo.

    In a fork, they act on a private copy of the folder.

    Args:
        shell: Add `shell(command)`, and tools for commands that run on. Other runs of the store
            wait for a command, but a file that anyone changes while it runs counts as its change.
        sandbox: Confine commands with bubblewrap, which must be installed. Without it, a command
            can do all that this process can.
        destination: The folder's name in the log, by default its real path. After a move, give the
            old one, and its effects are delivered and undone here.
        confined: Vouches that a command changes nothing that matters but the captured files.
            Without that or a sandbox, an unknown program leaves it `partly_undone` and flagged.
        timeout: Seconds after which a command's process group is killed.
        env: The whole environment of commands. By default, this process's without its secrets.
        pass_env: The names of secret variables to pass on all the same. `*` matches any text.
        max_saved_bytes: The most file contents that one call may keep in the log. A write or delete
            that needs more is refused. A command's undo leaves what did not fit.
        max_baseline_bytes: The most that the shell keeps of the workspace, in the user's cache.
    """

    def __init__(
        self,
        root: str | os.PathLike[str],
        shell: bool = False,
        *,
        sandbox: bool = False,
        destination: str | os.PathLike[str] | None = None,
        confined: Callable[[str], bool] | None = None,
        timeout: float = 120,
        env: Mapping[str, str] | None = None,
        pass_env: Collection[str] = (),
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
        if sandbox and not shell:
            raise InvalidTool("sandbox=True confines commands, so it needs shell=True.")
        if isinstance(pass_env, str) or (pass_env and env is not None):
            raise InvalidTool("pass_env= takes a list of names, and is not needed with env=.")
        check_positive(timeout=timeout, max_baseline_bytes=max_baseline_bytes)
        check_positive(512 * 2**20, max_saved_bytes=max_saved_bytes)

        self.destination = given_destination(destination) or str(self.root)
        if sandbox and (why := why_no_sandbox()):
            raise InvalidTool(f"There can be no sandbox, since {why}.")
        passed = [*pass_env]

        def shell_tools(top: Root, walker: Walker) -> list[Tool]:
            # Its parser takes a while to import.
            from ledger.tools.copies.commands import CopyLauncher, CopyShell
            from ledger.tools.shell.background import background_tools
            from ledger.tools.shell.tool import Shell, shell_tool

            how = top.path, env, passed, Sandbox(self.root) if sandbox else None
            sizes, limits = (max_saved_bytes, max_baseline_bytes), (timeout, max_saved_bytes)
            commands: Shell
            if isinstance(top, CopiedRoot):
                baseline = Baseline(top, walker, *sizes, owner="fork", home=top.home / "baseline")
                commands = CopyShell(top, baseline, CopyLauncher(*how, top), confined, *limits)
            else:
                baseline = Baseline(top, walker, *sizes)
                commands = Shell(top, baseline, Launcher(*how), confined, *limits)
            return [shell_tool(commands), *background_tools(commands)]

        def tools_for(top: Root, destination: str) -> list[Tool]:
            walker = Walker(top)
            tools = [
                *reading_tools(top, walker),
                comparing_tool(top, destination),
                *writing_tools(top, max_saved_bytes),
                moving_tool(top, walker),
                *(shell_tools(top, walker) if shell else ()),
            ]
            return [each.replace(destination=destination, copies=copies) for each in tools]

        original = Root(self.root, self.destination)
        copies = WorkspaceCopies(original, tools_for)
        self.tools = tools_for(original, self.destination)
