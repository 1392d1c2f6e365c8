"""Submits the work, and strikes while it is under way."""

import os
import random
import sys
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from datetime import timedelta
from typing import Any

from django.contrib.auth.models import User
from django.core.management import call_command
from django.db import InterfaceError, OperationalError, connection
from django.db.models import Count

from benchmarks.chaos import agents, faults, people, workloads
from benchmarks.chaos.agents import Order
from benchmarks.chaos.audit import audit, reported_duplicates
from benchmarks.chaos.faults import Fault, Strike
from benchmarks.chaos.receiver import Receiver
from benchmarks.chaos.site import POOLS, Site
from benchmarks.chaos.workloads import Job, Outside
from waypost.api import tokens
from waypost.local.home import free_port
from waypost.runs.database import sql
from waypost.runs.models import BudgetPolicy, Event, RetryPolicy, Route, Run, Worker
from waypost.runs.state import blobs
from waypost.tools.models import Effect, LanguageModel, Provider

# With no progress for this long, whatever is still open counts as stuck. An overloaded machine gets longer.
PATIENCE_SECONDS = 120
# No further run or fault comes while this many runs are open, so the faults keep pace with the work.
MOST_OPEN = 50
MOST_AIMING = 6
SHORTEST_GAP_SECONDS = 0.8
# How long a fault waits for a request to be in flight.
AIM_SECONDS = 30
ROUND_SECONDS = 0.5


def plan(effects: int, runs: int, chance: random.Random) -> list[list[Order]]:
    """The orders of each run. A `once` identity is ordered again by the next run."""
    kinds = [list(agents.TOOLS)[number % len(agents.TOOLS)] for number in range(effects)]
    orders = [(how, f"order-{number}") for number, how in enumerate(chance.sample(kinds, effects))]
    own = [orders[start::runs] for start in range(runs)]
    return [
        mine + [one for one in earlier if one[0] == "shared"] for earlier, mine in zip([[], *own], own, strict=False)
    ]


