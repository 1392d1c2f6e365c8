import pytest
from django.core import mail as django_mail

from tests.connectors.journal import everything_stored
from waypost import DoNotRetry, StepFailed, agent, step, tool
from waypost.connectors import Mail, Secret, SentMail

AP, AUDIT = "ap@example.com", "audit@example.com"


@pytest.fixture
def send(sandbox, mail_server):
    def run(to=AP, mail=None):
        @tool
        def remind() -> SentMail:
            return (mail or Mail()).send(to, "Reminder", "Please pay.")

        @agent
        def reminding() -> SentMail | str:
            try:
                return remind()
            except StepFailed as error:
                return str(error)

        run = sandbox.run(reminding)
        sandbox.advance(3600)
        return run

    return run


def test_a_mail_arrives_whole(mail_server):
    text = f"Grüße\n.\n..\nMAIL FROM:<x@example.com>\n{'long ' * 400}\n"
    sent = Mail(sender="Büro <office@example.org>").send(
        ['"Payables, EU" <ap@Example.com>', "ap@bücher.example"],
        "Zahlung über 5 €",
        text,
        html="<p>Hi</p>",
        cc=AUDIT,
        bcc=["hidden@example.com", AP],
        in_reply_to="<earlier@example.com>",
        attachments={"../invoice.pdf": b"%PDF\x00\xff"},
    )
    (message,) = mail_server.kept
    assert message.recipients == sent.accepted == [AP, "ap@xn--bcher-kva.example", AUDIT, "hidden@example.com"]
    assert (message["Subject"], message["From"]) == ("Zahlung über 5 €", "Büro <office@example.org>")
    assert (message["Message-ID"], message["In-Reply-To"]) == (sent.message_id, "<earlier@example.com>")
    assert message.get_body(["plain"]).get_content() == text
    assert [(one.get_filename(), one.get_content()) for one in message.iter_attachments()] == [
        ("invoice.pdf", b"%PDF\x00\xff")
    ]
    assert "hidden" not in message.as_string()


def test_a_long_message_id_is_not_encoded(mail_server):
    earlier = f"<{'AM0PR07MB' * 12}@eurprd07.prod.example.com>"
    Mail().send(AP, "Größe " * 30, "Text", in_reply_to=earlier)
    raw = {name: value.strip() for name, value in mail_server.kept[0].raw_items()}
    assert raw["In-Reply-To"] == raw["References"] == earlier
    assert max(map(len, raw["Subject"].split())) <= 78


@pytest.mark.parametrize(
    "domain, sent",
    [
        ("straße.example", "xn--strae-oqa.example"),
        ("Bu\u0308cher.example", "xn--bcher-kva.example"),
        ("βόλος.example", "xn--nxasmm1c.example"),
        ("r3--mail.example", "r3--mail.example"),
    ],
)
def test_a_domain_is_never_turned_into_another(mail_server, domain, sent):
    Mail(sender=f"me@{domain}").send(f"ap@{domain}", "Hi", "")
    (message,) = mail_server.kept
    assert (message.recipients, message["To"], message["From"]) == ([f"ap@{sent}"], f"ap@{sent}", f"me@{sent}")


def test_a_mail_that_is_put_off_is_sent_again_under_the_same_message_id(send, mail_server):
    mail_server.hangs_up_at_recipient = 1
    mail_server.script.append("451 try later")
    run = send()
    assert [one["Message-ID"] for one in mail_server.offered] == [f"<{run.effects[0]['key']}@localhost>"] * 2
    assert (len(mail_server.kept), run.result.message_id) == (1, mail_server.kept[0]["Message-ID"])


def test_a_lost_reply_after_the_data_is_unknown_and_is_not_resent(send, mail_server):
    mail_server.script.append("drop")
    assert (send().reason, len(mail_server.offered)) == ("effect_unknown", 1)


def test_a_server_that_hangs_up_after_confirming_has_taken_the_mail(send, mail_server):
    mail_server.script.append("rude")
    assert (send().result.accepted, len(mail_server.offered)) == ([AP], 1)


