from tests.console.test_ops_admin import address, save
from tests.support.troubles import signed_in, text
from waypost import agent, generate
from waypost.notify.models import Channel, Message
from waypost.tools.models import LanguageModel


def test_an_admin_adds_a_channel_tests_it_sees_why_it_fails_and_tries_again(deliver, hook, web):
    admin = signed_in("admin")
    hook.delete()
    assert "not its value" in text(save(admin, Channel, name="erp", kind="webhook", url=web.url, variable="whsec_a="))
    save(admin, Channel, name="erp", kind="webhook", url=web.url, variable="HOOK_SECRET")
    channel = Channel.objects.get()
    web.script.append(410)
    assert "Queued a test message" in text(save(admin, channel, send="test"))
    deliver(0)
    assert "The webhook answered 410" in text(admin.get(address(Channel, channel)))
    assert "1 undelivered" in text(admin.get("/admin/notify/channel/"))

    save(admin, channel, send="again")
    deliver(0)
    assert [seen.json["type"] for seen in web.seen] == ["waypost.test"] * 2
    assert "undelivered" not in text(admin.get("/admin/notify/channel/"))
    admin.post(address(Channel, channel, "delete"), {"post": "yes"})
    assert not Channel.objects.exists() and not Message.objects.exists()


def test_a_test_that_could_reach_nobody_says_so(db):
    admin, channel = signed_in("admin"), Channel.objects.create(name="people", to_people=True)
    assert "you have none" in text(save(admin, channel, send="test"))
    Channel.objects.update(enabled=False)
    assert "is off" in text(save(admin, channel, send="test"))


def test_saving_a_setting_tells_of_a_block_again_only_if_that_has_changed(sandbox, deliver, team, mail_server):
    @agent
    def writing():
        return generate("Hello", model="missing")

    def told_after(change):
        change()
        sandbox.settle()
        deliver()
        return len(mail_server.kept)

    other = LanguageModel.objects.create(name="other", provider="ollama", model_id="x")
    assert told_after(lambda: sandbox.run(writing)) == 1
    assert told_after(other.save) == 1
    assert told_after(lambda: LanguageModel.objects.create(name="more", provider="ollama", model_id="x")) == 1
    assert told_after(lambda: LanguageModel.objects.create(name="missing", provider="ollama", model_id="x")) == 2
