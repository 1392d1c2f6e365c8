from dataclasses import dataclass
from typing import Any

import pytest
from pydantic import BaseModel

from waypost import Fixed
from waypost.approvals import fields
from waypost.runs import codec


@dataclass
class Line:
    account: Fixed[str]
    cents: int
    then: "Line | None" = None


class Bank(BaseModel):
    name: str


class Transfer(BaseModel):
    source: Fixed[Bank]
    target: Bank


A, B, MORE = {"account": "a", "cents": 1}, {"account": "b", "cents": 1}, {"account": "a", "cents": 2}
X, Y = {"name": "x"}, {"name": "y"}


@pytest.mark.parametrize(
    ("annotation", "old", "new", "changed"),
    [
        (Line, A, MORE, []),
        (Line, A | {"then": A}, A | {"then": B}, ["then.account"]),
        (Line | None, A, None, ["account"]),
        (list[Line], [A], [MORE, B], ["1.account"]),
        (dict[str, Line], {"k": A}, {"k": B}, ["k.account"]),
        (tuple[int, Fixed[int] | None], [1, None], [2, 3], ["1"]),
        (Transfer, {"source": X, "target": X}, {"source": Y, "target": Y}, ["source"]),
    ],
)
def test_a_change_to_a_fixed_value_is_found_at_any_depth(annotation, old, new, changed):
    assert fields.fixed_changes(codec.json_schema(annotation), old, new) == changed


class Loose(BaseModel, extra="allow"):
    name: str


@pytest.mark.parametrize(
    ("annotation", "old", "new", "named"),
    [
        (list[Line | None], None, [A | {"then": A | {"cent": 2}}], "0.then.cent"),
        (dict[str, Bank], None, {"k": X | {"nme": "y"}}, "k.nme"),
        (Bank | Line, None, A, ""),
        (Bank | dict[str, str], None, {"other": "x"}, ""),
        (Loose, None, X | {"other": 1}, ""),
        (Any, None, {"other": 1}, ""),
        (Bank, X | {"of_a_subclass": 1}, Y | {"of_a_subclass": 2}, ""),
    ],
)
def test_a_field_that_would_be_dropped_is_named(annotation, old, new, named):
    assert fields.unknown(codec.json_schema(annotation), new, old).partition(":")[0] == named
