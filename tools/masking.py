"""Keeps a call's secret arguments out of text that quotes them. Importable before Django is set up."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from typing import Any

from waypost.runs import codec
from waypost.runs.errors import message_of, reword
from waypost.tools.secrets import Redactor

# Masking a shorter value wherever it stands in a sentence would give it away by the holes.
SHORTEST_SECRET = 3


def masked_in(value: Any, arguments: Mapping[str, Any], secret: Collection[str]) -> Any:
    """In all the text and numbers of a plain JSON value."""
    if isinstance(value, dict):
        return {name: masked_in(item, arguments, secret) for name, item in value.items()}
    if isinstance(value, list):
        return [masked_in(item, arguments, secret) for item in value]
    if not secret or type(value) not in (str, int, float):
        return value
    redactor = Redactor()
    for name in secret:
        with suppress(codec.Unstorable):
            for leaf in _leaves(codec.plain(codec.to_tree(arguments.get(name)))):
                redactor.hide(leaf)
    text = redactor.text(str(value), SHORTEST_SECRET)
    return value if text == str(value) else text


@dataclass(slots=True)
class MaskingErrors(AbstractContextManager[None]):
    """Around user code that gets the arguments: a receiver's refusal often repeats what it was sent.

    A class, since `contextmanager` assigns to the exception that passes, and a frozen one refuses that.
    """

    arguments: Mapping[str, Any]
    secret: Collection[str]

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self.secret and isinstance(error, Exception):
            message = message_of(error)
            if (text := masked_in(message, self.arguments, self.secret)) != message:
                reword(error, text)


def _leaves(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item)
    elif value is not None and not isinstance(value, bool):
        yield str(value)
