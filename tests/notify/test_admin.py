from tests.console.test_ops_admin import address, save
from tests.support.troubles import signed_in, text
from waypost.notify.models import Channel, Message


def test_an_admin_adds_a_channel_tests_it_sees_why_it_fails_and_tries_again(deliver, hook, web):
    admin = signed_in("admin")
    hook.delete()
    assert "not its value" in text(save(admin, Channel, name="erp", kind="webhook", url=web.url, variable="whsec_a="))
    save(admin, Channel, name="erp", kind="webhook", url=web.url, variable="HOOK_SECRET")
    channel = Channel.objects.get()
    web.script.append(410)
    assert "Queued a test message" in text(admin.post(address(Channel, channel, "send"), follow=True))
    deliver(0)
    assert "The webhook answered 410" in text(admin.get(address(Channel, channel)))
    assert "1 undelivered" in text(admin.get("/admin/notify/channel/"))

    admin.post(address(Channel, channel, "send"), {"again": ""})
    deliver(0)
    assert [seen.json["type"] for seen in web.seen] == ["waypost.test"] * 2
    assert "undelivered" not in text(admin.get("/admin/notify/channel/"))
    admin.post(address(Channel, channel, "delete"), {"post": "yes"})
    assert not Channel.objects.exists() and not Message.objects.exists()


def test_only_an_admin_sends_a_test_and_never_by_following_a_link(hook):
    assert signed_in("operator").post(address(Channel, hook, "send")).status_code == 403
    assert signed_in("admin").get(address(Channel, hook, "send")).status_code == 405
    assert not Message.objects.exists()


def test_a_test_that_could_reach_nobody_says_so(db):
    admin, channel = signed_in("admin"), Channel.objects.create(name="people", to_people=True)
    assert "you have none" in text(admin.post(address(Channel, channel, "send"), follow=True))
    Channel.objects.update(enabled=False)
    assert "is off" in text(admin.post(address(Channel, channel, "send"), follow=True))
