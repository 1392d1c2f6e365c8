"""The values of a call's secret arguments, and errors that quote them. Importable before Django is set up."""

from collections.abc import Collection, Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from typing import Any

from waypost.runs import codec
from waypost.runs.codec import nesting
from waypost.runs.errors import message_of, reword
from waypost.runs.masking import Mask

# In what the call itself says. Masking a shorter value would give it away by the holes.
SHORTEST_IN_CALL = 3


def values_of(arguments: Mapping[str, Any], secret: Collection[str]) -> set[str]:
    """Each text and number in those arguments."""
    found: set[str] = set()
    for name in secret:
        with suppress(codec.Unstorable):
            parts = nesting.parts(codec.plain(codec.to_tree(arguments.get(name))))
            found.update(str(part) for part in parts if not isinstance(part, dict | list | bool | None))
    return found


def masked_in(value: Any, arguments: Mapping[str, Any], secret: Collection[str]) -> Any:
    return Mask(values_of(arguments, secret)).data(value, SHORTEST_IN_CALL)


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
