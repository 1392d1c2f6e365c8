"""The rules of `each` and `loop` that need no journal, so that both also work in a unit test."""

import inspect
import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from waypost.runs import awaiting, codec, limits
from waypost.runs.declarations import options
from waypost.runs.engine.interrupts import Suspend
from waypost.runs.errors import Fail, Recordable, Skip, StepFailed, UsageError
from waypost.runs.masking import escaped_for_key
from waypost.runs.values import Done

LABEL_CHARACTERS = 80

Key = Callable[[Any], Any] | None


@dataclass
class Branch:
    label: str
    work: Callable[[], Any]
    result: Any = None
    error: BaseException | None = None
    waiting: bool = False

    def attempt(self, work: Callable[[], Any]) -> None:
        try:
            self.result = work()
        except Suspend:
            self.waiting = True
        except Skip as skip:
            self.result = skip
        except Exception as error:
            self.error = error


def plan(items: Iterable[Any], function: Callable[[Any], Any], key: Key, concurrency: int, errors: str) -> list[Branch]:
    if errors not in ("raise", "return"):
        raise UsageError(f'errors= of each must be "raise" or "return", not {errors!r}.')
    if type(concurrency) is not int or not 1 <= concurrency <= limits.BRANCH_CONCURRENCY:
        raise UsageError(f"concurrency= of each must be from 1 to {limits.BRANCH_CONCURRENCY}, not {concurrency!r}.")
    if inspect.isgeneratorfunction(function):
        raise UsageError("each takes a plain function, not a generator.")
    listed = list(items)
    places: Iterable[int] = range(len(listed))
    if isinstance(items, set | frozenset) and key is None:
        # A set's order differs from one process to the next, so its branches are numbered in one that does not.
        rank = {item: place for place, item in enumerate(sorted(listed, key=codec.fingerprint))}
        places = map(rank.__getitem__, listed)
    labels = [str(place) if key is None else label(key(item)) for place, item in zip(places, listed, strict=True)]
    if repeated := [one for one, count in Counter(labels).items() if count > 1]:
        raise UsageError(f"each was given duplicate keys: {', '.join(repeated[:5])}. Every item needs its own.")
    return [Branch(one, partial(function, item)) for one, item in zip(labels, listed, strict=True)]


def finished(result: Any, finish: options.Finish = awaiting.finish) -> Any:
    """What the function of an `each` or a `loop` has returned. A plain one may return a generator."""
    is_lazy = inspect.isawaitable(result) or inspect.isasyncgen(result)
    return options.finished(result, "The function of each or loop", finish) if is_lazy else result


def results(branches: list[Branch], errors: str) -> list[Any]:
    for branch in branches:
        error = branch.error
        if error is not None and (errors == "raise" or isinstance(error, Fail) or not isinstance(error, Recordable)):
            raise error
    return [branch.result if branch.error is None else branch.error for branch in branches]


def label(key: Any) -> str:
    """A user's key as a part of a call's key: readable, bounded, and free of the characters that structure it."""
    try:
        readable = key if isinstance(key, str) else codec.plain(codec.to_tree(key))
    except codec.Unstorable as error:
        raise UsageError(f"A key cannot be stored: {error}.") from None
    if isinstance(readable, Mapping):
        return f"!{codec.fingerprint(key)}"
    if isinstance(readable, list):
        readable = ", ".join(codec.dump(part).decode("utf-8", "surrogatepass") for part in readable)
    text = escaped_for_key(str(readable))
    return text if len(text) <= LABEL_CHARACTERS else f"{text[:48]}!{codec.fingerprint(text)}"


def out_of_turns(max_turns: int | None, key: str) -> StepFailed:
    return StepFailed(f"The loop was not done after max_turns={max_turns}.", step=key, error_type="MaxTurns")


def each_without_a_run(
    items: Iterable[Any], function: Callable[[Any], Any], key: Key, concurrency: int, errors: str
) -> list[Any]:
    branches = plan(items, function, key, concurrency, errors)
    for branch in branches:
        branch.attempt(lambda: finished(branch.work()))  # noqa: B023 (It is called at once.)
    return results(branches, errors)


def loop_without_a_run(function: Callable[[Any], Any], state: Any, max_turns: int | None) -> Any:
    for _ in itertools.islice(itertools.count(), max_turns):
        state = finished(function(state))
        if isinstance(state, Done):
            return state.value
    raise out_of_turns(max_turns, "loop")
