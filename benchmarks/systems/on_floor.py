"""The floor: one prepared and committed INSERT per step, with no runtime around it."""

from typing import Any

from benchmarks.marks import mark, work
from benchmarks.systems import System


class Floor(System):
    name = "floor"
    packages = ("psycopg",)

    def start(self) -> None:
        self._observer.execute("CREATE TABLE step (run text, number int, result text, PRIMARY KEY (run, number))")

    def submit(self, program: str, tag: str, **arguments: Any) -> None:
        mark(tag, "start")
        for number in range(arguments["count"]):
            result = work(tag, number, arguments.get("size", 0))
            self._observer.execute("INSERT INTO step VALUES (%s, %s, %s)", [tag, number, result], prepare=True)
        mark(tag, "end")

    def is_idle(self) -> bool:
        return True
