"""Calls that run side by side keep their own results on replay."""

import asyncio
import time

import pytest
from pydantic_ai import RunContext, Tool
from pydantic_ai.capabilities import LocalWorkspace

from tests.own_agent.clerks import clerk
from tests.support.model_server import calls
from waypost import agent, each, sleep
from waypost.runs.engine import steps
from waypost.runs.models import Checkpoint


def echo(request):
    return request.messages[0].text


@pytest.mark.parametrize("how", ["in turn", "gather", "each"])
def test_runs_in_turn_or_side_by_side_get_their_own_results(sandbox, model, how):
    model.respond, own, names = echo, clerk(), ["alice", "bob"]

    async def all_of_them():
        results = (
            await asyncio.gather(*map(own.run, names)) if how == "gather" else [await own.run(one) for one in names]
        )
        return [result.output for result in results]

    @agent
    def work():
        outputs = each(names, lambda name: own.run_sync(name).output) if how == "each" else asyncio.run(all_of_them())
        sleep(1)
        return outputs

    run = sandbox.run(work)
    sandbox.advance(5)
    assert (run.result, len(model.requests)) == (names, 2)


@pytest.mark.slow
def test_calls_have_the_keys_that_the_first_release_gave_them(sandbox, model):
    async def delegate(name: str) -> list[str]:
        return [result.output for result in await asyncio.gather(clerk().run(name), clerk().run(name.upper()))]

    def pay(to: str) -> None:
        pass

    def respond(request):
        if request.last != "Go.":
            return request.last
        return calls(*((tool, {key: name}) for tool, key in [("pay", "to"), ("delegate", "name")] for name in "ab"))

    @agent
    def work():
        return clerk(pay, Tool(delegate, durable=False)).run_sync("Go.").output

    model.respond = respond
    run = sandbox.run(work)

    assert run.result == '["b","B"]'
    assert {step["key"] for step in run.report["steps"]} == {
        "pay#0",
        "pay#1",
        *(f"clerk.request#{n}" for n in range(6)),
    }
    assert {effect["step"]: effect["arguments"]["to"] for effect in run.effects} == {"pay#0": "a", "pay#1": "b"}


def test_an_agent_in_a_task_finds_what_the_first_release_recorded(sandbox, model):
    paid, in_task = [], []

    def pay() -> None:
        paid.append("paid")

    async def start():
        running = clerk(Tool(pay, requires_approval=True)).run("Go.")
        return (await (asyncio.create_task(running) if in_task else running)).output

    model.script += [calls(("pay", {})), "Done."]
    run = sandbox.run(agent(name="work")(lambda: asyncio.run(start())))
    Checkpoint.objects.update(position=None)
    in_task.append(True)
    run.approve()

    assert (run.result, paid, len(model.requests)) == ("Done.", ["paid"], 2)


def test_what_tools_change_in_deps_outlasts_a_replay(sandbox, model):
    def note(ctx: RunContext[dict], word: str) -> None:
        ctx.deps["words"].append(word)

    @agent
    def work():
        clerk(note, deps_type=dict).run_sync("Go.", deps=(deps := {"words": []}))
        sleep(1)
        return deps

    model.script += [calls(("note", {"word": "a"}), ("note", {"word": "b"})), "Done."]
    run = sandbox.run(work)
    sandbox.advance(5)
    assert run.result == {"words": ["a", "b"]}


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
