"""A tree of two runs with a model call, a retry, an approval and log lines, for real workers."""

import logging
import os

from waypost import Retry, agent, current_run, generate, spawn, step, tool

logger = logging.getLogger(__name__)


@step
def fetch_customer(customer: str) -> str:
    logger.warning("Calling with %s", os.environ.get("SHOP_API_KEY"))
    if current_run().attempt == 1:
        raise Retry(f"{customer} is busy", after=0.1)
    return customer


@tool(approval=True, repeatable=True)
def publish_letter(text: str) -> str:
    return text


@agent
def drafter(customer: str) -> str:
    return generate(f"Write to {customer}.", max_tokens=50)


@agent
def editor(customer: str) -> str:
    return publish_letter(spawn(drafter, {"customer": fetch_customer(customer)}).result())
