"""A form that is sent twice is carried out once, and the repeat shows the first one's outcome."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from copy import deepcopy
from unittest.mock import patch

from django.db import connection, transaction
from django.test import Client

from tests.console.desk import bill, bills, words
from tests.support.console import PASSWORD
from tests.support.in_process import wait_until_blocked
from tests.support.troubles import signed_in
from waypost.approvals.models import Decision, Request
from waypost.console import repeats
from waypost.console.models import Receipt
from waypost.runs.state import lifecycle

PAGE = {"csrfmiddlewaretoken": "as one page had it"}


def twin(client):
    """The same browser, before the first answer has reached it."""
    other = Client()
    other.cookies = deepcopy(client.cookies)
    return other


def test_a_repeat_waits_for_the_first_and_shows_its_outcome(transactional_db, sandbox, as_reviewer, monkeypatch):
    run = sandbox.run(bills, {"items": [bill("A"), bill("B")]})
    form, waiting = PAGE | {"id": [one["id"] for one in run.approvals], "verdict": "approve"}, threading.Event()
    monkeypatch.setattr(repeats, "sleep", lambda seconds: (waiting.set(), time.sleep(seconds)))

    def send(client):
        with closing(connection):
            return words(client.post("/approvals/selection/decide/", form, follow=True))

    with ThreadPoolExecutor(2) as pool, transaction.atomic():
        lifecycle.lock(run.id)
        first = pool.submit(send, twin(as_reviewer))
        wait_until_blocked()
        second = pool.submit(send, twin(as_reviewer))
        assert waiting.wait(60)
    assert [one.result().count("Approved 2 of 2.") for one in (first, second)] == [1, 1]
    assert Decision.objects.count() == 2


def test_a_refused_form_can_be_sent_again_and_one_from_another_page_is_no_repeat(sandbox, as_reviewer):
    sandbox.run(bills, {"items": [bill()]})
    page = f"/approvals/{Request.objects.get().id}/"
    assert as_reviewer.post(f"{page}reject/", PAGE).status_code == 400 and not Receipt.objects.exists()
    assert [as_reviewer.post(f"{page}approve/", PAGE).status_code for _ in range(2)] == [302, 302]
    assert as_reviewer.post(f"{page}approve/", {"csrfmiddlewaretoken": "another"}).status_code == 409

    Receipt.objects.update(outcome=None)
    with patch.object(repeats, "PATIENCE_SECONDS", 0.01):
        assert "still being carried out, or was interrupted" in words(as_reviewer.post(f"{page}approve/", PAGE))


def test_a_form_that_was_done_in_part_says_the_same_again(troubles):
    operator, form = signed_in("operator"), PAGE | {"reason": "Asked", "effect": []}
    for order, result in (("A", "ch_1"), ("B", '"unclosed')):
        key = troubles.unknown(order).effects[0]["key"]
        form["effect"].append(key)
        form |= {f"{key}-attempt": 1, f"{key}-verdict": "happened", f"{key}-result": result}
    first, second = (words(operator.post("/effects/", form)) for _ in range(2))
    assert first == second and "Resolved 1 effect." in first and "starts like JSON" in first


def test_a_repeat_whose_session_or_token_the_first_one_replaced_is_not_called_undone(reviewer, as_reviewer):
    form = PAGE | {"old_password": PASSWORD, "new_password1": "a-new-long-one", "new_password2": "a-new-long-one"}
    late = twin(as_reviewer)
    as_reviewer.post("/password/", form)
    said = words(late.post("/password/", form, follow=True))
    assert "Your password is changed" in said and "not done" not in said

    client = Client(enforce_csrf_checks=True)
    form = {"csrfmiddlewaretoken": str(client.get("/login/").context["csrf_token"]), "next": "/runs/"}
    form |= {"username": "reviewer", "password": "a-new-long-one"}
    assert [client.post("/login/", form).url for _ in range(2)] == ["/runs/"] * 2
    assert client.post("/login/", form | {"username": "another"}).status_code == 403
