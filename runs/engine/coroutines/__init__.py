"""Durable asyncio, on the one engine.

An agent's tasks run on an event loop of their own, and each durable call runs as plain code on a thread beside it.
Whenever the loop is idle, one finished call is handed to its task, in the order of their commits. Replay does the same
with the recorded ones, so every race ends as it first did.
"""

from waypost.runs.engine.coroutines.entry import call, install, one_scope, run

__all__ = ["call", "install", "one_scope", "run"]
