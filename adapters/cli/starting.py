"""The commands that start an agent or a server.

What they start is slow to import, or is an extra. So each imports it only when it is run.
"""

import asyncio
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

from ledger import InvalidValue, Ledger, NotAllowed
from ledger.adapters.cli import options
from ledger.adapters.cli.options import Db, Redact
from ledger.adapters.cli.toolkit import Toolkit, load
from ledger.extras import require


def demo(
    folder: Annotated[
        Path | None, typer.Argument(help="A new or empty folder. Default: a temporary one.")
    ] = None,
) -> None:
    """Watch a scripted agent get killed, resume and backtrack. Needs no key or network."""
    if sys.platform == "win32":
        raise NotAllowed("The demo needs Linux or macOS, so on Windows run it in WSL.")
    if not require("ledger.adapters.cli.demo", "demo").show_demo(folder):
        raise typer.Exit(1)


def run(
    model: Annotated[str, typer.Option(help="openai:NAME, anthropic:NAME or MODULE:NAME.")],
    db: Db,
    name: Annotated[str, typer.Option(help="The run's name. The same name resumes it.")],
    task: Annotated[
        str | None, typer.Argument(help="What to do, or do next. A resume needs none.")
    ] = None,
    base_url: options.BaseUrl = None,
    workspace: options.Folder = None,
    shell: options.Shell = False,
    sandbox: options.Sandbox = None,
    approve_outside: Annotated[
        bool,
        typer.Option(
            "--approve-outside", help="A command waits for approval to leave the sandbox."
        ),
    ] = False,
    pass_env: options.PassEnv = None,
    destination: options.Destination = None,
    tools: options.Tools = None,
    deps: options.Deps = None,
    redact: Redact = None,
    policy: Annotated[
        str | None, typer.Option(help="off, minimal, default, strict, or a JSON file.")
    ] = None,
    turns: Annotated[int | None, typer.Option(min=0, help="The cap on the model's turns.")] = None,
    verify: Annotated[
        str | None, typer.Option(help="A shell command that must pass for the task to be done.")
    ] = None,
    best_of: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=64,
            metavar="N",
            help="Make N attempts at once, and keep one that passes.",
        ),
    ] = None,
    timeout: Annotated[
        float | None,
        typer.Option(min=1, metavar="SECONDS", help="How long a command may run. Default: 120."),
    ] = None,
    answer: Annotated[str | None, typer.Option(help="Your answer to its question.")] = None,
    question: Annotated[
        str | None, typer.Option(help="The question that --answer is for. It answers no other.")
    ] = None,
) -> None:
    """Give an agent a task, and watch each step. Exits 0 if it is done and all is sent."""
    from ledger.adapters.cli import agent
    from ledger.agent.resuming import logged_policy

    chosen = agent.read_policy(policy)
    kit = Toolkit(tools, workspace, shell, destination, deps, redact, sandbox, pass_env)
    if best_of and best_of > 1 and not verify:
        raise InvalidValue("--best-of needs --verify, to tell which attempt has passed.")
    forks = verify and ((best_of or 1) > 1 or agent.has_had_attempts(db, name))
    loaded, offered = agent.load_tools(
        kit, approve_outside=approve_outside, timeout=timeout, in_forks=verify if forks else None
    )
    asked = agent.load_model(model, base_url)
    with (
        Ledger(db, **loaded) as ledger,
        agent.open_run(ledger, name, kit, has_task=bool(task)) as opened,
    ):
        if turns is not None:
            chosen = (chosen or logged_policy(ledger, name)).replace(turns=turns)
        watched = agent.watched_agent(opened, asked, chosen, verify, kit, offered)
        result = agent.work(watched, opened, task, answer, question, best_of)
    raise typer.Exit(agent.report(result))


def mcp(
    command: Annotated[
        list[str],
        typer.Argument(metavar="-- SERVER COMMAND...", help="What starts the stdio server."),
    ],
    db: Db,
    run: Annotated[
        str | None, typer.Option(help="The run to create or resume. Default: named for the server.")
    ] = None,
    policy: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="A TOML file, or filesystem, memory or git."),
    ] = None,
    redact: Redact = None,
    destination: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="The server's name in the log. Default: from its command."
        ),
    ] = None,
) -> None:
    """Stand in front of an MCP server: log its calls, and let the model backtrack.

    With no input (< /dev/null), check the policy, recover the run and list the tools.
    """
    from ledger.adapters.mcp.policy import ServerPolicy
    from ledger.adapters.mcp.stdio import serve

    with redirect_stdout(sys.stderr):  # What a module prints must not reach the host.
        function = load(redact)
    asyncio.run(serve(db, run, ServerPolicy(policy), command, function, destination))


def experiment(
    model: Annotated[
        str, typer.Option(help="openai:NAME, anthropic:NAME, MODULE:NAME or simulated.")
    ] = "simulated",
    base_url: options.BaseUrl = None,
    trials: Annotated[int, typer.Option(min=1, help="For each task and arm.")] = 5,
    seed: Annotated[int, typer.Option(help="That of the first trial.")] = 0,
    turns: Annotated[int, typer.Option(min=1, help="The budget of each trial.")] = 25,
    task: Annotated[
        list[str] | None,
        typer.Option(help="Only this task, or the deep, short or easy ones. May be repeated."),
    ] = None,
    db: Annotated[
        str | None, typer.Option(help="Keep the trials in this store, and use those that it has.")
    ] = None,
    as_json: options.AsJson = False,
) -> None:
    """Compare plain retries, backtracking alone and the full policy on seeded tasks.

    If it is stopped, the same command resumes it.
    """
    from ledger.adapters.cli.experiment import run_experiment

    seeds = range(seed, seed + trials)
    run_experiment(model, base_url, task or [], seeds, turns, db, as_json=as_json)
