from collections.abc import Callable
from typing import Any

from benchmarks.systems import System


class LangGraph(System):
    name = "langgraph"
    packages = ("langgraph", "langgraph-checkpoint-postgres")

    def start(self) -> None:
        from benchmarks.programs.for_langgraph import invoke

        self.invoke = invoke
        self.start_worker("benchmarks.programs.for_langgraph")

    def submit(self, program: str, tag: str, **arguments: Any) -> None:
        self.invoke.delay(program, tag, arguments)

    def is_idle(self) -> bool:
        """It marks "end" after its last commit."""
        return True

    def decision(self, tag: str) -> Callable[[], object]:
        self.site.marks.take(tag, "end")
        return lambda: self.invoke.delay("decision", tag, None)
