"""How large each workload is, and what all of them share."""

import itertools
from dataclasses import dataclass

Figures = dict[str, float]

_numbers = itertools.count()


@dataclass(frozen=True)
class Sizes:
    steps: int = 300
    runs: int = 200
    calls: int = 50
    turns: int = 20
    children: int = 100
    many_turns: int = 5000
    many_children: int = 10_000
    many_sleeps: int = 2000
    replayed: int = 5000
    short: int = 1000
    stored: int = 4000
    long: int = 10_000
    waiting: int = 100_000
    crowds: tuple[int, int] = (10_000, 1_000_000)
    crowd_rounds: int = 9
    gathered: int = 1000
    backlog: int = 50_000
    tenant_backlog: int = 10_000
    files: int = 20_000
    edits: int = 15
    tokens: int = 500
    # Long enough for a worker to fall idle, or to sweep a few times.
    rest_seconds: float = 0.15
    watch_seconds: float = 3


FULL = Sizes()
TINY = Sizes(
    steps=5,
    runs=3,
    calls=2,
    turns=3,
    children=3,
    many_turns=30,
    many_children=10,
    many_sleeps=10,
    replayed=10,
    short=20,
    stored=40,
    long=40,
    waiting=200,
    crowds=(20, 200),
    crowd_rounds=1,
    gathered=5,
    backlog=10,
    tenant_backlog=10,
    files=50,
    edits=1,
    tokens=5,
    rest_seconds=0,
    watch_seconds=0.1,
)


def new_tag() -> str:
    return f"run-{next(_numbers)}"
