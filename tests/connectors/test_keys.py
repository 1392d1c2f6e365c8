"""A key belongs to one request, whatever the tool's next attempt does."""

import asyncio
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from datetime import timedelta
from importlib import import_module

import pytest
from django.apps import apps

from waypost import ABSENT, agent, idempotency_key, tool
from waypost.connectors import Http, HttpRefused, Mail, Secret
from waypost.runs.database import clock
from waypost.tools.effects import restoring
from waypost.tools.models import Effect


class Shop:
    """Books a write once for each key. `troubles` holds, by body, the answers to its next sends, which land unless
    they are refusals or "lose"."""

    def __init__(self, web):
        self.web, self.api = web, Http(web.url)
        self.by_key, self.troubles = {}, {}
        web.script += [self._answer] * 100

    def _answer(self, seen):
        if seen.method == "GET":
            return 200, {}, self.booked
        trouble = next(iter(self.troubles.get(seen.json) or [200]))
        self.troubles[seen.json] = self.troubles.get(seen.json, [])[1:]
        if trouble not in ("lose", 402, 429):
            self.by_key.setdefault(seen.headers["Idempotency-Key"], seen.json)
        return trouble

    def post(self, body, **options):
        return self.api.post(json=body, **options).status

    @property
    def booked(self):
        return list(self.by_key.values())

    @property
    def sent(self):
        return [(seen.json, seen.headers["Idempotency-Key"]) for seen in self.web.seen if seen.method == "POST"]


@pytest.fixture
def shop(web):
    shop = Shop(web)
    yield shop
    assert len(set(shop.sent)) == len({key for _, key in shop.sent}), "One key went out with two requests."


@pytest.fixture
def act(sandbox):
    def run(work, wait=3600, **options):
        @tool(idempotent_for=timedelta(days=1), **options)
        def pay():
            work()
            return "paid"

        @agent
        def paying():
            return pay()

        run = sandbox.run(paying)
        sandbox.advance(wait)
        return run

    return run


def in_turn(shop, *attempts):
    """A tool that posts these bodies, attempt by attempt, and the last of them from then on."""
    plan = itertools.chain(attempts, itertools.repeat(attempts[-1]))
    return lambda: [shop.post(body) for body in next(plan).split()]


@pytest.mark.parametrize(
    "attempts, troubles, booked",
    [
        (["customer payment", "payment"], {"payment": [502]}, "customer payment"),
        (["customer payment", "payment"], {"payment": [429, 429]}, "customer payment"),
        (["a b", "b a c"], {"b": ["lose"]}, "a b c"),
        (["coin coin coin"], {"coin": [200, "lose"]}, "coin coin coin"),
        (["at-1", "at-2"], {"at-1": [429]}, "at-2"),
        (["customer payment", "customer"], {"payment": [502]}, "customer payment"),
    ],
    ids=["skipped", "throttled", "reordered", "equal", "changed after nothing happened", "found by the tool"],
)
def test_a_request_keeps_its_key_wherever_it_comes(act, shop, attempts, troubles, booked):
    shop.troubles = troubles
    assert (act(in_turn(shop, *attempts)).result, shop.booked) == ("paid", booked.split())


@pytest.mark.parametrize(
    "attempts, troubles, booked, words",
    [
        (["customer payment", "payment"], {"customer": [502]}, "customer", "held back"),
        (["payment", "token payment"], {"payment": [502]}, "payment", "held back"),
        (["at-1", "at-2"], {"at-1": [502]}, "at-1", "timestamp"),
        (["at-1 note", "at-2 note"], {"note": [429]}, "at-1", "timestamp"),
        (["a", "b", "a"], {"a": [429], "b": [502]}, "b", "held back"),
        (["coin coin", "coin"], {"coin": [200, "lose"]}, "coin", "fewer times"),
    ],
    ids=["check then create", "one more", "timestamp", "timestamp, answered", "back again", "equal, one left out"],
)
def test_a_request_that_cannot_be_told_leaves_the_outcome_unknown(act, shop, attempts, troubles, booked, words):
    shop.troubles = troubles
    run = act(in_turn(shop, *attempts))
    assert (run.reason, shop.booked) == ("effect_unknown", booked.split()) and words in run.explanation


