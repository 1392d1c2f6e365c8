import asyncio
from decimal import Decimal
from typing import Literal

import pytest
from pydantic import BaseModel, Field

from waypost import Artifact, Message, StepFailed, ToolRequest, agent, aio, each, generate, tool
from waypost.patterns import tool_loop
from waypost.runs.errors import UsageError
from waypost.testing import Sandbox, calling
from waypost.tools.llm import catalog
from waypost.tools.models import LanguageModel


class Total(BaseModel):
    amount: Decimal = Field(alias="Amount")


def asking(*arguments, **options):
    return agent(name="asking")(lambda: generate(*arguments, **options))


@pytest.mark.parametrize(
    ("output", "answer"),
    [(str, "Hello."), (Total, Total(Amount="1.50")), (Literal["a", "b"], "b"), (list[int], []), (int | None, None)],
)
def test_a_value_is_the_answer(sandbox, output, answer):
    sandbox.model.says(answer, answer)

    @agent
    def both() -> tuple[output, output]:
        return generate("Say it.", output=output), tool_loop("Say it.", [], output=output)

    assert sandbox.run(both).result == (answer, answer)
    assert not sandbox.model.remaining


def test_answers_are_repaired_charged_and_not_asked_for_again(sandbox, settings):
    settings.WAYPOST_MODEL = "openai:gpt-5-mini"
    picture = Artifact.create(b"png", name="a.png")
    sandbox.model.says({"Amount": "many"}, "", {"Amount": 3})

    run = sandbox.run(asking(["Add up.", picture], output=Total, instructions="Be exact."))

    first, second, third = sandbox.model.requests
    assert run.result.amount == 3
    assert (first.model, first.instructions, first.last[:19]) == ("default", "Be exact.", "Add up.\n\n[image/png")
    assert list(first.schema["properties"]) == ["Amount"]
    assert "Amount: Input should be a valid decimal" in second.last and "was empty" in third.last
    assert Decimal(run.report["spend"]["cost"]) == Decimal(run.report["spend"]["tokens"]) / 1_000_000 > 0


def test_a_models_own_price_holds_and_its_key_is_not_needed(sandbox):
    prices = {"input_price": 10**8, "output_price": 10**8}
    LanguageModel.objects.create(name="dear", provider="openai", model_id="x", api_key_env="NO_SUCH_KEY", **prices)
    sandbox.model.says("Never.")

    assert sandbox.run(asking("Hello.", model="dear")).reason == "budget_exceeded"
    assert sandbox.model.requests == []


def test_tools_are_called_under_their_rules(sandbox):
    @tool(name="shop.pay", approval=lambda amount: amount > 5, repeatable=True)
    def pay(amount: Decimal) -> str:
        return f"paid {amount}"

    made_up = Message("assistant", calls=[ToolRequest("1", "steal")])
    sandbox.model.says(made_up, [calling(pay, amount=Decimal(1)), calling("shop.pay", amount=9)], "Done.")
    run = sandbox.run(agent(name="paying")(lambda: tool_loop("Pay.", [pay])))
    run.reject(reason="Too much.")

    assert run.result == "Done."
    *_, paid, rejected = sandbox.model.requests[-1].messages
    assert "paid 1" in paid.text and "Too much." in rejected.text
    assert sandbox.model.requests[0].tools[0] == "shop_pay" and "steal" in sandbox.model.requests[1].last


def test_a_function_answers_calls_that_run_side_by_side(sandbox):
    sandbox.model.otherwise(lambda asked: asked.last.upper())

    assert sandbox.run(agent(name="all")(lambda: each("abcd", generate, concurrency=4))).result == list("ABCD")

    @agent
    async def gathering():
        return await asyncio.gather(*map(aio.generate, "xyz"))

    assert sandbox.run(gathering).result == list("XYZ")

    async def doubling(asked):
        await asyncio.sleep(0)
        return asked.last * 2

    sandbox.model.otherwise(doubling)
    assert sandbox.run(gathering).result == ["xx", "yy", "zz"]
    sandbox.model.otherwise(lambda asked: pytest.fail("no more"))
    with pytest.raises(pytest.fail.Exception, match="no more"):
        sandbox.run(gathering)


def test_a_tool_is_no_answer(sandbox):
    with pytest.raises(UsageError, match=r"calling\(pay, "):
        sandbox.model.says(tool(name="pay")(lambda: None))


def test_an_exception_is_a_failed_request(sandbox, long_backoff):
    sandbox.model.says(ConnectionError("reset"), "At last.")
    run = sandbox.run(asking("Hello."))
    assert run.reason == "retry" and "reset" in run.explanation

    sandbox.advance(100)
    assert run.result == "At last."


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ([], r"no answer for request 2, from model generate#1: 'Second\.'"),
        ([calling("refund")], "calls refund in answer to request 2, which offers no tool"),
        ([lambda asked: pytest.fail(f"saw {asked.last}")], "saw Second"),
    ],
)
def test_a_script_that_does_not_fit_fails_the_test_whatever_the_agent_catches(sandbox, script, message):
    @agent
    def careless():
        try:
            return generate("First.") + generate("Second.", fallback=lambda _: "fallen back")
        except (StepFailed, BaseException):
            return "swallowed"

    sandbox.model.says("One.", *script)
    with pytest.raises((AssertionError, pytest.fail.Exception), match=message):
        sandbox.run(careless)


@pytest.mark.parametrize(
    ("output", "answer"), [(str, "Seven."), (Total, Total(Amount=7)), (list[int], [7]), (int | Total, Total(Amount=7))]
)
def test_it_answers_a_pydantic_ai_agent(sandbox, output, answer):
    from pydantic_ai import Agent

    from waypost.pydantic_ai import WaypostDurability

    @tool(read_only=True)
    def count(shelf: str) -> int:
        return 7

    clerk = Agent(
        name="clerk", instructions="Count.", tools=[count], output_type=output, capabilities=[WaypostDurability()]
    )
    sandbox.model.says(calling(count, shelf="A"), answer)

    assert sandbox.run(agent(name="counting")(lambda: clerk.run_sync("How many?").output)).result == answer
    assert (sandbox.model.requests[1].instructions, sandbox.model.requests[1].last) == ("Count.", "7")


def test_it_stands_in_only_with_a_script_and_only_in_its_sandbox(db):
    with Sandbox() as sandbox:
        with pytest.raises(AssertionError, match=r"There is no model named.*sandbox\.model\.says"):
            _ = sandbox.run(asking("Hello.")).result
        with pytest.raises(UsageError, match="has no script"):
            _ = sandbox.model.requests
        sandbox.model.says()
        assert catalog.named("any").spec == "scripted:any"
    assert catalog.stand_in is None
