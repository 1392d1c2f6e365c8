"""Agents that are alike but for their names, and so have a daily cap each."""

from benchmarks.programs.for_waypost import asks
from benchmarks.sizes import FULL
from waypost import agent

for number in range(FULL.runs):

    @agent(name=f"asker_{number}", policy="daily")
    def asker(tag: str, count: int, model: str) -> None:
        asks(tag, count, model)
