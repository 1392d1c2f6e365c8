"""What people see of a framework's conversation."""

import json
import re

import agents
import langchain.tools
import pydantic_ai
import pytest

from tests.console.test_conversation import in_order, turn_behind
from tests.frameworks.clerks import GO, finished, graph, running
from tests.support.model_server import calls
from tests.support.troubles import signed_in, text
from waypost import agent, ask, openai_agents, reports, sleep, tool
from waypost.approvals.models import Request
from waypost.pydantic_ai import WaypostDurability
from waypost.runs.models import Step
from waypost.terminal import prompt
from waypost.tools.models import Passage


def with_openai(function, name):
    clerk = agents.Agent("clerk", tools=[agents.function_tool(function, name_override=name)])

    async def start():
        return ask((await openai_agents.run(clerk, "Go.")).final_output)

    return running(start)


def with_pydantic_ai(function, name):
    clerk = pydantic_ai.Agent(
        name="clerk", tools=[pydantic_ai.Tool(function, name=name)], capabilities=[WaypostDurability()]
    )

    async def start():
        return ask((await clerk.run("Go.")).output)

    return running(start)


def with_langchain(function, name):
    clerk = graph(langchain.tools.tool(name, description="Acts.")(function))

    async def start():
        return ask((await clerk.ainvoke(GO))["messages"][-1].content)

    return running(start)


def with_plain_langchain(function, name):
    clerk = graph(langchain.tools.tool(name, description="Acts.")(function))

    @agent
    def work():
        answer = ask(clerk.invoke(GO)["messages"][-1].content)
        sleep(60)
        return answer

    return work


@pytest.mark.parametrize("name", ["pay", "transfer"])
@pytest.mark.parametrize("clerk", [with_openai, with_pydantic_ai, with_langchain, with_plain_langchain])
def test_a_request_leads_to_its_turn_and_no_secret_shows_whatever_the_model_calls_the_tool(sandbox, model, clerk, name):
    """A call that lacks an argument is never made, so the run never learns its secret, and its refusal quotes it."""

    @tool(approval=True, secret=["pin"])
    def pay(amount: int, pin: str) -> str:
        return "Paid."

    model.script += [
        calls((name, {"pin": "hush-never-made"})),
        calls((name, {"amount": 5, "pin": "hush"}), text="Due."),
    ]
    model.script += ["Is that all?"]
    run, viewer = sandbox.run(clerk(pay, name)), signed_in("viewer")

    page, turn = turn_behind(viewer, Request.objects.get())
    in_order(page, "A model asked for this", "Due.")
    assert list(prompt._models_words(Request.objects.get())) == ['  A model asked for this, and said: "Due."']
    in_order(turn, "Due.", f"{name} not yet made amount 5", "pending")
    run.approve(edit={"amount": 4})
    in_order(turn_behind(viewer, Request.objects.get(kind="question"))[0], "last turn before this", "Is that all?")
    run.answer("Quite.")
    assert finished(sandbox, run) == "Quite."

    chat = text(viewer.get(f"/runs/{run.id}/?tab=conversation"))
    in_order(chat, "Go.", f"Result of {name}", "amount", "Due.", "edited", "approved", "Paid.", "that all?", "Quite.")
    assert chat.count("Go.") == chat.count("Due.") == 1
    steps = json.dumps([reports.checkpoint_report(step) for step in Step.objects.all()])
    stored = "".join(Passage.objects.values_list("body", flat=True))
    assert "hush" not in chat + steps + stored + viewer.get(f"/runs/{run.id}/?tab=checkpoints").text
    assert "hush-never-made" in model.requests[-1].text
    assert not re.search(r"\b[0-9a-f]{12}\b|task \d\.\d", chat.replace(run.id, ""))
