"""Reading a folder without the code under test."""

import os
import stat
import subprocess

from ledger.tools import Workspace


def tree(root):
    """The kind, mode and contents of everything, Git's own files included."""
    found = {}
    for path in root.rglob("*"):
        mode = path.lstat().st_mode
        contents = path.read_bytes() if stat.S_ISREG(mode) else None
        found[str(path.relative_to(root))] = (
            mode,
            path.readlink() if path.is_symlink() else contents,
        )
    return found


def git(folder, *args):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "gc.auto=0"]
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    command = ["git", *identity, "-c", "maintenance.auto=false", *args]
    return subprocess.run(command, cwd=folder, env=env, check=True, capture_output=True).stdout


def git_state(root):
    """All that a person would notice of a repository, and its files without Git's own."""
    asked = (
        "status --branch --porcelain=v2 --untracked-files=all --ignored",
        "status",  # Only this form tells of a merge or a rebase that is under way.
        "for-each-ref refs/heads refs/tags refs/notes",
        "ls-files --stage -v",
        "stash list --format=%H:%gs",
        "config --local --list",
    )
    files = {name: each for name, each in tree(root).items() if ".git" not in name.split("/")}
    return {each: git(root, *each.split()).decode(errors="replace") for each in asked} | files


def workspace_tool(root, name):
    return Workspace(root, shell=True, confined=lambda command: True)[name]
