"""Submits the work, strikes while it is under way, and stands in for the people that runs wait for."""

import random
import sys
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from django.core.management import call_command
from django.db import connection
from django.db.models import Count

from benchmarks.chaos import agents
from benchmarks.chaos.audit import Order, audit
from benchmarks.chaos.receiver import Receiver
from benchmarks.chaos.site import FAULTS, Site
from waypost import submit
from waypost.approvals.models import Request
from waypost.runs.control import operating
from waypost.runs.database import sql
from waypost.runs.errors import Refused
from waypost.runs.models import Event, Reason, Run, Wait
from waypost.testing.sandbox import approve_fully
from waypost.tools.effects import resolving
from waypost.tools.models import Effect

# With no progress for this long, whatever is still open counts as stuck.
PATIENCE_SECONDS = 120


def plan(effects: int, runs: int, chance: random.Random) -> list[list[Order]]:
    """The orders of each run. A `once` identity is ordered again by the next run."""
    kinds = [list(agents.TOOLS)[number % len(agents.TOOLS)] for number in range(effects)]
    orders = [(how, f"order-{number}") for number, how in enumerate(chance.sample(kinds, effects))]
    own = [orders[start::runs] for start in range(runs)]
    return [
        mine + [one for one in earlier if one[0] == "shared"] for earlier, mine in zip([[], *own], own, strict=False)
    ]


def _for_the_receiver(batches: list[list[Order]]) -> set[str]:
    return {what for batch in batches for how, what in batch if how != "atomic"}


class Drive:
    def __init__(self, site: Site, receiver: Receiver, seed: int) -> None:
        self.site = site
        self.receiver = receiver
        self.chance = random.Random(seed)
        self.faults: Counter[str] = Counter()
        self.in_flight = 0
        self.people: Counter[str] = Counter()

    def run(self, effects: int, faults: int) -> dict[str, Any]:
        call_command("migrate", verbosity=0)
        sql.rows("CREATE TABLE chaos_booking (what text)")
        self.site.start_workers()
        batches, started = plan(effects, faults, self.chance), time.monotonic()
        strikes = self.chance.sample([FAULTS[-1 - number % len(FAULTS)] for number in range(faults)], faults)
        for number, (orders, strike) in enumerate(zip(batches, strikes, strict=True), 1):
            concurrency = self.chance.choice([1, 1, 4])
            submit(agents.chaos, {"url": self.receiver.url, "orders": orders, "concurrency": concurrency})
            # Faults keep pace with the work, so that little of it is left for the calm afterwards.
            backlog = 3 + (faults - number) // 2
            self._strike(strike, after=len(_for_the_receiver(batches[: max(number - backlog, 0)])))
            print(f"[{number}/{faults}] {strike.__name__}: {len(self.receiver.booked)} booked", file=sys.stderr)
        left_over = len(_for_the_receiver(batches) - set(self.receiver.booked))
        self._wait_until(lambda: False)
        booked = self.receiver.booked + Counter(what for (what,) in sql.rows("SELECT what FROM chaos_booking"))
        ordered = [order for orders in batches for order in orders]
        return {
            "effects": dict(Counter(how for how, _ in set(ordered))),
            "runs": len(batches),
            "faults": dict(self.faults),
            "faults_with_a_request_in_flight": self.in_flight,
            "requests_left_after_the_last_fault": left_over,
            "hang_ups": self.receiver.hang_ups,
            "requests": self.receiver.requests.total(),
            "takeovers": Event.objects.filter(kind="run.crashed").count(),
            "unknown_outcomes": Event.objects.filter(kind="effect.status", data__status="unknown").count(),
            "settled_by": dict(Effect.objects.exclude(via="").values_list("via").annotate(Count("id"))),
            "people": dict(self.people),
            "seconds": round(time.monotonic() - started),
            "problems": audit(ordered, booked),
        }

    def _strike(self, fault: Callable[[Site, int], None], after: int) -> None:
        """Once that many orders are booked, while the receiver holds a request, and at the process that sent it."""
        receiver = self.receiver
        self._wait_until(lambda: bool(receiver.senders) and len(receiver.booked) >= after)
        senders = list(receiver.senders)
        fault(self.site, senders[-1] if senders else next(iter(self.site.executors()), 0))
        self.faults[fault.__name__] += 1
        self.in_flight += bool(senders)
        connection.close()

    def _wait_until(self, condition: Callable[[], bool]) -> None:
        """Or until every run has ended, or nothing has moved for a long time."""
        next_round, progress, give_up = 0.0, -1, 0.0
        while not condition():
            if (now := time.monotonic()) > next_round:
                self._stand_in_for_people()
                if (done := Event.objects.filter(kind="step.finished").count()) > progress:
                    progress, give_up = done, now + PATIENCE_SECONDS
                if now > give_up or not Run.objects.filter(ended_at=None).exists():
                    return
                next_round = time.monotonic() + 0.5
            time.sleep(0.005)

    def _stand_in_for_people(self) -> None:
        """Only for what is meant to need a person. Any other block stays, and counts as stuck."""
        for request in Request.objects.filter(status=Request.Status.PENDING):
            approve_fully(request, None)
            self.people["approved"] += 1
        blocks = Wait.objects.filter(closed_at=None)
        unknown = blocks.filter(reason=Reason.EFFECT_UNKNOWN).values_list("topic", flat=True)
        for effect in Effect.objects.filter(id__in=list(unknown), tool="undeclared"):
            if effect.key in self.receiver.booked_at:
                resolving.happened(effect, effect.shown_arguments["what"])
            else:
                resolving.did_not_happen(effect, effect.attempt)
            self.people["resolved"] += 1
        for wait in blocks.filter(reason=Reason.CRASH_LOOP):
            with suppress(Refused):
                operating.resume(wait.run)
                self.people["resumed_after_crash_loop"] += 1
