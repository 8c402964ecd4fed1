"""The demo's agent. It is a script: no model is called, and every choice is written here.

It is started twice, and runs from the top both times. Call ids are all that it needs to
resume: a call that was made already returns its outcome and sends nothing.
"""

import sys
from functools import partial
from pathlib import Path

from ledger import Effect, Ledger, Run, Tool
from ledger.tools import Api, Database, Request, Smtp, Workspace

RUN = "trip"
WAYS_HOME = {"TP56": 9900, "TP78": 11900, "LX90": 17900}


def tools(folder: Path, web_port: int, mail_port: int) -> list[Tool]:
    shop = Api(f"http://127.0.0.1:{web_port}")

    @shop.tool(target="flight", once=True)
    def charge(flight: str, cents: int, effect: Effect) -> Request:
        """Charge the customer's card."""
        body = {"reference": effect.key, "flight": flight, "cents": cents}
        return Request("POST", "/charges", json=body)

    @shop.check(charge)
    def find_charge(effect: Effect) -> Request:
        return Request("GET", "/charges/{}", effect.key)

    @shop.undo(charge)
    def refund(effect: Effect) -> Request:
        return Request(
            "POST", "/refunds", json={"reference": effect.undo_key, "charge": effect.key}
        )

    @shop.tool
    def notify(text: str) -> Request:
        """Post to the team's channel. That cannot be taken back."""
        return Request("POST", "/channel", json={"text": text})

    return [
        *Workspace(folder / "files").tools,
        *Database(folder / "shop.db", ["flights", "bookings"]).tools,
        *Smtp("127.0.0.1", mail_port, sender="shop@example.com", security="none").tools,
        charge,
        notify,
    ]


def book_flight(run: Run, flight: str, cents: int, *, announce: bool) -> None:
    steps: dict[str, dict[str, object]] = {
        "write_file": {"path": f"{flight}.txt", "content": f"Fly {flight} to Lisbon."},
        "sql_insert": {"table": "bookings", "values": {"flight": flight}},
        "send_mail": {
            "to": "customer@example.com",
            "subject": f"You are on {flight}",
            "body": "Enjoy!",
        },
        "notify": {"text": f"Booking {flight}."},
        "charge": {"flight": flight, "cents": cents},
    }
    if not announce:
        del steps["notify"]
    for name, args in steps.items():
        call_id = f"{flight}-{name}"
        replayed = any(effect.call_id == call_id for effect in run.effects)
        outcome = run.call(name, args, call_id=call_id)
        how = " (from the log, not sent again)" if replayed else ""
        say(f"{name} for {flight}: {outcome.status}{how}")


def fly_home(flight: str, fork: Run) -> dict[str, int]:
    fork.call("write_file", {"path": f"{flight}.txt", "content": f"Fly {flight} home.\n"})
    fork.call("charge", {"flight": flight, "cents": WAYS_HOME[flight]})
    fork.call(
        "send_mail", {"to": "customer@example.com", "subject": f"Home on {flight}", "body": ""}
    )
    found = fork.call("sql_query", {"table": "flights", "where": {"flight": flight}}).unwrap()
    return {"euros": WAYS_HOME[flight] // 100, "seats": found["rows"][0]["seats"]}


def cheapest(fork: Run, offer: dict[str, int]) -> int:
    assert offer["seats"], "It is full."
    return -offer["euros"]


def say(text: str) -> None:
    print(f"  {text}", flush=True)


def main(folder: Path, *ports: int) -> None:
    with Ledger(folder / "agent.db", tools(folder, *ports)) as ledger, ledger.run(RUN) as run:
        for effect in run.effects:
            if (last := effect.history[-1]).detail == "check":
                say(f"{effect.tool} was in doubt. Its check asked the shop: {last.status}.")
        if not run.state.messages:
            run.append({"role": "user", "content": "Book me a flight to Lisbon."})
            run.checkpoint("choose-flight")
            run.append({"role": "assistant", "content": "LX12 is the cheapest."})

        book_flight(run, "LX12", 12900, announce=True)
        found = run.call("sql_query", {"table": "flights", "where": {"flight": "LX12"}}).unwrap()
        if found["rows"][0]["seats"] == 0:
            run.note("LX12 has no seats left.")
            say("LX12 turns out to be full. Backtracking to choose-flight, and telling the agent:")
            run.backtrack("choose-flight", reason="LX12 is sold out")
            for line in ["", *run.context()[-1]["content"].splitlines(), ""]:
                say(f"  {line}".rstrip())
            run.append({"role": "assistant", "content": "Then LX34."})
            book_flight(run, "LX34", 15900, announce=False)
        say("For the way home, it books three flights at once, each on a fork, and keeps the best.")
        ways = {each: partial(fly_home, each) for each in WAYS_HOME}
        found = run.explore("home", ways, score=cheapest)
        for each in found.alternatives:
            fate = "is kept" if each == found.winner else "is refunded, and its mail is never sent"
            say(f"  {each.name} {fate}. {each.error or ''}".rstrip())
        for effect in run.commit():
            say(f"Committed. {effect.tool}: {effect.status}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(int, sys.argv[2:]))
