"""What a release has made public stays: surface.json may only grow. WAYPOST_TEST_PIN=1 adds what is new to it."""

import json
import os
from pathlib import Path

import pytest

import waypost
from tests.release import printing, surface
from waypost.management.commands import cancel

PINNED = Path(__file__).with_name("surface.json")


def test_nothing_public_is_gone_or_changed(sandbox, monkeypatch, tmp_path):
    current = surface.everything() | printing.json_fields(sandbox, monkeypatch, tmp_path)
    printers = {name for name, command in surface.own_commands().items() if command.prints_data}
    assert {subject.split()[1] for subject in current if subject.startswith("json ")} == printers

    assert list(surface.breaches(json.loads(PINNED.read_text()), current)) == []
    if os.environ.get("WAYPOST_TEST_PIN"):
        lines = (f"{json.dumps(subject)}: {json.dumps(facts)}" for subject, facts in sorted(current.items()))
        PINNED.write_text("{\n" + ",\n".join(lines) + "\n}\n")


@pytest.mark.parametrize(
    ("changed", "breach"),
    [
        (lambda run, name, key=None, more=1, *, still_more=2: ..., None),
        (lambda run, name="go", key=None: ..., None),
        (lambda run, name: ..., "no longer takes key="),
        (lambda run, topic, key=None: ..., "no longer takes name="),
        (lambda name, run, key=None: ..., "no longer takes run in place 0"),
        (lambda run, name, *, key=None: ..., "no longer takes key in place 2"),
        (lambda run, name, key="": ..., "no longer defaults key to None"),
        (lambda run, name, key=None, *, sender: ..., "now requires sender"),
    ],
)
def test_a_signature_may_only_come_to_accept_more(changed, breach):
    before, after = ({"it": list(surface.signature(one))} for one in (lambda run, name, key=None: ..., changed))
    found = list(surface.breaches(before, after))
    assert f"it {breach}" in found if breach else found == []


def test_a_name_a_flag_or_a_field_that_is_taken_away_is_noticed(monkeypatch):
    def look(report):
        found = (*surface.python_names(), *surface.commands(), ("json", printing.fields(report)))
        return {subject: list(facts) for subject, facts in found}

    before = look({"done": 1, "steps": [{"key": "a"}]})
    monkeypatch.setattr(waypost, "__all__", [name for name in waypost.__all__ if name != "sleep"])
    monkeypatch.delattr(cancel.Command, "add_arguments")
    assert list(surface.breaches(before, look({"done": "1", "steps": [{"name": "a"}], "new": 1}))) == [
        "waypost.sleep is gone",
        "command cancel no longer takes --undo",
        "json no longer gives done as a number",
        "json no longer gives steps[].key",
        "json no longer gives steps[].key as text",
    ]
