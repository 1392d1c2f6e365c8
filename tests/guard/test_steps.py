"""A step that is seen to write is never repeated on a guess."""

from contextlib import suppress

import pytest
from django.contrib.auth.models import Group
from django.core import mail
from django.db import connection, transaction

from tests.guard.clients import CLIENTS, with_our_connector, with_requests, with_urllib
from tests.support.in_process import forget_local_definitions as deploy
from waypost import DoNotRetry, Retry, Skip, agent, sleep, source, step
from waypost.testing import Sandbox

HOUR = 3600


def start(sandbox, code, *, observe=False, declare=step, **options):
    @declare(**options)
    def charge() -> str:
        code()
        return "charged"

    @agent
    def checkout():
        return charge()

    run = sandbox.run(checkout, observe=observe)
    sandbox.advance(HOUR)
    return run


def statuses(run):
    return [effect["status"] for effect in run.effects]


@pytest.mark.parametrize("send", [*CLIENTS, with_our_connector])
def test_a_refusal_is_retried_and_a_502_is_left_to_a_person(sandbox, web, send):
    web.script.extend([429, 502])
    run = start(sandbox, lambda: send(web.url, {}))
    assert (run.reason, len(web.seen), statuses(run)) == ("effect_unknown", 2, ["unknown"])
    assert "sends a POST to 127.0.0.1" in run.explanation and "read_only=True" in run.explanation
    run.resolve(run.effects[0], happened=True, result="found")
    assert (run.result, len(web.seen), statuses(run)) == ("found", 2, ["done"])


@pytest.mark.parametrize("send", CLIENTS)
def test_a_failure_to_connect_is_retried(sandbox, web, closed_port, send):
    addresses = [web.url, f"http://127.0.0.1:{closed_port}"]
    run = start(sandbox, lambda: send(addresses.pop(), {}))
    assert (run.result, len(web.seen), statuses(run)) == ("charged", 1, ["done"])


@pytest.mark.parametrize("answers", [[408], ["drop"], [200, 400]])
def test_it_is_sent_again_only_once_a_person_says_that_it_did_not_happen(sandbox, web, answers):
    web.script.extend(answers)
    run = start(sandbox, lambda: [with_urllib(web.url, {}) for _ in answers])
    run.resume()
    assert (run.reason, len(web.seen)) == ("effect_unknown", len(answers))
    run.resolve(run.effects[0], happened=False)
    assert (run.result, len(web.seen)) == ("charged", 2 * len(answers))


def save_in_a_transaction():
    with transaction.atomic():
        Group.objects.create(name=f"made {Group.objects.count()}")


@pytest.mark.parametrize(
    "write",
    [
        lambda: Group.objects.create(name=f"made {Group.objects.count()}"),
        save_in_a_transaction,
        lambda: mail.send_mail("Hello", "", "a@example.com", ["b@example.com"]),
    ],
)
def test_mail_and_database_writes_are_not_repeated_after_a_failure(sandbox, mail_server, write):
    def code():
        write()
        raise Retry

    assert start(sandbox, code).reason == "effect_unknown"
    assert Group.objects.filter(name__startswith="made").count() + len(mail_server.kept) == 1


def test_a_transaction_that_was_rolled_back_is_retried(sandbox):
    failures = [ValueError()]

    @transaction.atomic
    def code():
        Group.objects.create(name="made")
        if failures:
            raise failures.pop()

    assert start(sandbox, code).result == "charged"


@pytest.mark.parametrize(
    ("path", "body", "options", "sends"),
    [
        ("/v1/chat/completions", {}, {}, 2),
        ("/v1beta/models/m:generateContent?alt=sse", {}, {}, 2),
        ("/v1/messages", {"model": "m"}, {}, 2),
        ("/v1/messages", {"to": "+15550100"}, {}, 1),
        ("/search", {}, {"read_only": True}, 2),
    ],
)
def test_questions_to_a_model_and_declared_reads_are_retried(sandbox, web, path, body, options, sends):
    web.script.append(502)
    run = start(sandbox, lambda: with_requests(web.url + path, body), **options)
    assert (len(web.seen), len(run.effects)) == (sends, 2 - sends)


def test_declaring_it_a_read_lets_a_blocked_run_go_on(sandbox, web):
    web.script.append(502)
    run = start(sandbox, lambda: with_urllib(web.url, {}))
    deploy()
    start(sandbox, lambda: with_urllib(web.url, {}), read_only=True)
    run.resume()
    assert (run.result, statuses(run)) == ("charged", ["abandoned"])


def test_an_observing_run_is_blocked_even_if_the_step_swallows_that(sandbox, web):
    def code():
        with suppress(BaseException):
            with_urllib(web.url, {})

    run = start(sandbox, code, observe=True)
    assert run.status == "blocked" and "only observes" in run.explanation and web.seen == []


def test_a_bad_result_does_not_repeat_the_write(sandbox, web):
    run = start(sandbox, lambda: with_urllib(web.url, {}), verify=lambda result: False)
    run.resume(accept=True)
    assert (run.result, len(web.seen)) == ("charged", 1)


@pytest.mark.parametrize(("error", "ending"), [(Skip, ("succeeded", ["done"])), (DoNotRetry, ("failed", ["done"]))])
def test_the_authors_own_word_ends_the_step(sandbox, web, error, ending):
    def code():
        with_urllib(web.url, {})
        raise error("declined")

    run = start(sandbox, code)
    assert (run.status, statuses(run)) == ending and len(web.seen) == 1


@pytest.mark.slow
def test_a_plain_fallback_may_not_write(sandbox, web):
    run = start(sandbox, lambda: 1 / 0, fallback=lambda: with_urllib(web.url, {}))
    assert "the fallback of step charge#0" in run.explanation and web.seen == []


@pytest.mark.parametrize(("read_only", "sends", "status"), [(False, 1, "blocked"), (True, 2, "succeeded")])
def test_a_source_that_posts_is_read_again_only_if_declared_a_read(sandbox, web, read_only, sends, status):
    @source(read_only=read_only)
    def prices():
        with_urllib(web.url, {})

    @agent
    def pricing():
        prices()
        sleep(60)

    run = sandbox.run(pricing)
    sandbox.advance(HOUR)
    assert (run.status, len(web.seen)) == (status, sends)


def test_a_step_that_was_renamed_does_not_write_again(sandbox, web):
    def release(name):
        charge = step(name=name)(lambda: with_urllib(web.url, {}))

        @agent
        def checkout():
            charge()
            sleep(60)

        return checkout

    run = sandbox.run(release("charge"))
    deploy()
    release("charge_card")
    sandbox.advance(HOUR)
    assert (run.reason, len(web.seen)) == ("code_changed", 1)


ADD_GROUP = "INSERT INTO auth_group (name) VALUES ('paid')"


@pytest.mark.parametrize(
    "statement",
    [f"DELETE FROM auth_group WHERE false; {ADD_GROUP}", f"DO $$ BEGIN {ADD_GROUP}; COMMIT; {ADD_GROUP}; END $$"],
)
def test_sql_of_which_a_part_took_effect_is_not_repeated(transactional_db, statement):
    with Sandbox() as sandbox:
        run = start(sandbox, lambda: (connection.cursor().execute(statement), 1 / 0))
        assert (run.reason, statuses(run)) == ("effect_unknown", ["unknown"])
    assert Group.objects.filter(name="paid").count() == 1


def test_words_in_a_literal_or_a_comment_are_no_write(sandbox):
    run = start(sandbox, lambda: connection.cursor().execute("SELECT 'paid; do not resend' -- ; drop"), observe=True)
    assert run.result == "charged"
