"""A user's module of tools, whose world is the file `world.txt`, and a store with work left in it.

Commands load it as `--tools tests.support.oncall:tools`.
"""

import os
import signal
import sys
from pathlib import Path

from ledger import Effect, Ledger, NotApplied, tool
from tests.support import processes

ROOT = Path(__file__).parents[2]
TOOLS = ("--tools", f"{__name__}:tools")
WORLD = Path("world.txt")


def happen(what):
    if Path("down").exists():
        raise NotApplied("It is down.")
    with WORLD.open("a") as file:
        print(what, file=file)


def saw():
    return WORLD.read_text().splitlines()


@tool(target="order", lag=0)
def charge(order: str):
    happen(f"charge {order}")
    if order == "killed":
        os.kill(os.getpid(), signal.SIGKILL)
    return {"id": order}


@charge.check
def find(order: str):
    if f"charge {order}" not in saw():
        raise NotApplied("There is no such charge.")
    return {"id": order}


@charge.undo
def refund(effect: Effect):
    happen(f"refund {effect.result['id']}")


@tool(target="to", outbox=True)
def mail(to: str):
    happen(f"mail {to}")


@tool(target="to", approval=True)
def pay(to: str):
    happen(f"pay {to}")


@tool(target="text")
def notify(text: str):
    happen(f"notify {text}")


tools = [charge, mail, pay, notify]


def leave_trouble(where):
    """One run for each way of needing a person."""
    killed = f"Ledger({where!r}).run('doubt').call(charge, dict(order='killed'))"
    program = f"from {__name__} import *; {killed}"
    processes.run([sys.executable, "-c", program], env=os.environ | {"PYTHONPATH": ROOT})
    with Ledger(where, tools) as ledger:
        with ledger.run("flag", tags={"customer": "7"}) as run:
            run.call(notify, {"text": "hi"})
            run.backtrack("start", reason="no")
        with ledger.run("wait") as run:
            run.call(pay, {"to": "ada"})
        with ledger.run("-stuck 'run'") as run:
            run.call(mail, {"to": "first"})
            run.call(mail, {"to": "second"})
            Path("down").touch()
            run.commit()
            Path("down").unlink()
        with ledger.run("held") as run:
            run.call(mail, {"to": "held"})
            run.commit(wait=False)
        ledger.hold("held")