def test_each_recipient_has_a_result(send, mail_server):
    mail_server.refusals = {AUDIT: "550 no such user", "full@example.com": "452 mailbox full"}
    sent = send([AP, *mail_server.refusals]).result
    assert (sent.accepted, sent.refused) == ([AP], mail_server.refusals)
    assert [one.recipients for one in mail_server.offered] == [[AP]]


def test_a_mail_that_nobody_takes_fails_in_the_agent(send, mail_server):
    mail_server.refusals = {AP: "550 no such user"}
    assert send().result == f"The mail server refused every recipient ({AP}: 550 no such user)"


def test_a_message_that_is_refused_fails_in_the_agent(send, mail_server):
    mail_server.script.append("554 looks like spam")
    assert (send().result, len(mail_server.offered)) == ("The mail server refused the message: 554 looks like spam", 1)


def test_a_server_that_is_down_leaves_nothing_in_doubt(send, settings, closed_port):
    settings.EMAIL_PORT = closed_port
    run = send()
    assert (run.reason, run.effects[0]["status"]) == ("retries_exhausted", "proposed")


def test_a_wrong_password_is_never_stored_and_can_be_put_right(send, mail_server, monkeypatch):
    mail_server.password = "right-password"
    monkeypatch.setenv("SUPPORT_MAIL", mail_server.url.replace("//", "//me:wrong-password@"))
    run = send(mail=Mail(Secret("SUPPORT_MAIL")))
    assert run.reason == "retries_exhausted" and "535" in run.explanation
    monkeypatch.setenv("SUPPORT_MAIL", mail_server.url.replace("//", "//me:right-password@"))
    run.resume()
    assert run.result.accepted == [AP]
    assert "-password" not in everything_stored()


@pytest.mark.parametrize("field", ["to", "cc", "bcc", "reply_to", "subject", "in_reply_to", "attachments"])
def test_no_field_can_add_a_header(mail_server, field):
    breaks = [f"{AP}{end}Bcc: {AUDIT}" for end in ("\n", "\r", "\r\n", "\x0b", "\x85", "\u2028", "\0")]
    for value in [*breaks, "=?utf-8?q?a=0ABcc:_audit?=@example.com"]:
        given = {"to": AP, "subject": "Hi", "text": ""} | {field: {value: b""} if field == "attachments" else value}
        with pytest.raises(DoNotRetry, match="one line of plain text"):
            Mail().send(**given)
    assert mail_server.offered == []


@pytest.mark.parametrize(
    "to", [f"{AP}, {AUDIT}", f"{AP} <{AUDIT}>", f"<{AP}> NOTIFY=NEVER", "ap", "a b@example.com", "a@", "", []]
)
def test_a_recipient_is_exactly_one_address(mail_server, to):
    with pytest.raises(DoNotRetry, match="not one mail address|no recipient"):
        Mail().send(to, "Hi", "")


@pytest.mark.skipif(not hasattr(django_mail, "mailers"), reason="MAILERS came with Django 6.1")
def test_a_project_that_sets_mailers_can_use_its_own_server_or_another(mail_server, settings, monkeypatch):
    options = {"host": "127.0.0.1", "port": mail_server.port}
    settings.MAILERS = {"default": {"BACKEND": "django.core.mail.backends.smtp.EmailBackend", "OPTIONS": options}}
    monkeypatch.setenv("SUPPORT_MAIL", mail_server.url)
    for mail in (Mail(), Mail(Secret("SUPPORT_MAIL"))):
        mail.send(AP, "Hi", "")
    assert len(mail_server.kept) == 2


def test_a_step_cannot_send_mail(sandbox, mail_server):
    @step
    def remind():
        Mail().send(AP, "Hi", "")

    @agent
    def careless():
        remind()

    assert "belongs in a @tool" in sandbox.run(careless).explanation
    assert mail_server.offered == []


def test_without_a_mail_server_it_goes_to_the_back_end_that_is_set():
    sent = Mail().send(AP, "Hi", "Text", in_reply_to="<earlier@example.com>")
    assert [one.extra_headers["Message-ID"] for one in django_mail.outbox] == [sent.message_id]
