import pytest

from tests.support.receiver import post
from waypost import agent, tool


@pytest.fixture
def pay_with(sandbox, receiver):
    """Runs an agent that makes one payment through a tool with these options."""

    def start(**options):
        @tool(**{"timeout": 100, "fallback": lambda url: "fell back"} | options)
        def pay(url: str) -> str:
            return post(url, "rent")

        @agent
        def work():
            try:
                return pay(receiver.url)
            except Exception as error:
                return type(error).__name__

        return sandbox.run(work)

    return start
