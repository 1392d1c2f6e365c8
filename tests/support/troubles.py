"""Real runs in each kind of trouble, and what the tests of the operators' pages share."""

import html
import re
from dataclasses import dataclass, field

import pytest
from django.contrib.auth.models import User
from django.db import connection
from django.test import Client
from django.test.utils import CaptureQueriesContext

from tests.support.in_process import make_user
from waypost import agent, each, sleep, source, step, submit, tool
from waypost.runs.models import BudgetPolicy, Run
from waypost.runs.state import lifecycle
from waypost.runs.worker import recovery


def signed_in(role):
    client = Client()
    client.force_login(User.objects.filter(username=role).first() or make_user(role, role))
    return client


def text(response):
    """What a person reads."""
    return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", response.text)).split())


def queries(client, url):
    client.get(url)
    with CaptureQueriesContext(connection) as captured:
        assert client.get(url).status_code == 200
    return [query["sql"] for query in captured]


@dataclass
class World:
    """The far side, which tests break and mend."""

    up: bool = False
    price: int = 10
    sent: list = field(default_factory=list)
    undone: list = field(default_factory=list)


class Troubles:
    def __init__(self, sandbox):
        self.sandbox, self.world = sandbox, (world := World())

        @step
        def fetch() -> str:
            if not world.up:
                raise ConnectionError("503 from the supplier")
            return "prices"

        @step
        def double(number: int) -> int:
            return 2 * number

        @source
        def price() -> int:
            return world.price

        @tool(secret=["card"], undo=lambda call, result: world.undone.append(result))
        def charge(order: str, card: str) -> str:
            world.sent.append(order)
            if not world.up:
                raise ConnectionResetError("no answer")
            return f"ch_{order}"

        @agent
        def syncing() -> str:
            return fetch()

        @agent(tools=[charge])
        def charging(order: str, rest: int = 0) -> str:
            reference = charge(order, "4242-secret")
            sleep(rest)
            return reference

        @agent
        def quoting() -> int:
            quoted = price()
            sleep(60)
            return quoted

        @agent
        def counting(count: int) -> int:
            return sum(each(range(count), double))

    def exhausted(self, **options):
        run = self.sandbox.run("syncing", **options)
        self.sandbox.advance(60)
        assert run.reason == "retries_exhausted"
        return run

    def unknown(self, order="A1"):
        run = self.sandbox.run("charging", {"order": order})
        self.sandbox.advance(3600)
        assert run.reason == "effect_unknown"
        return run

    def resting(self, order="B1"):
        self.world.up = True
        run = self.sandbox.run("charging", {"order": order, "rest": 86400})
        self.world.up = False
        return run

    def changed(self):
        run = self.sandbox.run("quoting")
        self.world.price += 1
        self.sandbox.advance(61)
        assert run.reason == "source_changed"
        return run

    def over_budget(self):
        BudgetPolicy.objects.get_or_create(name="tight", max_steps=2)
        run = self.sandbox.run("counting", {"count": 4}, policy="tight")
        assert run.reason == "budget_exceeded"
        return run

    def crashed(self, times=1):
        """Claimed by a worker that then falls silent."""
        run_id = submit("counting", {"count": 1}).id
        for _ in range(times):
            run = lifecycle.claim("silent", [("counting", 1)], isolated=Run.objects.get(id=run_id).isolated)
            recovery.revoke(run.id, run.epoch, recovery.Loss.LEASE_EXPIRED)
        self.sandbox.settle()
        return Run.objects.get(id=run_id)


@pytest.fixture
def troubles(sandbox):
    return Troubles(sandbox)
