"""Finds policy rows by name. The default ones are made whenever they are missing."""

from typing import Any, TypeVar

from waypost.runs.database import prepared
from waypost.runs.errors import Refused
from waypost.runs.models.policies import DEFAULT, BudgetPolicy, RetryPolicy
from waypost.runs.text import clean

P = TypeVar("P", RetryPolicy, BudgetPolicy)


def named(model: type[P], name: str | None) -> P:
    for policy in prepared.select(model, "name = %s", [clean(name or DEFAULT)]):
        return policy
    rows: Any = model._meta.default_manager
    if not name or name == DEFAULT:
        return rows.get_or_create(name=DEFAULT)[0]
    known = ", ".join(sorted({DEFAULT, *rows.values_list("name", flat=True)}))
    raise Refused(f"There is no {model._meta.verbose_name} named {name!r} (there is: {known}). An admin can add it.")


def retry_or_built_in(name: str | None) -> RetryPolicy:
    """For recovery, which must go on though the policy has been deleted."""
    try:
        return named(RetryPolicy, name)
    except Refused:
        return RetryPolicy()