def test_once_a_person_says_that_it_did_not_happen_the_request_gets_a_new_key(act, shop):
    shop.troubles = {"customer": [502]}
    run = act(in_turn(shop, "customer payment", "payment"))
    run.resolve(run.effects[0], happened=False)
    assert (run.result, shop.booked) == ("paid", ["customer", "payment"])


def test_a_look_up_by_key_finds_a_request_that_took_the_place_of_the_first(act, shop):
    shop.troubles = {"at-1": ["lose"], "at-3": [502]}
    run = act(in_turn(shop, "at-1", "at-2", "at-3", "at-4"), lookup=lambda call: shop.by_key.get(call.key, ABSENT))
    assert (run.result, shop.booked) == ("at-3", ["at-3"])


@pytest.mark.parametrize("accept", [(), (502,)])
@pytest.mark.parametrize("second, result", [("at-1", "paid"), ("at-2", None)])
def test_a_tool_that_retries_by_itself_books_once(act, shop, second, result, accept):
    bodies = itertools.chain(["at-1", second], (f"at-{n}" for n in itertools.count(3)))

    def pay():
        for _ in range(2):
            with suppress(Exception):
                if shop.post(next(bodies), accept=accept) == 200:
                    return

    shop.troubles = {"at-1": [502]}
    run = act(pay)
    assert (run.result if result else run.reason, shop.booked) == (result or "effect_unknown", ["at-1"])


@pytest.mark.parametrize("again, status", [(402, "succeeded"), (200, "blocked")])
def test_a_second_choice_in_doubt_is_not_forgotten_when_the_first_goes_through(act, shop, again, status):
    def pay():
        try:
            shop.post("first card")
        except HttpRefused:
            shop.post("second card")

    shop.troubles = {"first card": [402, again], "second card": [502]}
    assert act(pay).status == status


def test_a_request_that_comes_too_early_goes_out_once_the_earlier_one_has_been_made_again(act, shop):
    orders = itertools.chain(["a"], itertools.repeat("ba"))

    def pay():
        with ThreadPoolExecutor(1) as pool:
            calls = [pool.submit(copy_context().run, shop.post, body) for body in next(orders)]
        return [call.result() for call in calls]

    shop.troubles = {"a": [502]}
    assert (act(pay).result, shop.booked) == ("paid", ["a", "b"])


def test_equal_requests_at_the_same_time_are_two(act, shop, web, monkeypatch):
    both_made = threading.Barrier(2, timeout=30)
    turn_to_write = import_module("waypost.tools.connectors.attempt").Attempt.turn_to_write

    def together(self):
        both_made.wait()
        return turn_to_write(self)

    async def pay():
        await asyncio.gather(*(asyncio.to_thread(shop.post, "coin") for _ in range(2)))

    monkeypatch.setattr("waypost.tools.connectors.attempt.Attempt.turn_to_write", together)
    shop.troubles = {"coin": [502]}
    assert (act(lambda: asyncio.run(pay())).result, shop.booked) == ("paid", ["coin", "coin"])


def test_new_credentials_and_another_order_of_fields_make_no_other_request(act, web, monkeypatch):
    api, numbers = Http(web.url, headers={"X-Token": Secret("TOKEN")}, params={"t": Secret("TOKEN")}), itertools.count()

    def pay():
        monkeypatch.setenv("TOKEN", f"token-{(number := next(numbers))}")
        fields = dict(sorted({"a": 1, "b": 2}.items(), reverse=bool(number)))
        api.post(json=fields, params=fields, headers={"Authorization": f"Bearer {number}"})

    web.script.append(502)
    run = act(pay)
    assert (run.result, [seen.headers["Idempotency-Key"] for seen in web.seen]) == ("paid", [run.effects[0]["key"]] * 2)


