"""A supervisor with two specialists. Only the cashier is offered the tool that pays."""

from waypost import Artifact, agent
from waypost.examples.shop import export_orders, list_orders, refund
from waypost.patterns import Report, specialist, supervise


@agent(tools=[list_orders, export_orders])
def shop_analyst(brief: str) -> Report:
    """Finds out about orders, and can export them as a file."""
    return specialist(brief, [list_orders, export_orders])


@agent(tools=[refund])
def shop_cashier(brief: str, artifacts: tuple[Artifact, ...] = ()) -> Report:
    """Makes refunds. Tell it the order and the amount of each."""
    return specialist(brief, [refund], artifacts=artifacts)


@agent
def shop_manager(task: str) -> str:
    """Get a task about the shop done by its analyst and its cashier."""
    return supervise(task, [shop_analyst, shop_cashier], max_turns=10)
