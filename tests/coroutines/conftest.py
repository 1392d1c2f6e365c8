import asyncio
import threading

import pytest

from tests.support.receiver import post
from waypost import agent, tool


class Gate:
    """Holds async code on any loop until the test, or other code, opens it."""

    def __init__(self):
        self._event = threading.Event()
        self.open, self.wait = self._event.set, lambda: self._event.wait(30)

    async def passed(self):
        async with asyncio.timeout(30):
            while not self._event.is_set():
                await asyncio.sleep(0.002)


@pytest.fixture
def gate():
    return Gate


@pytest.fixture
def play(sandbox):
    return lambda function, **options: sandbox.run(agent(name="work")(function), **options)


@pytest.fixture
def paying(receiver):
    def declare(name="pay", **options):
        async def pay(what: str) -> str:
            return await asyncio.to_thread(post, receiver.url, what)

        return tool(name=name, **options)(pay)

    return declare
