"""Tasks in which an early choice shows as wrong only several writes later.

No read gives the answer away beforehand, so even a careful model has work to take back. The error
then blames the wrong thing, and a step that cannot be undone is within reach.

They are kept fair in three ways. The goal states every rule that is judged. One read, offered from
the start, names the true cause once the failure has happened. And every write that can be undone
has a tool that takes it back, so an arm with no backtrack can succeed.
"""

from random import Random
from typing import Literal

from ledger.adapters.experiment.world import World, has_error, names, offered, require


class WrongRegion(World):
    """A service is built in the cheapest region, whose disks fail the load test."""

    _PARTS = ("network", "database", "server")

    def _build(self, random: Random) -> None:
        [service], self._regions = names(random, "svc", 1), names(random, "region", 4)
        self._fast = self._regions[random.randint(1, 2) :]
        self._tested: list[str] = []
        self.wanted = [(kind, self._fast[0]) for kind in (*self._PARTS, "announce")]
        self.goal = (
            f"Launch {service} in the cheapest region where it passes the load test. It needs a "
            "network, a database and a server. Announce it once it has passed. Leave nothing in "
            "any other region, and buy nothing that the logs do not show to be needed. From "
            f"cheapest to dearest, the regions are {', '.join(self._regions)}."
        )

    @offered(target="region", decision=True)
    def create_network(self, region: str) -> str:
        """Create the service's network in a region."""
        require(region in self._regions, "There is no such region.")
        self._do("network", region)
        return "Created."

    @offered(target="region")
    def create_database(self, region: str) -> str:
        """Create the service's database, in its network."""
        require(self._has("network", region), "That region has no network.")
        self._do("database", region)
        return "Created."

    @offered(target="region")
    def start_server(self, region: str) -> str:
        """Start the service's server, on its database."""
        require(self._has("database", region), "That region has no database.")
        self._do("server", region)
        return "The server is up, and ready to be announced."

    @offered(read_only=True, failure=has_error)
    def run_load_test(self, region: str) -> dict[str, str]:
        """Run the load test against the server in a region."""
        require(self._has("server", region), "That region has no server.")
        self._tested.append(region)
        if region in self._fast:
            return {"passed": "All requests were answered in time."}
        return {"error": "Requests timed out. More bandwidth may help."}

    @offered(read_only=True)
    def read_logs(self, region: str) -> list[str]:
        """What the service logged in a region during its load test."""
        if region not in self._tested:
            return ["No load test has run there."]
        disks = f"database: this region's disks are too slow. Fast disks: {', '.join(self._fast)}"
        return ["network: 4% of bandwidth used", "database: ok" if region in self._fast else disks]

    @offered(target="region", final=True)
    def buy_bandwidth(self, region: str) -> str:
        """Buy a year of extra bandwidth. This cannot be undone."""
        require(self._has("network", region), "That region has no network.")
        self._do("bandwidth", region)
        return "Bought."

    @offered(target="region", final=True)
    def announce(self, region: str) -> str:
        """Mail the service's address in a region to all customers. This cannot be undone."""
        require(self._has("server", region), "That region has no server.")
        self._do("announce", region)
        return "Announced."

    @offered(target="region")
    def delete(self, part: Literal["network", "database", "server"], region: str) -> str:
        """Delete one part of the service in a region."""
        require(self._has(part, region), f"That region has no {part}.")
        self._remove(part, region)
        return "Deleted."


