"""The tasks by name, and their groups."""

from collections.abc import Iterable

from ledger import InvalidValue
from ledger.adapters.experiment import deep_tasks, easy_tasks, short_tasks
from ledger.adapters.experiment.world import World

GROUPS: dict[str, dict[str, type[World]]] = {
    "deep": {
        "wrong-region": deep_tasks.WrongRegion,
        "refused-permit": deep_tasks.RefusedPermit,
        "wrong-unit": deep_tasks.WrongUnit,
    },
    "short": {
        "misleading-error": short_tasks.MisleadingError,
        "lost-confirmation": short_tasks.LostConfirmation,
        "stale-workaround": short_tasks.StaleWorkaround,
        "wrong-choice": short_tasks.WrongChoice,
        "flaky-upload": short_tasks.FlakyUpload,
    },
    "easy": {
        "control": easy_tasks.NothingWrong,
        "refund": easy_tasks.Refund,
        "change-setting": easy_tasks.ChangeSetting,
        "reschedule": easy_tasks.Reschedule,
    },
}
TASKS = {name: each for group in GROUPS.values() for name, each in group.items()}


def choose(given: Iterable[str]) -> list[str]:
    """The tasks that these names of tasks and groups stand for. No name stands for all."""
    chosen = [task for name in given for task in GROUPS.get(name, [name])]
    if unknown := set(chosen) - TASKS.keys():
        raise InvalidValue(
            f"There is no task {min(unknown)!r}. Use one of {', '.join(TASKS)}, or one of the "
            f"groups {', '.join(GROUPS)}."
        )
    return [each for each in TASKS if each in chosen or not chosen]
