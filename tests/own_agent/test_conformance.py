"""pydantic-ai's own suite for durable engines, on the real engine."""

import asyncio

import pytest
from django.db import connection
from pydantic_ai.durable_exec.conformance import DurableEngineSuite, EngineRun
from pydantic_ai.exceptions import UserError

from waypost import agent, submit
from waypost.pydantic_ai import WaypostDurability
from waypost.runs.engine.execution import execute
from waypost.runs.engine.watch import Host
from waypost.runs.models import Checkpoint, Run, Step
from waypost.runs.state import lifecycle
from waypost.tools.llm import client


class Stopping(Host):
    """A worker that is told to stop once the run has made so many steps."""

    def __init__(self, run, after):
        self.run, self.after = run, after

    @property
    def stopping(self):
        return Checkpoint.objects.filter(step__run=self.run).count() >= self.after


class Engine:
    """The suite's scripted model takes the place of the provider's client. All on this side of it is real."""

    name = "Waypost"

    def __init__(self, monkeypatch):
        monkeypatch.setattr(client, "connect", lambda offer: self.agent.model)

        @agent
        def conforming(prompt: str) -> None:
            try:
                self.output = self.agent.run_sync(prompt).output
            except UserError as error:
                self.output = error

        self.function = conforming

    def durability(self):
        return WaypostDurability()

    async def run(self, agent, prompt):
        self.agent, self.prompt = agent, prompt
        return await self._off_the_loop(lambda: self._pass(self._submit()))

    async def recover(self, run, *, after=None):
        def replay():
            if after is None:
                Run.objects.filter(id=run.id).update(status="queued", ended_at=None, result=None)
                return self._pass(run.id)
            # The record cannot be cut, so a second run is stopped at that point and then resumed.
            stopped = self._submit()
            assert len(self._pass(stopped, Stopping(stopped, after)).units) == after
            return self._pass(stopped)

        return await self._off_the_loop(replay)

    def _submit(self):
        return submit(self.function, {"prompt": self.prompt}).id

    def _pass(self, run_id, host=None):
        self.output = None
        execute(lifecycle.claim("conformance", [("conforming", 1)]), host or Host())
        steps = Step.objects.filter(run=run_id).order_by("id")
        units, failed = ([one.name for one in steps if one.status == status] for status in ("verified", "failed"))
        problem = RuntimeError([wait.detail for wait in Run.objects.get(id=run_id).waits.all()])
        return EngineRun(run_id, self.output or problem, units, failed=failed)

    async def _off_the_loop(self, work):
        def closing():
            try:
                return work()
            finally:
                connection.close()

        return await asyncio.to_thread(closing)


class TestWaypost(DurableEngineSuite):
    @pytest.fixture
    def anyio_backend(self):
        return "asyncio"

    @pytest.fixture
    def engine(self, transactional_db, model_server, monkeypatch):
        monkeypatch.setattr("waypost.runs.state.broker.muted", True)
        model_server.add_model()
        return Engine(monkeypatch)