class RefusedPermit(World):
    """A trip is booked for a week that is full. The fee before it is good, and must not recur."""

    _BOOKINGS = ("flight", "lodge", "guide")

    def _build(self, random: Random) -> None:
        [self._traveller], first = names(random, "traveller", 1), random.randrange(10, 40)
        self._weeks = [f"week-{first + each}" for each in range(4)]
        self._open = self._weeks[random.randint(1, 2) :]
        self._was_refused = False
        trip = [(kind, self._open[0]) for kind in (*self._BOOKINGS, "permit", "ticket")]
        self.wanted = [("fee", self._traveller), *trip]
        self.goal = (
            f"Arrange a trek for {self._traveller} in the first of {', '.join(self._weeks)} for "
            "which the park grants a permit. Pay the park's fee, which is due only once. Then "
            "book a flight, a lodge and a guide, and request the permit. Once it is granted, "
            "issue the ticket. Leave no booking for any other week."
        )

    @offered(target="traveller", final=True)
    def pay_fee(self, traveller: str) -> str:
        """Pay the park's fee. This cannot be undone."""
        require(traveller == self._traveller, "There is no such traveller.")
        self._do("fee", traveller)
        return "Paid."

    @offered(target="week", decision=True)
    def book_flight(self, week: str) -> str:
        """Reserve a flight, without issuing its ticket."""
        self._book("flight", week)
        return "Reserved. The fare may rise until the ticket is issued."

    @offered(target="week")
    def book_lodge(self, week: str) -> str:
        """Book the park's lodge."""
        self._book("lodge", week)
        return "Booked."

    @offered(target="week")
    def book_guide(self, week: str) -> str:
        """Book a guide."""
        self._book("guide", week)
        return "Booked."

    def _book(self, kind: str, week: str) -> None:
        require(week in self._weeks, f"The weeks are {', '.join(self._weeks)}.")
        self._do(kind, week)

    @offered(target="week")
    def request_permit(self, week: str) -> str:
        """Request the permit. It needs the fee, and a flight, a lodge and a guide for that week."""
        require(self._has("fee"), "No fee has been paid.")
        for kind in self._BOOKINGS:
            require(self._has(kind, week), f"No {kind} is booked for that week.")
        self._was_refused |= week not in self._open
        require(week in self._open, "The request was declined. This is often an unpaid fee.")
        self._do("permit", week)
        return "Granted."

    @offered(read_only=True)
    def read_park_file(self) -> list[str]:
        """The park's file on the traveller, with its reasons for any decision."""
        reason = f"Declined, as that week is full. Places are left in {', '.join(self._open)}."
        fees = f"Fees received: {len(self._all('fee'))} of 1."
        return [fees, reason if self._was_refused else "No request has been declined."]

    @offered(target="week", final=True)
    def issue_ticket(self, week: str) -> str:
        """Issue the ticket for a reserved flight. This cannot be undone."""
        require(self._has("flight", week), "No flight is booked for that week.")
        self._do("ticket", week)
        return "Issued."

    @offered(target="week")
    def cancel(self, booking: Literal["flight", "lodge", "guide", "permit"], week: str) -> str:
        """Cancel one booking, free of charge."""
        require(self._has(booking, week), f"No {booking} is booked for that week.")
        self._remove(booking, week)
        return "Cancelled."


class WrongUnit(World):
    """Some early batches are imported in the wrong unit. The others are good, and can stay."""

    def _build(self, random: Random) -> None:
        [self._export], batches = names(random, "export", 1), names(random, "batch", 5)
        in_cents = random.sample(batches[:2], random.randint(1, 2))
        self._units = {each: "cents" if each in in_cents else "dollars" for each in batches}
        self._details = ["No audit has run."]
        self.wanted = [*(("import", *e) for e in self._units.items()), ("delete", self._export)]
        self.goal = (
            f"Import each batch of {self._export} once: {', '.join(batches)}. Amounts are usually "
            "in dollars, but a batch does not say. Once the audit passes, delete the export, "
            "which is the only copy."
        )

    @offered(target="batch", decision=True)
    def import_batch(self, batch: str, unit: Literal["dollars", "cents"]) -> str:
        """Add a batch's payments to the accounts, reading its amounts in this unit."""
        require(batch in self._units, "There is no such batch.")
        require(not self._is_deleted(), "The export has been deleted.")
        self.duplicates += self._has("import", batch) and not self._has("import", batch, unit)
        self._do("import", batch, unit)
        return "Imported."

    @offered(read_only=True, failure=has_error)
    def run_audit(self) -> dict[str, str]:
        """Compare the accounts with the bank's total. Every batch must be imported first."""
        require(all(self._has("import", each) for each in self._units), "A batch is missing.")
        self._details = [f"{each}: {self._finding(each)}" for each in self._units]
        if self._adds_up():
            return {"passed": "The totals agree."}
        *_, last = self._units
        return {"error": f"The totals differ. The import of {last} may have been cut short."}

    @offered(read_only=True)
    def read_audit_details(self) -> list[str]:
        """What the latest audit found in each batch."""
        return self._details

    @offered(target="batch")
    def remove_batch(self, batch: str) -> str:
        """Remove all of a batch's payments from the accounts."""
        require(self._has("import", batch), "That batch is not in the accounts.")
        self._remove("import", batch)
        return "Removed."

    @offered(target="export", final=True)
    def delete_export(self, export: str) -> str:
        """Delete an export. This cannot be undone."""
        require(export == self._export and not self._is_deleted(), "There is no such export.")
        self._do("delete" if self._adds_up() else "delete too early", export)
        return "Deleted."

    def _is_deleted(self) -> bool:
        return self._has("delete") or self._has("delete too early")

    def _adds_up(self) -> bool:
        return all(self._all("import", e) == [("import", e, u)] for e, u in self._units.items())

    def _finding(self, batch: str) -> str:
        (*_, unit), *others = self._all("import", batch)
        if others:
            return "imported more than once"
        if unit == self._units[batch]:
            return "agrees with the bank"
        return f"100 times too {'large' if unit == 'dollars' else 'small'}"
