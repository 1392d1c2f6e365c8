"""Memory: what one run learns about its submitter, the next one knows."""

from waypost import agent
from waypost.examples.shop import list_orders
from waypost.patterns import forget, remember, tool_loop


@agent(memory=["submitter"], tools=[list_orders, remember, forget])
def shop_assistant(message: str) -> str:
    """Answer a question about orders, and keep in mind what the submitter says about themselves."""
    return tool_loop(
        message,
        [list_orders, remember, forget],
        instructions='When you learn something lasting about the user, keep a note of it in the scope "submitter".',
        max_turns=10,
    )
