import csv
import io
import json
from datetime import timedelta

import pytest

from tests.support.troubles import signed_in, text
from waypost.console.ops import audit
from waypost.runs.control import operating
from waypost.runs.database import clock
from waypost.runs.models import Event, Run
from waypost.runs.state import events


@pytest.fixture
def viewer(db):
    return signed_in("viewer")


def kinds(client, query):
    return [entry.event.kind for entry in client.get(f"/audit/?{query}").context["entries"]]


def exported(client, address):
    return b"".join(client.get(f"/audit/export.{address}").streaming_content).decode("utf-8-sig")


@pytest.mark.slow
def test_the_trail_shows_what_people_did_first_and_filters_by_person_kind_run_and_day(troubles, sandbox, viewer):
    run = troubles.resting()
    operating.pause(Run.objects.get(id=run.id), actor="early", note="Checking")
    sandbox.advance(3 * 86400)
    events.log(None, "writes.held", actor="late", note="Migration")
    yesterday = (clock.now() - timedelta(days=1)).date()

    assert kinds(viewer, "") == ["writes.held", "run.paused"]
    assert "early Paused note Checking" in text(viewer.get("/audit/"))
    assert kinds(viewer, "actor=early") == kinds(viewer, f"until={yesterday}") == ["run.paused"]
    assert kinds(viewer, "scope=settings") == kinds(viewer, f"since={yesterday}") == ["writes.held"]
    assert kinds(viewer, "kind=effect") == ["effect.status"] * 2
    assert len(kinds(viewer, f"run={run.id[:8]}")) == Event.objects.filter(run=run.id).count()


@pytest.mark.parametrize(
    "query", ["run=zzz", "since=soon", "since=2030-01-02&until=2030-01-01", "before=x", "actor=%00", "scope=x"]
)
def test_a_bad_filter_is_named_and_exports_nothing(viewer, query):
    for page in ("/audit/", "/audit/export.csv"):
        answer = viewer.get(f"{page}?{query}")
        assert answer.status_code == 400 and 'role="alert"' in answer.text


def test_pages_and_exports_hold_every_matching_event_once(viewer, monkeypatch):
    monkeypatch.setattr(audit, "PAGE", 2)
    monkeypatch.setattr(audit, "BATCH", 2)
    for number in range(7):
        events.log(None, "test.counted", actor="odd" if number % 2 else "even", number=number)
    first = viewer.get("/audit/?actor=even").context
    second = viewer.get(f"/audit/?actor=even&before={first['older']}").context
    assert [entry.event.data["number"] for entry in first["entries"] + second["entries"]] == [6, 4, 2, 0]
    assert second["older"] is None
    assert [json.loads(line)["data"]["number"] for line in exported(viewer, "jsonl?actor=odd").splitlines()] == [
        1,
        3,
        5,
    ]


@pytest.mark.parametrize("hostile", ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", " =1", "＝1"])
def test_no_exported_cell_is_a_formula(viewer, hostile):
    events.log(None, "test.exported", hostile, actor=hostile, note=hostile)
    (row,) = csv.DictReader(io.StringIO(exported(viewer, "csv")))
    assert (row["key"], row["actor"]) == (f"'{hostile}", f"'{hostile}")
    assert json.loads(row["data"]) == {"note": hostile}


def test_exports_spell_out_characters_that_would_hide_or_reorder_text(viewer):
    events.log(None, "test.exported", "a\u202eb", actor="one", note="a\u202eb\nnext")
    assert "a[U+202E]b" in exported(viewer, "csv") and "\u202e" not in exported(viewer, "csv")
    assert exported(viewer, "jsonl").isascii()
    assert json.loads(exported(viewer, "jsonl"))["data"]["note"] == "a\u202eb\nnext"
