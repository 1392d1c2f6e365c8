"""The names and values by which a run is found. They are fixed at its submission."""

import re
from collections.abc import Iterable, Mapping

from django.db.models import Exists, Q

from waypost.runs import limits
from waypost.runs.errors import Refused
from waypost.runs.masking import SHORTEST
from waypost.runs.text import require_label

NAME = re.compile(r"[\w.-]{1,100}")


def checked(given: Mapping[str, str] | None) -> dict[str, str]:
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise Refused(f'Labels map names to text, as in {{"customer": "17"}}, not {given!r:.60}.')
    if len(given) > limits.LABELS_PER_RUN:
        raise Refused(f"A run may have {limits.LABELS_PER_RUN} labels, and this one has {len(given):,}.")
    for name, value in given.items():
        if not isinstance(name, str) or not NAME.fullmatch(name):
            raise Refused(f"A label's name has up to 100 letters, digits, dots, - and _, not {name!r:.60}.")
        require_label(value, f"The label {name}")
    return dict(given)


def parsed(pairs: Iterable[str]) -> dict[str, str]:
    """From NAME=VALUE, as people type it."""
    found: dict[str, str] = {}
    for pair in pairs:
        name, equals, value = (part.strip() for part in pair.partition("="))
        if not equals:
            raise Refused(f"A label is written NAME=VALUE, as in customer=17, not {pair!r:.60}.")
        if found.setdefault(name, value) != value:
            raise Refused(f"The label {name:.60} is given twice.")
    return checked(found)


def written(labels: Mapping[str, str]) -> list[str]:
    return [f"{name}={value}" for name, value in sorted(labels.items())]


def having(labels: Mapping[str, str], column: str = "labels") -> Q:
    """That there are labels follows from the first condition, and lets PostgreSQL use the partial index."""
    if not labels:
        return Q()
    found = Q(**{f"{column}__contains": dict(labels)}) & ~Q(**{column: {}})
    # A run in which the value is masked is left out, or the filter would confirm a guess at a secret.
    if values := [value for value in labels.values() if len(value) >= SHORTEST]:
        from waypost.runs.state import secrets  # The rest is imported before Django is set up.

        found &= Q(~Exists(secrets.within(values, run=column.removesuffix("labels"))))
    return found
