"""JSON as a person or a program gives it, with no digit lost."""

import json
from decimal import Decimal
from typing import Any

from waypost.runs.errors import Refused


def parse_json(text: str | bytes, what: str, *, keep_zeros: bool = False) -> Any:
    try:
        return json.loads(text, parse_float=number_as_typed if keep_zeros else _number)
    except RecursionError:
        raise Refused(f"{what} is nested too deep.") from None
    except ArithmeticError:
        raise Refused(f"{what} holds a number that is too large or too small.") from None
    except ValueError as error:
        raise Refused(f"{what} is not valid JSON ({error}). Text needs its own quotes, as in '\"paid\"'.") from None


def _number(text: str) -> float | Decimal:
    """A float, unless that would lose digits."""
    return float(text) if Decimal(repr(float(text))) == Decimal(text) else Decimal(text)


def number_as_typed(text: str) -> float | Decimal:
    """The last zero of 149.90 is a digit too."""
    return float(text) if Decimal(repr(float(text))).as_tuple() == Decimal(text).as_tuple() else Decimal(text)
