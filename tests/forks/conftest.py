from types import SimpleNamespace

import pytest

from waypost import agent, step, tool


@pytest.fixture
def shop(sandbox):
    """An agent that works out an amount for each name and pays it. Changing `amounts` is a deploy."""
    shop = SimpleNamespace(amounts={"a": 1, "b": 2, "c": 3}, paid=[], undone=[], worked_out=[], needs_approval=100)

    @step
    def work_out(name: str) -> int | None:
        shop.worked_out.append(name)
        return shop.amounts.get(name)

    @tool(approval=lambda amount: amount >= shop.needs_approval, undo=lambda call, result: shop.undone.append(result))
    def pay(name: str, amount: int) -> str:
        shop.paid.append(f"{name}={amount}")
        return shop.paid[-1]

    @agent
    def payroll(names: str = "abc") -> list[str]:
        return [pay(name, amount) for name in names if (amount := work_out(name))]

    shop.work_out, shop.pay, shop.payroll = work_out, pay, payroll
    return shop
