"""For each agent: what is done to its run from outside, and what must be true when it has ended."""

import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path
from typing import Any, ClassVar

import waypost
from benchmarks.chaos import agents
from benchmarks.chaos.agents import MAX_TOKENS, Order
from benchmarks.chaos.reader import Reader
from benchmarks.chaos.receiver import Receiver
from waypost.runs.budgets import raising
from waypost.runs.errors import Refused
from waypost.runs.models import Charge, Meter, Reason, Run, Status, Step
from waypost.runs.state import blobs, chains
from waypost.runs.workspace import folder, history

# In and out alike, so that a cap in dollars is one in tokens, which the receiver can check.
TOKEN_PRICE = Decimal("0.000001")
# Room for three calls, where four branches want it. It is raised by as much each time that it stops the run.
CAP_TOKENS = 7 * MAX_TOKENS // 2


@dataclass
class Outside:
    receiver: Receiver
    web_port: int
    token: str
    # What the workloads went through, for the report.
    figures: Counter[str] = field(default_factory=Counter)


@dataclass(eq=False)
class Job:
    """Whatever touches the database may fail with it at any moment, and is then simply called again."""

    agent: ClassVar[Callable[..., Any]] = agents.plain

    name: str
    orders: list[Order]
    outside: Outside
    run_id: str = ""

    @property
    def number(self) -> int:
        return int(self.name.rpartition("-")[2])

    @property
    def wanted(self) -> list[str]:
        return [what for _, what in self.orders]

    def input(self) -> dict[str, Any]:
        return {"name": self.name, "orders": self.orders}

    def submit(self) -> None:
        self.run_id = waypost.submit(type(self).agent, self.input(), key=self.name).id

    def attend(self, open_run: Run | None) -> bool:
        """Twice a second, with the run that is open in its name. Returns whether there is more to do to it."""
        return False

    def last_run(self) -> Run:
        return chains.current(Run.objects.get(id=self.run_id))

    def problems(self) -> Iterator[str]:
        """A run that has not succeeded is reported as stuck."""
        if self.run_id and (run := self.last_run()).status == Status.SUCCEEDED:
            found = self.audit(run, blobs.readable(run.result))
            yield from (f"{type(self).__name__.lower()} {run.id}: {problem}" for problem in found)

    def audit(self, run: Run, result: Any) -> Iterator[str]:
        yield from _differ("its result", result, self.wanted)


class Plain(Job):
    def input(self) -> dict[str, Any]:
        return super().input() | {"concurrency": 4 if self.number % 3 else 1}


class Racing(Job):
    agent = agents.racing

    def audit(self, run: Run, result: Any) -> Iterator[str]:
        yield from _differ("its result", sorted(result), sorted(self.wanted))
        announced = [self.outside.receiver.notes[f"{self.name}/{place}"] for place in range(len(result))]
        yield from _differ("the order that its passes announced", announced, [{what} for what in result])


