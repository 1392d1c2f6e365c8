"""Channels, retries, and what crashes and rivals can do to a delivery."""

import base64
import threading
from datetime import timedelta

import pytest
from django.core.exceptions import ValidationError
from django.db import connection, transaction
from standardwebhooks import Webhook, WebhookVerificationError

from tests.agents.payments import payments
from tests.connectors.journal import everything_stored
from tests.notify.conftest import SIGNING_SECRET, heard
from tests.support.launch import eventually
from waypost import submit
from waypost.notify import courier, digests, dispatch, senders
from waypost.notify.models import Channel, Message, Notice
from waypost.runs.database import clock
from waypost.runs.models import Worker
from waypost.runs.state import events

OTHER_SECRET = "whsec_" + base64.b64encode(b"another secret that is long enough").decode()


def test_a_webhook_is_signed_as_the_standard_says(sandbox, deliver, paying, hook, web):
    run = sandbox.run(paying, {"payee": "Büro"})
    deliver()
    (seen,) = web.seen
    (item,) = Webhook(SIGNING_SECRET).verify(seen.body, dict(seen.headers))["data"]["items"]
    assert (item["type"], item["run"], item["request"]) == ("approval.requested", run.id, run.approvals[0]["id"])
    assert item["arguments"] == {"payee": "Büro", "iban": "••••••"}
    with pytest.raises(WebhookVerificationError):
        Webhook(OTHER_SECRET).verify(seen.body, dict(seen.headers))


def test_while_a_secret_is_replaced_both_verify(sandbox, deliver, paying, hook, web, monkeypatch):
    monkeypatch.setenv("HOOK_SECRET", f"{OTHER_SECRET} {SIGNING_SECRET}")
    sandbox.run(paying)
    deliver()
    for secret in (OTHER_SECRET, SIGNING_SECRET):
        assert Webhook(secret).verify(web.seen[0].body, dict(web.seen[0].headers))


def test_failures_are_retried_ever_later_under_one_id(sandbox, deliver, paying, hook, web, web_servers):
    other = web_servers()
    web.script += [500, (307, {"Location": other.url}), "drop", (429, {"Retry-After": "5000"})]
    sandbox.run(paying)
    deliver()
    for attempts, (too_soon, enough) in enumerate([(1, 10), (11, 20), (40, 51), (4000, 1001)], 1):
        deliver(too_soon)
        assert len(web.seen) == attempts
        deliver(enough)
    assert len({(seen.headers["webhook-id"], seen.body) for seen in web.seen}) == 1
    assert (Message.objects.get().status, len(web.seen), other.seen) == ("sent", 5, [])


def test_a_dead_channel_is_given_up_on_and_can_be_tried_again(sandbox, deliver, paying, hook, web, monkeypatch):
    monkeypatch.setattr(courier, "MOST_ATTEMPTS", 3)
    web.script += [500] * 3
    sandbox.run(paying)
    for _ in range(5):
        deliver(3600)
    assert list(Message.objects.values_list("status", "error")) == [("failed", "The webhook answered 500.")]
    assert courier.send_again(hook) == 1
    deliver()
    assert (Message.objects.get().status, len(web.seen)) == ("sent", 4)


@pytest.mark.parametrize("value, problem", [("", "is not set"), ("whsec_c2hvcnQ=", "24 bytes"), ("not base64!", "24")])
def test_a_bad_signing_secret_is_named_and_nothing_is_sent(
    sandbox, deliver, paying, hook, web, monkeypatch, value, problem
):
    monkeypatch.setenv("HOOK_SECRET", value)
    sandbox.run(paying)
    deliver()
    error = Message.objects.get(status="pending").error
    assert "HOOK_SECRET" in error and problem in error and web.seen == []


def test_apprise_delivers_and_its_url_is_never_stored(sandbox, deliver, paying, web, monkeypatch, caplog):
    monkeypatch.setenv("CHAT", web.url.replace("http", "json") + "/odd-token")
    Channel.objects.create(name="chat", kind="apprise", variable="CHAT")
    web.script.append(lambda seen: (403, {}, seen.path))
    run = sandbox.run(paying)
    deliver()
    assert "403" in Message.objects.get(status="pending").error
    assert "odd-token" not in everything_stored() + caplog.text
    deliver()
    assert (web.seen[1].path, Message.objects.get().status) == ("/odd-token", "sent")
    assert web.seen[1].json["title"].startswith("[Waypost] Decision needed")
    assert f"/approvals/{run.approvals[0]['id']}/" in web.seen[1].json["message"]


def test_one_bad_address_costs_the_others_nothing(sandbox, deliver, paying, mail_server):
    Channel.objects.create(name="team", addresses="gone@example.com, full@example.com, fine@example.com")
    mail_server.refusals = {"gone@example.com": "550 no such user", "full@example.com": "452 full"}
    sandbox.run(paying)
    deliver()
    del mail_server.refusals["full@example.com"]
    deliver()
    assert [one.recipients for one in mail_server.kept] == [["fine@example.com"], ["full@example.com"]]
    assert "550 no such user" in Message.objects.get(status="failed").error


