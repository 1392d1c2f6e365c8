"""Names that differ only in case, which people take for one and PostgreSQL for two."""

import unicodedata
from typing import Any

from django.db.models import CharField, Model


def of(row: Model, field: str, name: str) -> list[str]:
    alike = type(row)._default_manager.filter(**{f"{field}__iexact": unicodedata.normalize("NFKC", name)})
    return list(alike.exclude(**{field: name}).exclude(pk=row.pk).values_list(field, flat=True))


def problem(row: Model, field: str, value: Any) -> str:
    """Why the row may not take this value; empty if it may, or if the field holds no name."""
    is_name = any(one.name == field and one.unique and isinstance(one, CharField) for one in row._meta.fields)
    if is_name and (others := of(row, field, value)):
        return f"The {row._meta.verbose_name} {others[0]} already exists, and case alone does not tell two names apart."
    return ""
