"""What a tool loop stores, sends, and reads to resume. WAYPOST_TEST_TURNS=200 with -s gives the figures in the docs."""

import os

import pytest
from django.db import connection

from tests.support.model_server import calls
from waypost import agent, tool
from waypost.patterns import tool_loop

TABLES = (
    "waypost_step",
    "waypost_checkpoint",
    "waypost_event",
    "waypost_charge",
    "waypost_blob",
    "waypost_blobuse",
    "waypost_effect",
)


@pytest.mark.django_db(transaction=True)
@pytest.mark.slow
@pytest.mark.exhaustive
def test_ten_times_the_turns_take_ten_times_the_storage_and_no_more_to_resume(sandbox, model, monkeypatch):
    turns = int(os.environ.get("WAYPOST_TEST_TURNS", 0))
    if not turns:
        # So that a short run fills all that is bounded.
        monkeypatch.setattr("waypost.patterns.compaction.ACTIONS_LISTED", 2)
    turns, window = (turns, 20) if turns else (12, 4)
    short, long = (measure(sandbox, model, count, window) for count in (turns, 10 * turns))
    print(short, long, sep="\n")

    assert 9 < long["stored_bytes"] / short["stored_bytes"] < 13
    for flat in ("context_characters", "checkpoint_bytes", "rows_to_resume"):
        assert long[flat] <= short[flat] * 1.25, (flat, short, long)
    assert long["copies_of_a_message"] == long["copies_of_a_result"] == 1


def measure(sandbox, model, turns, window):
    """Each turn makes one call: every second one writes, and the last waits for approval."""

    @tool(read_only=True)
    def look(number: int) -> str:
        return f"result-{number}-of-{turns} " + "r" * 300

    @tool(approval=lambda number: number == turns)
    def act(number: int) -> str:
        return f"receipt {number}"

    @agent
    def long_haul():
        return tool_loop("Work through the list.", [look, act], max_turns=turns + 1, window=window)

    made = 0

    def respond(request):
        nonlocal made
        if not request.tools:
            return "s" * 400
        made += 1
        said = f"message-{made}-of-{turns} " + "m" * 100
        return "Done." if made > turns else calls(("look" if made % 2 else "act", {"number": made}), text=said)

    model.respond, stored_before = respond, _stored()
    model.requests.clear()
    run = sandbox.run(long_haul)
    rows, asked = [], len(model.requests)

    def count_rows(execute, sql, params, many, context):
        result = execute(sql, params, many, context)
        if len(model.requests) == asked and context["cursor"].description:
            rows.append(context["cursor"].rowcount)
        return result

    with connection.execute_wrapper(count_rows):
        run.approve()
    assert run.result == "Done."
    own = "FROM waypost_step LEFT JOIN waypost_checkpoint ON step_id = id WHERE run_id = %s"
    copies = f"SELECT count(*) {own} AND position(%s::bytea IN inputs || output) > 0"
    return {
        "stored_bytes": _stored() - stored_before,
        "context_characters": max(len(request.text) for request in model.requests),
        "checkpoint_bytes": _one(f"SELECT max(length(output)) {own}", run.id),
        "rows_to_resume": sum(rows),
        "copies_of_a_message": _one(copies, run.id, f"message-5-of-{turns}".encode()),
        "copies_of_a_result": _one(copies, run.id, f"result-5-of-{turns}".encode()),
    }


def _stored():
    return sum(_one(f"SELECT coalesce(sum(pg_column_size(one.*)), 0) FROM {table} one") for table in TABLES)


def _one(sql, *values):
    with connection.cursor() as cursor:
        cursor.execute(sql, values)
        return cursor.fetchone()[0]
