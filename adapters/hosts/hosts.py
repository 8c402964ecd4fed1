"""What differs between the hosts."""

from typing import NamedTuple

_COMMON = (
    *("SessionStart", "UserPromptSubmit", "PreToolUse", "PermissionRequest", "PostToolUse"),
    *("Stop", "SubagentStop", "SessionEnd"),
)


class Host(NamedTuple):
    """
    Attributes:
        settings: The project's file that gets the hooks.
        other_settings: Further files that may hold hooks, from the project or the user's home.
        advice: What the user must do before the hooks fire.
        reports_failures: A call that fails has a closing event too.
        written_by_itself: The files in which it keeps a user's answers.
    """

    name: str
    title: str
    settings: str
    other_settings: tuple[str, ...]
    events: tuple[str, ...]
    advice: str
    reports_failures: bool = False
    written_by_itself: tuple[str, ...] = ()


HOSTS = {
    "codex": Host(
        "codex",
        "Codex",
        ".codex/hooks.json",
        ("~/.codex/hooks.json",),
        (*_COMMON, "Interrupt"),
        "Codex skips new hooks until you trust them. Start it here, trust this project if it asks, "
        "and then approve Ledger's hooks under /hooks.",
    ),
    "claude": Host(
        "claude",
        "Claude Code",
        ".claude/settings.local.json",
        (".claude/settings.json", "~/.claude/settings.json"),
        (*_COMMON, "PostToolUseFailure", "PermissionDenied", "StopFailure"),
        "Start Claude Code here afresh, and trust this folder if it asks. /hooks should list "
        "Ledger's, and disableAllHooks must not be set.",
        reports_failures=True,
        written_by_itself=(".claude/settings.local.json", ".claude/settings.json"),
    ),
}
