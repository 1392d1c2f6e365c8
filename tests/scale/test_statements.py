"""How many statements and commits the work of agents takes. Each is a round trip, and a commit waits for the disk."""

from collections import Counter

import pytest
from django.db import connection, transaction

from tests.support.model_server import calls
from waypost import agent, generate, spawn, tool
from waypost.approvals import gate
from waypost.patterns import tool_loop
from waypost.runs.models import BudgetPolicy
from waypost.tools.effects import sending
from waypost.tools.models import Provider


@pytest.fixture
def cost_of_one(sandbox, monkeypatch):
    # On a busy machine, the rules would be read again, and an intent stamped again.
    monkeypatch.setattr(gate, "RULES_FRESH_SECONDS", 1000)
    monkeypatch.setattr(sending, "STALL_SECONDS", 1000)

    def count(work, number):
        counted, depth = Counter(), len(connection.atomic_blocks)

        def note(execute, statement, *more):
            if statement.startswith("SAVEPOINT"):
                counted["commits"] += len(connection.atomic_blocks) == depth
            elif "SAVEPOINT" not in statement:
                counted["statements"] += 1
                counted["commits"] += len(connection.atomic_blocks) == depth and " fence AS (" in statement
            return execute(statement, *more)

        with connection.execute_wrapper(note):
            run = sandbox.run(work, {"count": number})
        assert run.status == "succeeded", run.explanation
        return counted

    def measure(work):
        with transaction.atomic():
            _, few, more = (count(work, number) for number in (1, 2, 4))
        return {name: (more[name] - few[name]) / 2 for name in more}

    return measure


def test_a_metered_call(cost_of_one, model_server):
    model_server.add_model(output_price=1, service=Provider.objects.create(name="own"))
    model_server.respond = "Yes."
    BudgetPolicy.objects.create(name="daily", max_cost_per_day=100)

    @agent(policy="daily")
    def asks(count: int):
        for _ in range(count):
            generate("Are you there?")

    assert cost_of_one(asks) == {"statements": 2, "commits": 2}


def test_a_turn_of_a_tool_loop_with_one_write(cost_of_one, model_server):
    def respond(request):
        done = sum(one["role"] == "tool" for one in request.body["messages"])
        return "Done." if f"Count to {done}." in request.text else calls(("count_on", {"number": done}))

    model_server.add_model(output_price=1)
    model_server.respond = respond

    @tool
    def count_on(number: int) -> int:
        return number + 1

    @agent
    def turns(count: int):
        tool_loop(f"Count to {count}.", [count_on])

    assert cost_of_one(turns) == {"statements": 6, "commits": 5}


def test_a_child_from_its_spawn_to_its_result(cost_of_one):
    @agent
    def child(): ...

    @agent
    def parent(count: int):
        for one in reversed([spawn(child) for _ in range(count)]):
            one.result()

    # Five are those of the sandbox, which looks for the child and replays it.
    assert cost_of_one(parent) == {"statements": 15, "commits": 3}
