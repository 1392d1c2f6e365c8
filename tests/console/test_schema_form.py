from dataclasses import dataclass, field
from decimal import Decimal
from enum import Enum
from typing import Annotated, Any

import pytest
from django.http import QueryDict
from django.utils.http import urlencode
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import Field

from tests.console.desk import filled
from waypost import Fixed
from waypost.console.review.schema_form import SchemaForm
from waypost.display.values import layout
from waypost.runs import codec


class Colour(Enum):
    RED = "red"
    BLUE = "blue"


@dataclass
class Node:
    name: str
    children: list["Node"] = field(default_factory=list)
    parent: "Node | None" = None


def sent(data):
    """Browsers send every line break as CRLF."""
    return QueryDict(urlencode({name: text.replace("\n", "\r\n") for name, text in data.items()}))


@pytest.mark.parametrize(
    ("annotation", "typed", "expected"),
    [
        (str, " 007 ", " 007 "),
        (Any, "yes", "yes"),
        (int, "-12", -12),
        (float, "1.5", 1.5),
        (Decimal, "10.10", "10.10"),
        (bool, "false", False),
        (Colour, '"blue"', "blue"),
        (int | None, "", None),
        (int | str, '"7"', "7"),
        (list[str], "a\n\nb", ["a", "b"]),
        (list[int], "[1, 2]", [1, 2]),
        (list[Colour], '"blue"', ["blue"]),
        (list[Decimal], "[12345678901234567.89]", [Decimal("12345678901234567.89")]),
        (dict[str, int], '{"a": 1}', {"a": 1}),
    ],
)
def test_an_answer_comes_back_in_the_type_that_was_asked_for(annotation, typed, expected):
    form = SchemaForm(codec.json_schema(annotation), sent({"field-0": typed}))
    assert form.is_valid(), form.errors
    assert repr(form.result()) == repr(expected)


@pytest.mark.parametrize(
    ("annotation", "typed", "told"),
    [
        (str, " ", "needs a value"),
        (float, "1e999", "too large"),
        (Annotated[int, Field(le=5)], "6", "maximum of 5"),
        (list[int], "[1,", "not JSON"),
        (list[int], '["a"]', "not of type 'integer'"),
        (list[int], "[" * 100_000, "nested too deeply"),
    ],
    ids=range(6),
)
def test_an_answer_that_does_not_fit_is_told_why(annotation, typed, told):
    assert told in SchemaForm(codec.json_schema(annotation), sent({"field-0": typed})).errors["field-0"][0]


def test_a_schema_that_refers_to_itself_gives_a_finite_form():
    schema = codec.json_schema(Node)
    form = SchemaForm(schema, sent(filled(SchemaForm(schema, None), name="root")))
    assert form.is_valid(), form.errors
    assert form.result() == {"name": "root", "parent": None}


def test_ticks_that_are_all_taken_away_mean_none_and_untouched_ones_change_nothing():
    @dataclass
    class Paint:
        colours: list[Colour] = (Colour.RED,)

    schema, value = codec.json_schema(Paint), {"colours": ["blue", "red"]}
    for form, result in [
        (SchemaForm(schema, QueryDict()), {"colours": []}),
        (SchemaForm(schema, QueryDict(), value), {"colours": []}),
        (SchemaForm(schema, QueryDict('field-0="blue"&field-0="red"'), value), {}),
    ]:
        assert (form.is_valid(), form.result()) == (True, result)


def test_an_object_with_very_many_fields_is_edited_as_json():
    form = SchemaForm({}, None, {"prices": {str(n): n for n in range(2000)}})
    assert [field.label for field in form] == ["prices"]


def test_a_fixed_value_gets_no_field_and_is_named():
    @dataclass
    class Move:
        target: Fixed[Node]
        note: str

    form = SchemaForm(codec.json_schema(Move), None, {"target": {"name": "a"}, "note": "b"})
    assert ([field.label for field in form], form.left_out()) == (["note"], ["target"])


texts = st.text(st.characters(exclude_categories=()), max_size=8)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=8,
)


@settings(max_examples=150)
@given(st.dictionaries(texts, values, max_size=4))
@pytest.mark.slow
def test_any_arguments_can_be_shown_and_an_untouched_form_changes_nothing(arguments):
    layout(arguments).encode()
    form = SchemaForm({}, sent(filled(SchemaForm({}, None, arguments))), arguments)
    assert form.is_valid(), form.errors
    assert form.result() == {}
