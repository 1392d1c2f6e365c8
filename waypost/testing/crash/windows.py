"""The moments at which a run is hurt."""

import random
from collections import defaultdict
from dataclasses import dataclass
from enum import StrEnum
from itertools import zip_longest

from waypost.runs.engine.faults import Point


class Fault(StrEnum):
    BEFORE_CALL = "kill_before_call"
    DURING_CALL = "kill_during_call"
    AFTER_EFFECT = "kill_after_effect"
    AFTER_CHECKPOINT = "kill_after_checkpoint"
    WHILE_WAITING = "kill_while_waiting"
    TIMEOUT = "timeout_after_write"
    CORRUPTION = "corrupt_checkpoint"
    REPLAY = "replay_a_year_later"


POINTS = {
    Fault.BEFORE_CALL: Point.BEFORE_CALL,
    Fault.DURING_CALL: Point.IN_CALL,
    Fault.AFTER_EFFECT: Point.AFTER_CALL,
    Fault.TIMEOUT: Point.AFTER_CALL,
    Fault.AFTER_CHECKPOINT: Point.AFTER_CHECKPOINT,
    Fault.CORRUPTION: Point.AFTER_CHECKPOINT,
}
# After these, a function runs a second time or an outcome must be settled.
TELLING = (Fault.AFTER_EFFECT, Fault.TIMEOUT)


@dataclass(frozen=True)
class Window:
    fault: Fault
    call: str = ""


@dataclass(frozen=True)
class SeenCall:
    """A call of the reference run."""

    name: str
    function: str
    points: frozenset[str]
    writes: bool
    waited: bool


def every(calls: list[SeenCall]) -> list[Window]:
    finished = [call for call in calls if Point.AFTER_CHECKPOINT in call.points]
    # Every checkpoint is checked by the same code, so one is enough: that of a write, if there is any.
    corrupted = next((call for call in finished if call.writes), next(iter(finished), None))
    windows = []
    for call in calls:
        faults = {fault for fault, point in POINTS.items() if point in call.points}
        faults -= {Fault.TIMEOUT} if not call.writes else set()
        faults -= {Fault.CORRUPTION} if call is not corrupted else set()
        faults |= {Fault.WHILE_WAITING} if call.waited else set()
        windows += [Window(fault, call.name) for fault in Fault if fault in faults]
    return windows


def sample(windows: list[Window], calls: list[SeenCall], size: int, seed: int) -> list[Window]:
    """Each fault in each function comes up once before any comes up twice, so a rare write is not drowned out."""
    by_name, chance = {call.name: call for call in calls}, random.Random(seed)
    groups = defaultdict(list)
    # Sorted first, since branches that run side by side reach their calls in any order.
    for window in chance.sample(sorted(windows, key=lambda one: (one.call, one.fault)), len(windows)):
        groups[window.fault, by_name[window.call].function].append(window)

    def rank(group: list[Window]) -> tuple[bool, ...]:
        first = group[0]
        return first.fault not in TELLING, first.fault != Fault.CORRUPTION, not by_name[first.call].writes

    ranked = sorted(groups.values(), key=rank)
    chosen = set([window for layer in zip_longest(*ranked) for window in layer if window][:size])
    return [window for window in windows if window in chosen]
