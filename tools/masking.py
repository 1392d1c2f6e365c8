"""Keeps a call's secret arguments out of text that quotes them. Importable before Django is set up."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from waypost.runs import codec
from waypost.runs.errors import reword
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


@contextmanager
def masking_errors(arguments: Mapping[str, Any], secret: Collection[str]) -> Iterator[None]:
    """Around user code that gets the arguments: a receiver's refusal often repeats what it was sent."""
    try:
        yield
    except Exception as error:
        if secret and (text := masked_in(str(error), arguments, secret)) != str(error):
            reword(error, text)
        raise


def _leaves(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item)
    elif value is not None and not isinstance(value, bool):
        yield str(value)
