from collections.abc import Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any


@dataclass(frozen=True)
class Description:
    """What a tool tells a reviewer about a call, beside its exact arguments."""

    summary: str
    amount: Decimal | int | float | None = None
    currency: str = ""
    # Groups of labelled values by title, shown side by side.
    evidence: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
