"""Waypost as installed: default settings, the `worker` command, and the functions that its commands call."""

import os
import time
from collections.abc import Callable
from typing import Any

import django

import waypost
from benchmarks.programs import MODEL, MODEL_URL
from benchmarks.systems import System, wait_until

AGENTS = "benchmarks.programs.for_waypost"


class Waypost(System):
    name = "waypost"
    packages = ("waypost", "django")

    def start(self) -> None:
        os.environ.update(
            DATABASE_URL=self.url, WAYPOST_AGENTS=AGENTS, DJANGO_SETTINGS_MODULE="waypost.config.settings"
        )
        self.migrate(self.name)
        self.start_worker("waypost", "worker")
        django.setup()
        from django.contrib.auth.models import Group, User

        User.objects.create_user("reviewer").groups.add(Group.objects.get(name="waypost:reviewer"))
        self.runs: dict[str, str] = {}
        from waypost.runs.models import BudgetPolicy

        BudgetPolicy.objects.create(name="daily", max_cost_per_run=100, max_cost_per_day=1000)
        self.add_model("instant")

    def add_model(self, name: str) -> None:
        """With a provider of its own, at the published prices, and with transcripts."""
        from waypost.tools.models import LanguageModel, Provider

        service = Provider.objects.get_or_create(name=name)[0]
        LanguageModel.objects.get_or_create(
            name=name, provider="openai", model_id=MODEL, base_url=os.environ[MODEL_URL], service=service
        )

    def submit(self, program: str, tag: str, **arguments: Any) -> None:
        self.runs[tag] = waypost.submit(program, {"tag": tag, **arguments}).id

    def is_idle(self) -> bool:
        if stuck := self.ask("SELECT reason FROM waypost_run WHERE status IN ('blocked', 'failed') LIMIT 1"):
            raise RuntimeError(f"A Waypost run stopped: {stuck}.")
        return not self.ask("SELECT 1 FROM waypost_run WHERE status IN ('queued', 'running') LIMIT 1")

    def decision(self, tag: str) -> Callable[[], object]:
        from waypost.approvals import decisions, roles
        from waypost.approvals.models import Request

        wait_until(self.is_idle)
        request, reviewer = Request.objects.get(run_id=self.runs[tag]), roles.user_named("reviewer")
        return lambda: decisions.approve(request, reviewer)

    def replay(self, tag: str, count: int) -> float:
        """From before the signal, so that waking, loading and checking the digests all count."""
        started = time.monotonic()
        waypost.signal(self.runs[tag], "again")
        return self.site.marks.take(tag, "end") - started

    def fork(self, tag: str) -> float:
        """Until the copy is committed. The original's waits are left out, so that every fork copies as much."""
        started = time.monotonic()
        self.runs[tag] = waypost.fork(self.runs[tag], "wait_for:again#0").id
        took = time.monotonic() - started
        self.site.marks.take(tag, "end")
        return took

    def park(self, count: int) -> int:
        from benchmarks.cloning import clone

        self.submit("parked", "parked")
        wait_until(self.is_idle)
        clone(self.runs["parked"], count)
        self.analyse()
        # A copy must be as good as a run that parked by itself.
        copy = self.ask("SELECT id FROM waypost_run WHERE agent = 'parked' AND id <> %s LIMIT 1", self.runs["parked"])
        waypost.signal(str(copy), "go")
        self.site.marks.take("parked", "next")
        wait_until(self.is_idle)
        return self.ask("SELECT count(*) FROM waypost_run WHERE agent = 'parked' AND status = 'waiting'")
