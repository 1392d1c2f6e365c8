"""Named points in a call's life where a crash test can step in. With no hook installed they do nothing."""

from collections.abc import Callable
from enum import StrEnum

from waypost.runs.context import unchecked


class Point(StrEnum):
    BEFORE_CALL = "before_call"  # nothing of this attempt is recorded
    AFTER_INTENT = "after_intent"  # a writing tool's intent is recorded, and the last lease check is still to come
    IN_CALL = "in_call"  # the timeout runs, but the function has not started
    AFTER_CALL = "after_call"  # the function has returned, and its result is not recorded
    AFTER_CHECKPOINT = "after_checkpoint"
    BEFORE_PARKING = "before_parking"  # the key is empty


# Called with the point, the run's id and the call's key. At IN_CALL and AFTER_CALL an exception counts as the call's.
hooks: list[Callable[[Point, str, str], None]] = []


def reach(point: Point, run_id: object, key: str) -> None:
    for hook in hooks:
        with unchecked():
            hook(point, str(run_id), key)
