"""WAYPOST_TEST_WINDOWS says how many windows to try. 0 tries every one, which takes minutes."""

import os

import pytest

from tests.agents import fragile, in_frameworks
from tests.frameworks.clerks import replies
from tests.support.model_server import calls
from waypost.testing import crashtest

pytestmark = [pytest.mark.django_db, pytest.mark.slow, pytest.mark.timeout(900)]


def respond(request):
    folder = request.messages[0].text.removeprefix("Book in ")
    if "transfer_to_seats" in request.tools:
        return calls(("transfer_to_seats", {}))
    if not any("Booked" in one for one in replies(request)):
        if "book_seat" in request.tools:
            return calls(("book_seat", {"seat": "1A"}), ("book_seat", {"seat": "2B"}))
        if "book" in request.tools:
            return calls(*(("book", {"folder": folder, "seat": seat}) for seat in ("1A", "2B")))
    return calls(("Verdict", {"fine": True})) if "Verdict" in request.tools else {"fine": True}


@pytest.mark.exhaustive
def test_the_frameworks_programs_end_the_same_after_a_crash(model_server, tmp_path):
    model_server.add_model()
    model_server.respond = respond
    sample = int(os.environ.get("WAYPOST_TEST_WINDOWS", "2")) or None

    report = crashtest(
        in_frameworks.travelling,
        {"folder": str(tmp_path)},
        reset=fragile.reset,
        read=fragile.read,
        sample=sample,
    )

    assert {row.verdict for row in report.windows} <= {"same", "needs_a_person"}
    assert sorted(fragile.read(tmp_path)) == ["1A"] * 5 + ["2B"] * 5