class Drive:
    def __init__(self, site: Site, receiver: Receiver, seed: int) -> None:
        self.site = site
        self.receiver = receiver
        self.seed = seed
        self.faults: Counter[str] = Counter()
        self.in_flight = 0
        self.people: Counter[str] = Counter()
        self.long_frozen: set[int] = set()
        self.exits: list[str] = []
        self.is_stuck = False
        self._threads = ThreadPoolExecutor(len(POOLS) + 3)
        self._under_way: dict[object, Future[None]] = {}
        self._unsubmitted: list[Job] = []
        self._attended: list[Job] = []
        self._names: dict[object, str] = {}
        self._open = 0
        self._next_round = self._waited = 0.0
        self._progress: object = None

    def run(self, effects: int, count: int) -> dict[str, Any]:
        kinds = [fault for fault in faults.FAULTS if not fault.disk or self.site.disks[fault.disk].is_mounted]
        if left_out := [fault.name for fault in faults.FAULTS if fault not in kinds]:
            _say(f"Left out, since only root on Linux can mount a disk to fill: {', '.join(left_out)}.")
        chance, outside = random.Random(self.seed), self._set_up()
        strikes = faults.sequence(kinds, count, chance)
        jobs, started = self._jobs(effects, strikes, outside, chance), time.monotonic()
        try:
            self._storm(list(zip(strikes, jobs, strict=True)))
            booked_in_storm = len(self.receiver.booked)
            self._wait_until(lambda: not (self._under_way or self._unsubmitted or self._attended or self._open))
        finally:
            self._threads.shutdown()
        connection.close()
        every_job = [job for own in jobs for job in own]
        return {
            "workloads": dict(Counter(type(job).__name__.lower() for job in every_job)),
            "faults": dict(self.faults),
            "faults_left_out": left_out,
            "faults_with_a_request_in_flight": self.in_flight,
            "requests_left_after_the_last_fault": len(self.receiver.booked) - booked_in_storm,
            "seconds": round(time.monotonic() - started),
        } | self._findings(every_job, outside)

    def _set_up(self) -> Outside:
        call_command("migrate", verbosity=0)
        sql.rows("CREATE TABLE chaos_booking (what text)")
        RetryPolicy.objects.update(max_attempts=100, max_delay=timedelta(seconds=2))
        BudgetPolicy.objects.create(name="capped", max_cost_per_run=workloads.CAP_TOKENS * workloads.TOKEN_PRICE)
        prices = dict.fromkeys(("input_price", "output_price"), workloads.TOKEN_PRICE * 10**6)
        service = Provider.objects.create(name="chaos")
        LanguageModel.objects.create(
            name="default", provider="openai-chat", model_id="chaos", service=service, **prices
        )
        Route.objects.bulk_create(Route(agent=name, pool="models") for name in ("capped", "speaker"))
        outside = Outside(self.receiver, free_port(), tokens.add(User.objects.create_superuser("reader"), "chaos")[1])
        self.site.start_programs(self.receiver.server_port, outside.web_port)
        self._wait_until(lambda: Worker.objects.count() == len(POOLS))
        return outside

    def _jobs(self, effects: int, strikes: list[Fault], outside: Outside, chance: random.Random) -> list[list[Job]]:
        """One for each fault, and before it a second with the one effect at which a window is forced."""
        windows = [number for number, fault in enumerate(strikes) if fault.during == "gate"]
        batches = plan(effects - len(windows), len(strikes), chance)
        kinds = workloads.WORKLOADS
        jobs = [[kinds[number % len(kinds)](f"run-{number}", own, outside)] for number, own in enumerate(batches)]
        for number in windows:
            self.receiver.gates.add(name := f"window-{number}")
            jobs[number].insert(0, workloads.Plain(name, [("gated", name)], outside))
        return jobs

    def _storm(self, ahead: list[tuple[Fault, list[Job]]]) -> None:
        """Each fault brings its runs, and then waits for its moment. One that waits holds no other back."""
        count, started, next_fault = len(ahead), time.monotonic(), 0.0
        aiming: list[tuple[Fault, float]] = []

        def advance() -> bool:
            nonlocal next_fault
            now = time.monotonic()
            has_room = len(aiming) < MOST_AIMING and self._open + len(self._unsubmitted) < MOST_OPEN
            if ahead and has_room and now > next_fault:
                fault, jobs = ahead.pop(0)
                aiming.append((fault, now + AIM_SECONDS))
                self._unsubmitted += jobs
                next_fault = now + SHORTEST_GAP_SECONDS
            for fault, until in aiming:
                if self._strike(fault, at_any_rate=now > until):
                    aiming.remove((fault, until))
                    state = f"{now - started:.0f} s, {len(self.receiver.booked)} booked, {self._open} runs open"
                    _say(f"[{self.faults.total()}/{count}] {state}: {fault.name}")
                    break
            return not (ahead or aiming)

        self._wait_until(advance)

    def _strike(self, fault: Fault, *, at_any_rate: bool) -> bool:
        """While the receiver holds a request, and at the worker that sent it."""
        workers = self.site.workers
        free = [one.number for one in workers if (fault.target or one.number) not in self._under_way]
        held = (one for one in self.receiver.held[::-1] if one.worker in free and fault.during in ("", one.kind))
        # A gate is held for long, so its caller may have died since.
        request = next((one for one in held if one.kind != "gate" or one.pid in workers[one.worker].executors()), None)
        if request is None and not (free and at_any_rate and fault.during != "gate"):
            return False
        worker = workers[request.worker if request else free[0]]
        strike = Strike(self.site, self.receiver, worker, request, self.faults[fault.name], self.long_frozen)
        self._under_way[fault.target or worker.number] = self._threads.submit(fault.strike, strike)
        self.faults[fault.name] += 1
        self.in_flight += request is not None
        return True

    def _wait_until(self, condition: Callable[[], bool]) -> None:
        """Or until nothing has moved for a long time."""
        while not self.is_stuck:
            for target in [target for target, fault in self._under_way.items() if fault.done()]:
                self._under_way.pop(target).result()
            if time.monotonic() > self._next_round:
                try:
                    self._attend()
                except (OperationalError, InterfaceError):
                    connection.close()
                self._look_for_trouble()
                self._next_round = time.monotonic() + ROUND_SECONDS
            if condition():
                return
            time.sleep(0.02)

    def _attend(self) -> None:
        while self._unsubmitted:
            self._unsubmitted[0].submit()
            self._attended.append(self._unsubmitted.pop(0))
        people.stand_in(self.receiver, self.people)
        runs = list(Run.objects.filter(ended_at=None).only("status", "reason").order_by("created_at"))
        for run in runs:
            if run.id not in self._names:
                self._names[run.id] = blobs.readable(run.input)["name"]
        self._open, by_name = len(runs), {self._names[run.id]: run for run in runs}
        # One that is done with may just have been forked, so it stays for as long as it has a run that is open.
        self._attended = [job for job in self._attended if job.attend(by_name.get(job.name)) or job.name in by_name]
        self._open = max(self._open, Run.objects.filter(ended_at=None).count())

    def _look_for_trouble(self) -> None:
        for worker in self.site.workers:
            if worker.number not in self._under_way and (code := worker.process.poll()) is not None:
                self.exits.append(f"worker {worker.number} exited by itself with {code}")
                worker.start()
        progress = (len(self.receiver.booked), len(self._attended), self.faults.total())
        overload = max(os.getloadavg()[0] / (os.cpu_count() or 1), 1)
        self._waited = self._waited + ROUND_SECONDS / overload if progress == self._progress else 0
        self._progress, self.is_stuck = progress, self._waited > PATIENCE_SECONDS

    def _findings(self, jobs: list[Job], outside: Outside) -> dict[str, Any]:
        receiver, ordered = self.receiver, [order for job in jobs for order in job.orders]
        booked = receiver.booked + Counter(what for (what,) in sql.rows("SELECT what FROM chaos_booking"))
        in_window = {what for what, senders in receiver.senders.items() if senders & self.long_frozen}
        twice, reported = {what for what in in_window if booked[what] > 1}, reported_duplicates()
        problems = audit(ordered, booked, in_window)
        problems["workloads"] = [problem for job in jobs for problem in job.problems()]
        problems["workers"] = self.exits
        is_proven = twice or not self.faults[Strike.freeze_in_window.__name__]
        problems["unproven"] = [] if is_proven else ["no frozen worker sent a duplicate, so none could be reported"]
        full = "No space left on device"
        return {
            "effects": dict(Counter(how for how, _ in set(ordered))),
            "runs": Run.objects.count(),
            "hang_ups": receiver.hang_ups,
            "requests": receiver.requests.total(),
            "takeovers": Event.objects.filter(kind="run.crashed").count(),
            "unknown_outcomes": Event.objects.filter(kind="effect.status", data__status="unknown").count(),
            "settled_by": dict(Effect.objects.exclude(via="").values_list("via").annotate(Count("id"))),
            "writes_refused_by_a_full_disk": {
                "database": self.site.postgres.log_path.read_text(errors="replace").count(full),
                "workspaces": Event.objects.filter(data__icontains=f"[Errno 28] {full}").count(),
            },
            "frozen_worker_window": {
                "duplicates": len(twice),
                "reported_by_waypost": len(twice & reported),
                "reported_though_sent_once": sum(booked[what] == 1 for what in reported),
            },
            "workloads_saw": dict(outside.figures),
            "people": dict(self.people),
            "problems": problems,
        }


def _say(words: str) -> None:
    print(words, file=sys.stderr, flush=True)