class Killed(BaseException):
    pass


@pytest.mark.parametrize("module, name", [(digests, "_add"), (senders, "send")])
def test_a_courier_that_dies_loses_nothing(sandbox, deliver, paying, hook, web, monkeypatch, module, name):
    def die(*_):
        raise Killed

    sandbox.run(paying)
    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(module, name, die)
        deliver()
    deliver(91)
    assert len(heard(web)) == 1


def test_old_messages_and_the_notices_of_a_deleted_channel_are_tidied_away(sandbox, deliver, paying, hook):
    sandbox.run(paying)
    deliver()
    Notice.objects.create(channel_id=hook.id + 1, event_id=1, at=clock.now())
    dispatch.tidy()
    assert (Message.objects.count(), Notice.objects.count()) == (1, 0)
    clock.offset += timedelta(days=31)
    dispatch.tidy()
    assert not Message.objects.exists()


def in_thread(work):
    def run():
        try:
            work()
        finally:
            connection.close()

    thread = threading.Thread(target=run)
    thread.start()
    return thread


@pytest.mark.django_db(transaction=True)
def test_an_event_that_commits_after_a_later_one_is_still_told(sandbox, deliver, paying, hook, web):
    Channel.objects.update(on_request=False)
    run = sandbox.run(paying)
    written, may_commit = threading.Event(), threading.Event()

    @transaction.atomic
    def slowly():
        events.log(run.id, "effect.duplicate", tool="early")
        written.set()
        may_commit.wait(60)

    thread = in_thread(slowly)
    assert written.wait(60)
    events.log(run.id, "effect.duplicate", tool="late")
    deliver()
    may_commit.set()
    thread.join()
    deliver()
    late, early = heard(web)
    assert (late["tool"], early["tool"]) == ("late", "early") and early["event"] < late["event"]


@pytest.mark.django_db(transaction=True)
def test_rival_couriers_send_each_message_once(sandbox, paying, hook, web):
    Channel.objects.update(quiet_time=timedelta(0))
    web.script.append("hang")
    sandbox.run(paying, {"count": 3})
    rivals = [in_thread(lambda: courier.serve(hook.id)) for _ in range(6)]
    eventually(lambda: web.seen and sum(rival.is_alive() for rival in rivals) == 1)
    assert (len(web.seen), len(heard(web))) == (1, 3)
    web.release.set()
    for rival in rivals:
        rival.join()


def test_workers_tell_what_happened_while_a_hung_channel_holds_up_nothing(cluster, receiver, web_servers):
    hung, healthy = web_servers(), web_servers()
    hung.script += ["hang"] * 5
    for name, server in (("hung", hung), ("healthy", healthy)):
        Channel.objects.create(name=name, kind="webhook", url=server.url, variable="HOOK", quiet_time=timedelta(0))
    cluster.load("tests.agents.payments").env |= {"HOOK": SIGNING_SECRET, "WAYPOST_URL": "https://example.com/"}
    cluster.start_worker()
    cluster.start_worker()
    run = submit(payments, {"url": receiver.url, "how": "approved"})
    eventually(lambda: hung.seen and Message.objects.filter(status="sent").exists())
    since = clock.now()
    eventually(lambda: Worker.objects.filter(swept_at__gt=since + timedelta(seconds=1)).count() == 2)
    (item,) = heard(healthy)
    assert (item["run"], item["url"]) == (str(run.id), f"https://example.com/approvals/{item['request']}/")
    assert Message.objects.get(channel__name="hung").status == "pending"


@pytest.mark.parametrize(
    "fields, wrong",
    [
        ({}, "addresses"),
        ({"addresses": "ap@example.com, nobody"}, "addresses"),
        ({"addresses": "ap@example.com", "variable": "CHAT"}, "variable"),
        ({"kind": "apprise", "variable": "slack://token"}, "variable"),
        ({"kind": "webhook", "variable": "whsec_abc", "url": "https://example.com"}, "variable"),
        ({"kind": "webhook", "variable": "HOOK", "url": "https://me:password@example.com"}, "url"),
    ],
)
def test_a_channel_that_cannot_work_or_holds_a_secret_is_refused(db, fields, wrong):
    with pytest.raises(ValidationError) as refusal:
        Channel(name="channel", **fields).full_clean()
    assert list(refusal.value.message_dict) == [wrong]


def test_a_channel_keeps_its_kind_while_messages_written_for_that_kind_wait(sandbox, deliver, paying, hook, web):
    web.script.append(500)
    sandbox.run(paying)
    deliver()
    hook.kind, hook.url = "apprise", ""
    with pytest.raises(ValidationError, match="undelivered messages"):
        hook.full_clean()
    deliver()
    hook.full_clean()