def test_another_account_makes_another_request(act, web):
    accounts = itertools.count()
    web.script.append(502)
    run = act(lambda: Http(web.url).post(json=1, headers={"Account": str(next(accounts))}))
    assert (run.reason, len(web.seen)) == ("effect_unknown", 1)


def test_a_mail_keeps_its_message_id_when_the_one_before_it_is_left_out(act, mail_server):
    subjects = iter([["First", "Second"], ["Second"]])
    mail_server.script += ["250 OK", "451 later"]
    act(lambda: [Mail().send("ap@example.com", subject, "") for subject in next(subjects)])
    first, second, again = (one["Message-ID"] for one in mail_server.offered)
    assert first != second == again


REPLAYED = (500, {"Idempotent-Replayed": "true"})


@pytest.mark.parametrize("failure", [REPLAYED, 500])
def test_a_stored_failure_is_looked_up(act, shop, failure):
    shop.troubles = {"refund": [500, *[failure] * 9]}
    run = act(lambda: shop.post("refund"), lookup=lambda call: "found")
    assert (run.result, len(shop.sent)) == ("found", 2)


def test_a_stored_failure_with_no_look_up_goes_to_a_person(act, shop):
    shop.troubles = {"refund": [500, *[REPLAYED] * 9]}
    assert (act(lambda: shop.post("refund")).reason, len(shop.sent)) == ("effect_unknown", 2)


@pytest.mark.parametrize("failure, sends", [(REPLAYED, 2), (500, 5)])
def test_a_key_with_a_stored_failure_is_replaced_once_the_action_is_proven_absent(act, web, failure, sends):
    def answer(seen):
        is_first_key = seen.headers["Idempotency-Key"] == web.seen[0].headers["Idempotency-Key"]
        return 500 if len(web.seen) == 1 else failure if is_first_key else 200

    web.script += [answer] * 20
    run = act(lambda: Http(web.url).post(), lookup=lambda call: ABSENT)
    if failure == 500:
        assert (run.reason, run.effects[0]["status"]) == ("retries_exhausted", "proposed")
        run.resume()
    assert (run.result, len(web.seen)) == ("paid", sends + 1)


def test_a_look_up_that_lags_does_not_stop_the_resends(act, shop):
    shop.troubles = {"refund": [502, 502]}
    assert (act(lambda: shop.post("refund"), lookup=lambda call: ABSENT).result, shop.booked) == ("paid", ["refund"])
    assert len(set(shop.sent)) == 1


@pytest.mark.parametrize(
    "steps, result", [(["payment"], "paid"), (["read", "payment"], None), (["token", "payment"], None)]
)
@pytest.mark.parametrize("cause", ["upgrade", "restore"])
def test_with_no_record_only_the_opening_request_is_sent_again(sandbox, act, shop, cause, steps, result):
    plan = iter([None, steps])

    def pay():
        if (now := next(plan)) is None:
            shop.by_key[idempotency_key()] = "payment"
            raise ConnectionError
        for body in now:
            shop.api.get() if body == "read" else shop.post(body)

    run = act(pay, wait=0)
    if cause == "upgrade":
        import_module("waypost.migrations.0003_effect_keys").mark_unrecorded(apps, None)
    else:
        Effect.objects.update(status="proposed")
        restoring.mark_open_runs(clock.now())
    sandbox.advance(3600)
    assert (run.result if result else run.reason, shop.booked) == (result or "effect_unknown", ["payment"])


def test_keys_outlive_a_killed_worker_from_inside_a_transaction_or_an_event_loop(cluster, shop):
    trap = cluster.load("tests.agents.keyed").trap("after_call")
    run = cluster.json("submit", "charging", f"url={shop.web.url}")["id"]
    worker = cluster.start_worker()
    trap.wait()
    worker.kill()
    cluster.start_worker()
    cluster.wait(run)
    key = Effect.objects.get().key
    assert shop.sent == [("customer", key), ("payment", f"{key}-2"), ("payment", f"{key}-2")]
