"""A tool whose requests depend on what the receiver already has."""

import asyncio

from django.db import transaction

from waypost import agent, tool
from waypost.connectors import Http


@tool(timeout=30, idempotent_for=3600)
def charge(url: str) -> int:
    api = Http(url)

    async def pay() -> int:
        return api.post(json="payment").status

    if not api.get().json():
        with transaction.atomic():
            api.post(json="customer")
            transaction.set_rollback(True)
    return asyncio.run(pay())


@agent
def charging(url: str) -> int:
    return charge(url)
