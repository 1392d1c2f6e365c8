"""Compares an outcome with the reference by its fields, leaving out what differs between any two runs."""

import json
import re
import time
from collections import Counter
from collections.abc import Collection, Iterator
from copy import copy
from fnmatch import fnmatchcase
from typing import Any

from waypost.display.text import compact
from waypost.runs import codec
from waypost.runs.codec.readable import MISSING, Place, dotted, mismatches
from waypost.runs.errors import Refused
from waypost.runs.masking import Mask
from waypost.testing.crash.outcome import Outcome

TIME = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d([.,]\d+)?)?(Z|[+-]\d\d:?\d\d)?")
TOKEN = re.compile(r"\w+(?:-\w+)*")


class Comparison:
    def __init__(self, reference: Outcome, control: Outcome, ignore: Collection[str], began: float) -> None:
        """`control` is a second undisturbed run. What differs in it says nothing about crashes."""
        self.reference = reference
        self.ignore = ignore
        self.began = began
        self.varying: set[Place] = set()
        self.references_vary = control.references != reference.references
        self._expected = self._tidy(reference.fields, {})
        found = self._tidy(control.fields, self._renaming(control))
        for path, expected, actual in list(mismatches(self._expected, found)):
            if path[0] == "world" or (path[0] != "result" and len(path) < 3):
                raise Refused(
                    f"Two runs with no fault already differ ({next(_describe(path, expected, actual))}). "
                    "Put the outside world back before each run with a reset hook, or ignore that field."
                )
            self.varying.add(path)

    @property
    def not_compared(self) -> list[str]:
        return sorted(map(dotted, self.varying))

    def differences(self, outcome: Outcome) -> list[str]:
        return list(_differences(self._expected, self._comparable(outcome), self.varying))

    def duplicates(self, outcome: Outcome) -> list[str]:
        """For a run that stopped short, where much is missing but nothing may be there twice."""
        lines: list[str] = []
        for path, expected, actual in mismatches(self._expected, self._comparable(outcome)):
            if path[0] != "world":
                continue
            if isinstance(expected, list) and isinstance(actual, list):
                extra = [item for item in actual if actual.count(item) > max(expected.count(item), 1)]
                lines += _describe(path, [item for item in expected if item in extra], extra)
            elif isinstance(expected, int) and isinstance(actual, int) and actual > expected:
                lines += _describe(path, expected, actual)
        return lines

    def lasting(self, mask: Mask) -> dict[str, Any]:
        """The reference with names in the place of its ids, so that it can be compared on another day."""
        ids = self.reference.ids | {
            f"reference of {name}": one for name, one in self.reference.references.items() if self.references_vary
        }
        names = _with_hex({id: f"<{name}>" for name, id in ids.items()})
        outcome = mask.data(self._tidy(self.reference.fields, names))
        return {
            "outcome": outcome,
            "not_compared": sorted(map(list, self.varying), key=str),
            "ignore": list(self.ignore),
        }

    def changes_since(self, saved: dict[str, Any], mask: Mask) -> list[str]:
        """What either test has left out is not compared."""
        both = copy(self)
        both.ignore = [*self.ignore, *saved["ignore"]]
        was, now = both._tidy(saved["outcome"], {}), both.lasting(mask)["outcome"]
        left_out = self.varying | set(map(tuple, saved["not_compared"]))
        if ("world" in was) != ("world" in now):
            left_out.add(("world",))
        return list(_differences(was, now, left_out))

    def between_results(self, first: Any, second: Any) -> list[str]:
        return list(codec.differences(self._tidy(first, {}), self._tidy(second, {})))

    def _comparable(self, outcome: Outcome) -> Any:
        return self._tidy(outcome.fields, self._renaming(outcome))

    def _renaming(self, outcome: Outcome) -> dict[str, str]:
        """From this run's ids to those that the same things had in the reference."""
        reference = self.reference
        pairs = [(outcome.ids, reference.ids)]
        # A receiver that numbers what it gets hands out the same ids in another order when one branch is delayed.
        if self.references_vary or sorted(outcome.references.values()) == sorted(reference.references.values()):
            pairs.append((outcome.references, reference.references))
        renaming: dict[str, str] = {}
        for ours, theirs in pairs:
            renaming |= {ours[name]: theirs[name] for name in ours.keys() & theirs.keys()}
        return _with_hex(renaming)

    def _tidy(self, value: Any, renaming: dict[str, str], path: str = "") -> Any:
        if isinstance(value, dict):
            inner = {key: f"{path}.{key}".lstrip(".") for key in value}
            return {
                _renamed(key, renaming): self._tidy(item, renaming, inner[key])
                for key, item in value.items()
                if not any(key == one or inner[key] == one or fnmatchcase(inner[key], one) for one in self.ignore)
            }
        in_world = path.partition(".")[0] == "world"
        if isinstance(value, str) and in_world and "\n" in value:
            value = value.splitlines()
        if isinstance(value, list):
            items = [self._tidy(item, renaming, path) for item in value]
            return sorted(items, key=_canonical) if in_world else items
        if isinstance(value, str):
            return TIME.sub(_unless_long_ago, _renamed(value, renaming))
        if isinstance(value, int | float) and self._is_time(value):
            return "(time)"
        return value

    def _is_time(self, number: float) -> bool:
        """Seconds or milliseconds since 1970, during this test."""
        return any((self.began - 1) * unit <= number <= (time.time() + 1) * unit for unit in (1, 1000))


def _with_hex(renaming: dict[str, str]) -> dict[str, str]:
    return renaming | {old.replace("-", ""): new.replace("-", "") for old, new in renaming.items() if len(old) == 36}


def _differences(expected: Any, actual: Any, left_out: set[Place]) -> Iterator[str]:
    for path, was, now in mismatches(expected, actual):
        if not any(path[:length] in left_out for length in range(len(path) + 1)):
            yield from _describe(path, was, now)


def _renamed(text: str, renaming: dict[str, str]) -> str:
    return renaming.get(text) or TOKEN.sub(lambda token: _renamed_token(token[0], renaming), text)


def _renamed_token(token: str, renaming: dict[str, str]) -> str:
    if token in renaming and len(token) > 3:
        return renaming[token]
    return re.sub("[0-9a-f]{8}-[0-9a-f-]{27}", lambda found: renaming.get(found[0], found[0]), token)


def _unless_long_ago(found: re.Match[str]) -> str:
    """Today in any time zone. An invoice's own date and time are compared like any other field."""
    days = {time.strftime("%Y-%m-%d", time.gmtime(time.time() + hours * 3600)) for hours in (-24, 0, 24)}
    return "(time)" if found[0][:10] in days else found[0]


def _canonical(value: Any) -> str:
    return json.dumps(value, sort_keys=True)


def _describe(path: Place, expected: Any, actual: Any) -> Iterator[str]:
    place = dotted(path)
    if isinstance(expected, list) and isinstance(actual, list):
        before, after = Counter(map(_canonical, expected)), Counter(map(_canonical, actual))
        for item in before | after:
            if before[item] != after[item]:
                yield f"{place} has {compact(json.loads(item), 120)} {_times(after[item])}, not {_times(before[item])}"
    elif actual is MISSING:
        yield f"{place} is missing"
    elif expected is MISSING:
        yield f"{place} is new: {compact(actual, 120)}"
    else:
        yield f"{place} is {compact(actual, 120)}, not {compact(expected, 120)}"


def _times(count: int) -> str:
    return {1: "once", 2: "twice"}.get(count, f"{count} times")
