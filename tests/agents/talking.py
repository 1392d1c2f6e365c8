"""Agents with live output, for real workers."""

import asyncio
import threading

from django.db import transaction

from waypost import agent, each, emit, generate, step, tool


@step
def chatter() -> None:
    async def inner():
        emit("own loop")

    with transaction.atomic():
        emit("transaction")
    (thread := threading.Thread(target=emit, args=["thread"])).start()
    thread.join()
    asyncio.run(inner())


@tool(atomic=True)
def book_talk() -> None:
    emit("atomic")


@agent
def talking() -> list[str]:
    chatter(), book_talk(), emit("agent")
    return each("ab", lambda one: generate(one, stream=True), key=str, concurrency=2)
