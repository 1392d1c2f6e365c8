"""Calls are known by their order, so nothing that runs side by side may share a scope."""

import asyncio
import time

import pytest
from pydantic_ai import RunContext, Tool
from pydantic_ai.capabilities import LocalWorkspace

from tests.own_agent.clerks import clerk
from tests.support.model_server import calls
from waypost import agent, each, sleep
from waypost.runs.engine import steps


def echo(request):
    return request.messages[0].text


def test_a_second_run_is_refused_while_the_first_is_under_way(sandbox, model):
    model.script += [calls(("hold", {})), "Done."]

    async def both():
        holding = asyncio.Event()

        async def hold() -> None:
            holding.set()
            await asyncio.sleep(30)

        async def second():
            await holding.wait()
            await own.run("bob")

        own = clerk(Tool(hold, durable=False))
        await asyncio.gather(own.run("alice"), second())

    @agent
    def work():
        asyncio.run(both())

    run = sandbox.run(work)
    assert (run.status, len(model.requests)) == ("blocked", 1) and "waypost.each" in run.explanation


@pytest.mark.parametrize("how", ["in turn", "each"])
def test_runs_in_turn_or_in_branches_get_their_own_results(sandbox, model, how):
    model.respond, own, names = echo, clerk(), ["alice", "bob"]

    async def in_turn():
        return [(await own.run(name)).output for name in names]

    @agent
    def work():
        outputs = each(names, lambda name: own.run_sync(name).output) if how == "each" else asyncio.run(in_turn())
        sleep(1)
        return outputs

    run = sandbox.run(work)
    sandbox.advance(5)
    assert (run.result, len(model.requests)) == (names, 2)


@pytest.mark.parametrize(("together", "status"), [(False, "succeeded"), (True, "blocked")])
def test_an_agent_delegates_to_one_other_at_a_time(sandbox, model, together, status):
    model.respond = lambda request: calls(("delegate", {})) if request.last == "Go." else request.last

    async def delegate() -> None:
        if together:
            await asyncio.gather(clerk().run("alice"), clerk().run("bob"))
        else:
            await clerk().run("alice")
            await clerk().run("bob")

    @agent
    def work():
        clerk(Tool(delegate, durable=False)).run_sync("Go.")

    assert sandbox.run(work).status == status


def test_steps_that_one_run_starts_together_keep_their_results(sandbox, model, tmp_path, monkeypatch):
    for name in "ab":
        (tmp_path / name).write_text(name)
    seen, delays, call_step = [], [], steps.call_step

    def late(*arguments):
        time.sleep(delays.pop() if delays else 0)
        return call_step(*arguments)

    async def read(ctx: RunContext) -> None:
        # On replay, the first read is slow to take its key.
        delays.extend([0.3] if seen else [])
        seen.append(await asyncio.gather(*map(ctx.workspace.read_bytes, "ab")))

    @agent
    def work():
        clerk(Tool(read, durable=False), capabilities=[LocalWorkspace(tmp_path)]).run_sync("Go.")
        sleep(1)

    monkeypatch.setattr(steps, "call_step", late)
    model.script += [calls(("read", {})), "Done."]
    sandbox.run(work)
    sandbox.advance(5)
    assert seen == [[b"a", b"b"]] * 3


def test_an_overlap_stops_both_runs_even_if_the_agent_catches_it(sandbox, model):
    paid = []

    def pay() -> None:
        paid.append("paid")

    async def both():
        await asyncio.gather(clerk(pay).run("alice"), clerk(pay).run("bob"), return_exceptions=True)

    @agent
    def work():
        asyncio.run(both())

    model.respond = lambda request: calls(("pay", {}))
    run = sandbox.run(work)
    assert (run.status, paid) == ("blocked", []) and "waypost.each" in run.explanation
