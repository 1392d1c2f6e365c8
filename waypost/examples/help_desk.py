"""A tool loop: the model looks into a complaint, and refunds what is due."""

from waypost import agent
from waypost.examples.shop import list_orders, refund
from waypost.patterns import tool_loop


@agent(tools=[list_orders, refund])
def help_desk(complaint: str) -> str:
    """Answer a customer's complaint, with a refund where one is due."""
    return tool_loop(
        complaint,
        [list_orders, refund],
        instructions="You work at the help desk of a shop. Look at the customer's orders, then answer briefly.",
        constraints=["Refund only an order that arrived broken or was lost.", "Never refund an order twice."],
        max_turns=10,
    )
