"""A pydantic-ai Agent, made durable by one capability."""

from pydantic_ai import Agent, Tool

from waypost import agent
from waypost.examples.shop import list_orders, refund
from waypost.pydantic_ai import WaypostDurability

clerk = Agent(
    name="clerk",
    instructions="You work at the help desk of a shop. Refund only an order that arrived broken or was lost.",
    tools=[Tool(list_orders, name="shop_orders"), Tool(refund, name="shop_refund")],
    capabilities=[WaypostDurability()],
)


@agent
def shop_clerk(complaint: str) -> str:
    """Answer a customer's complaint with a pydantic-ai agent."""
    return clerk.run_sync(complaint).output
