"""Servers write their patterns for JavaScript or Rust, and not for Python's `re`."""

import pytest
from django.http import QueryDict

from waypost import Refused, agent
from waypost.connectors import McpServer
from waypost.console.review.schema_form import SchemaForm
from waypost.runs.codec import schemas
from waypost.tools.connectors.mcp import catalog

LETTERS = r"^\p{L}+$"
NAME = {"type": "string", "pattern": LETTERS}
PERSON = {"type": "object", "properties": {"name": NAME}}
COUNTS = {"patternProperties": {LETTERS: {"type": "integer"}}}
TREE = {"$schema": "http://json-schema.org/draft-07/schema#", "properties": {"name": NAME, "child": {"$ref": "#"}}}


@pytest.mark.parametrize(
    "schema, good, bad, words",
    [
        (NAME, "Zoë", "Z0", "does not match"),
        ({"pattern": r"^(?<year>\d{4})$"}, "2026", "26", "does not match"),
        ({"propertyNames": NAME}, {"ü": 1}, {"1": 1}, "does not match"),
        (COUNTS, {"ü": 1, "1": "x"}, {"ü": "x"}, "ü: 'x' is not of type"),
        (COUNTS | {"additionalProperties": False}, {"ü": 1}, {"ü": 1, "(": 1}, repr(LETTERS)),
        ({"allOf": [COUNTS], "unevaluatedProperties": False}, {"ü": 1}, {"": 1}, "unexpected"),
        (TREE, {"child": {"name": "Zoë"}}, {"child": {"name": "Z0"}}, "child.name"),
        ({"properties": {"patternProperties": NAME, "const": COUNTS}}, {}, {"const": {"ü": "x"}}, "const.ü"),
        ({"pattern": r"^\u{1F600}$", "maxLength": 1}, "😀", "ab", "too long"),
    ],
)
def test_a_pattern_is_understood_wherever_it_stands(schema, good, bad, words):
    assert schemas.problem(schema, good) == "" and words in schemas.problem(schema, bad)


def test_a_call_and_a_reviewers_edit_are_checked_against_it(sandbox, tmp_path):
    catalog.write(tmp_path / "tools.json", {"greet": catalog.Entry("greet", "", PERSON, None, {})})
    greet = McpServer("people", command=["unused"], catalog=tmp_path / "tools.json").tool("greet")
    with pytest.raises(TypeError, match="name: 'Z0' does not match"):
        greet(name="Z0")

    @agent
    def greeting():
        greet(name="Zoë")

    run = sandbox.run(greeting)
    with pytest.raises(Refused, match="name: 'Z0' does not match"):
        run.approve(edit={"name": "Z0"})
    forms = [SchemaForm(PERSON, QueryDict(f"field-0={name}"), {"name": "Zoë"}) for name in ("Åsa", "Z0")]
    assert [form.is_valid() for form in forms] == [True, False]
