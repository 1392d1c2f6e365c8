"""An agent for each thing that a run can want from outside. None touches anything."""

from decimal import Decimal

from waypost import Pending, agent, ask, each, step, tool, wait_for


@step
def square_of(number: int) -> int:
    return number * number


@tool(approval=True, repeatable=True, secret=["card"])
def desk_refund(amount: Decimal, card: str = "4242") -> Decimal:
    return amount


@tool
def order_check() -> int | Pending:
    return Pending()


@agent
def squares(count: int = 1) -> int:
    """Adds up squares."""
    return sum(square_of(number) for number in range(count))


@agent
def refunds(amounts: list[Decimal]) -> list[Decimal]:
    return each(amounts, desk_refund)


@agent
def awaits_go() -> int:
    return wait_for("go", schema=int)


@agent
def asks_how_many() -> int:
    return ask("How many?", schema=int)


@agent
def awaits_check() -> int:
    return order_check()