class Forked(Job):
    """Every other one is forked half way, and the rest once they have ended."""

    agent = agents.forked

    def attend(self, open_run: Run | None) -> bool:
        if Run.objects.filter(first_id=self.run_id).exists():
            return False
        count = len(self.orders)
        steps = Step.objects.filter(run_id=self.run_id, key=f"prepare#{count // 2}", status=Step.Status.VERIFIED)
        if open_run is None or (self.number // 10 % 2 == 0 and steps.exists()):
            with suppress(Refused):  # While a write's outcome is unknown.
                waypost.fork(self.run_id, f"prepare#{count // 4}")
        return True

    def last_run(self) -> Run:
        return Run.objects.filter(first_id=self.run_id).first() or super().last_run()

    def audit(self, run: Run, result: Any) -> Iterator[str]:
        yield from super().audit(run, result)
        if not run.first_id:
            yield "it was never forked"
        self.outside.figures["forks"] += bool(run.first_id)
        self.outside.figures["writes_that_forks_took_over"] += run.reuses.count()


class Relay(Job):
    """Signals go to the chain's first run, three at a time, so that some are unread at each hand-over."""

    agent = agents.relay
    sent = 0

    def input(self) -> dict[str, Any]:
        return {"name": self.name, "left": len(self.orders), "done": []}

    def attend(self, open_run: Run | None) -> bool:
        for order in self.orders[self.sent : self.sent + 3] if open_run else ():
            with suppress(Refused):  # Sent again after a lost commit, to a chain that has ended. The audit decides.
                waypost.signal(self.run_id, "order", order, key=order[1])
            self.sent += 1
        return open_run is not None and self.sent < len(self.orders)

    def audit(self, run: Run, result: Any) -> Iterator[str]:
        yield from super().audit(run, result)
        yield from _differ("its count of hand-overs", run.link, (len(self.orders) - 1) // agents.SIGNALS_PER_RUN)
        self.outside.figures.update(hand_overs=run.link, signals=len(result))


class Metered(Job):
    def audit(self, run: Run, result: Any) -> Iterator[str]:
        bills, charges = self.outside.receiver.bills[self.name], list(run.charges.all())
        by_text = {bill.text: bill for bill in bills}
        if not by_text.keys() >= set(result):
            yield f"the model never gave one of its answers: {result}"
            return
        yield from _differ("the order of its answers", [text.split(":")[0].split()[1] for text in result], self.wanted)
        exact = [one for one in charges if one.status == Charge.Status.SETTLED and one.cost]
        yield from _differ(
            "its settled charges",
            sorted((one.input_tokens, one.output_tokens, one.cost) for one in exact),
            sorted(
                (taken, given, (taken + given) * TOKEN_PRICE) for _, taken, given in map(by_text.__getitem__, result)
            ),
        )
        estimated = [one for one in charges if one.status == Charge.Status.ESTIMATED]
        if len(bills) > len(exact) + len(estimated):
            yield f"the model billed {len(bills)} requests, and {len(exact) + len(estimated)} were charged"
        charged = sum(one.cost for one in charges)
        if charged < (billed := sum(bill.input_tokens + bill.output_tokens for bill in bills) * TOKEN_PRICE):
            yield f"it was charged {charged} and billed {billed}"
        meter = Meter.objects.get(run=run)
        yield from _differ("its meter's cost and reservation", (meter.cost, meter.cost_reserved), (charged, 0))
        self.outside.figures.update(
            model_requests_billed=len(bills), charged_exactly=len(exact), charged_at_worst_case=len(estimated)
        )


class Capped(Metered):
    agent = agents.capped

    def submit(self) -> None:
        self.outside.receiver.caps.setdefault(self.name, CAP_TOKENS)
        super().submit()

    def attend(self, open_run: Run | None) -> bool:
        if open_run and open_run.reason == Reason.BUDGET_EXCEEDED:
            raised = Meter.objects.get(run=open_run).raised.get("cost_per_run")
            tokens = (int(Decimal(raised) / TOKEN_PRICE) if raised else CAP_TOKENS) + CAP_TOKENS
            self.outside.receiver.caps[self.name] = tokens
            raising.raise_cap(open_run, "cost_per_run", tokens * TOKEN_PRICE)
            self.outside.figures["caps_reached_and_raised"] += 1
        return open_run is not None

    def audit(self, run: Run, result: Any) -> Iterator[str]:
        yield from super().audit(run, result)
        receiver = self.outside.receiver
        yield from (passed for passed in receiver.caps_passed if passed.split()[0] == self.name)
        if (cost := Meter.objects.get(run=run).cost) > receiver.caps[self.name] * TOKEN_PRICE:
            yield f"it was charged {cost}, which is over its cap"


class Speaker(Metered):
    agent = agents.speaker

    def submit(self) -> None:
        super().submit()
        self.reader = Reader(self.outside.web_port, self.outside.token, self.run_id)
        self.reader.start()

    def attend(self, open_run: Run | None) -> bool:
        return self.reader.is_alive()

    def audit(self, run: Run, result: Any) -> Iterator[str]:
        yield from super().audit(run, result)
        (texts, values), ids = self.reader.shown(), [entry["id"] for entry in self.reader.entries]
        yield from _differ("what its reader shows", sorted(texts), sorted(result))
        yield from _differ("what its reader was emitted", sorted(values), sorted(self.wanted))
        yield from _differ("the ids that its reader got", ids, sorted(set(ids)))
        if self.reader.is_alive():
            yield "its reader never got the end"
        resets = sum(entry["kind"] == "reset" for entry in self.reader.entries)
        self.outside.figures.update(
            streamed_answers=len(result), reconnections=self.reader.connections - 1, answers_withdrawn=resets
        )


class Builder(Job):
    agent = agents.builder

    def audit(self, run: Run, result: Any) -> Iterator[str]:
        """Against the same edits made in a plain folder, with no fault."""
        with tempfile.TemporaryDirectory() as calm, tempfile.TemporaryDirectory() as stored:
            for number, (what, found) in enumerate(zip(self.wanted, result, strict=True)):
                yield from _differ(f"what edit {number} found", found, agents.files_in(Path(calm)))
                agents.begin_edit(Path(calm), what)
                agents.finish_edit(Path(calm), what, number)
            folder.export(history.latest(run.id), Path(stored, "files"))
            yield from _differ("its files", agents.files_in(Path(stored, "files")), agents.files_in(Path(calm)))
        self.outside.figures["workspace_states_compared"] += len(result) + 1


WORKLOADS = [Plain, Racing, Capped, Builder, Forked, Plain, Speaker, Relay, Plain, Plain]
WORKLOADS += [Plain if issubclass(kind, Metered) else kind for kind in WORKLOADS]


def _differ(what: str, found: Any, expected: Any) -> Iterator[str]:
    if found != expected:
        yield f"{what}: {found}, and not {expected}"
