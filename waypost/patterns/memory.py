"""Durable notes. An agent reaches only the scopes that it lists in `@agent(memory=)`."""

from typing import Literal

from waypost import Notes, step, tool

Scope = Literal["run", "agent", "submitter"]


@step(name="memory_recall")
def recall(scope: Scope, limit: int | None = None) -> dict[str, str]:
    """The notes of that scope by key, the latest written first."""
    return Notes(scope).read(limit)


@tool(name="memory_remember", atomic=True)
def remember(scope: Scope, key: str, text: str) -> None:
    """Keep a short note for later, in the place of any note with the same key.

    The scope says for whom: this run alone, every run of this agent, or every run for the same submitter.
    """
    Notes(scope).write(key, text)


@tool(name="memory_forget", atomic=True, simulate=lambda: True)
def forget(scope: Scope, key: str) -> bool:
    """Delete a note. The result says whether there was one."""
    return Notes(scope).delete(key)
