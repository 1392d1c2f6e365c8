"""Changes a row that admins own from `field=value` arguments, with the checks of its admin page."""

from collections.abc import Sequence
from typing import Any

from django.core.exceptions import NON_FIELD_ERRORS, ValidationError
from django.db.models import Model

from waypost.runs.errors import Refused
from waypost.runs.state import events


def parse(changes: Sequence[str], fields: Sequence[str]) -> dict[str, Any]:
    for name, equals, _ in (change.partition("=") for change in changes):
        if not equals or name not in fields:
            raise Refused(f"Expected field=value with one of these fields: {', '.join(fields)}. Got {name!r:.40}.")
    return {name: value for name, _, value in (change.partition("=") for change in changes)}


def save(row: Model, values: dict[str, Any], *, actor: str, note: str) -> None:
    for name, value in values.items():
        setattr(row, name, None if value == "" and row._meta.get_field(name).null else value)
    try:
        # Apart, since a model's own checks expect fields of the right types.
        row.clean_fields()
        row.full_clean()
    except ValidationError as error:
        problems = (
            ("" if name == NON_FIELD_ERRORS else f"{name}: ") + " ".join(said)
            for name, said in error.message_dict.items()
        )
        raise Refused(" ".join(problems)) from None
    row.save()
    # The row's admin page finds its history by that key.
    what, key = str(row._meta.verbose_name), f"{row._meta.model_name}:{row.pk}"
    events.log(None, f"{what}.changed", key, actor=actor, note=note, name=str(row), changes=values)
