"""One attempt at one message. No error that leaves here holds a secret."""

import base64
import logging
import re
from datetime import UTC, datetime

from waypost.notify.models import Channel, Message
from waypost.runs.errors import DoNotRetry, Retry, describe
from waypost.tools.connectors.retry_after import retry_after
from waypost.tools.secrets import Redactor, Secret

SECONDS = 15
GONE = 410
SHORTEST_KEY_BYTES = 24


def send(channel: Channel, message: Message) -> None:
    {"mail": _mail, "apprise": _apprise, "webhook": _webhook}[channel.kind](channel, message)


def _mail(channel: Channel, message: Message) -> None:
    from django.core.mail import EmailMessage

    from waypost.tools.connectors import mail

    headers = {"Auto-Submitted": "auto-generated"}
    letter = EmailMessage(message.subject, message.body, to=[message.recipient], headers=headers)
    mail.post(letter, str(message.id), SECONDS)


def _apprise(channel: Channel, message: Message) -> None:
    import apprise

    redactor = Redactor()
    address = redactor.reveal(Secret(channel.variable))
    # Its log quotes tokens from the URL one by one.
    for part in re.findall(r"[\w.~%+-]{6,}", address.partition("://")[2]):
        redactor.hide(part)
    logging.getLogger("apprise").propagate = False
    service = apprise.Apprise()
    if not service.add(address):
        raise Retry(f"{channel.variable} does not hold a URL that Apprise understands.")
    text = apprise.NotifyFormat.TEXT
    with service.notify(message.body, message.subject, body_format=text, timeout=SECONDS) as result:
        if not result:
            said = " ".join(entry.message for entry in result.logs())
            raise Retry(f"Apprise could not deliver it. {redactor.text(said)[:500]}".strip())


def _webhook(channel: Channel, message: Message) -> None:
    import httpx2 as httpx
    from standardwebhooks import Webhook

    body, name, now = message.body, f"msg_{message.id.hex}", datetime.now(UTC)
    headers = {
        "content-type": "application/json",
        "webhook-id": name,
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": " ".join(Webhook(key).sign(name, now, body) for key in _keys(channel)),
    }
    try:
        # Streamed, because only the status matters and the body could be endless.
        with httpx.stream("POST", channel.url, content=body, headers=headers, timeout=SECONDS) as response:
            status, after = response.status_code, retry_after(response.headers)
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise Retry(f"The webhook did not answer: {describe(error)}") from None
    if status == GONE:
        raise DoNotRetry("The webhook answered 410, which means that it wants no more messages.")
    if not 200 <= status < 300:
        note = " Redirects are not followed." if 300 <= status < 400 else ""
        raise Retry(f"The webhook answered {status}.{note}", after=after)


def _keys(channel: Channel) -> list[bytes]:
    """More than one while a secret is being replaced."""
    secrets = [one.removeprefix("whsec_").rstrip("=") for one in Redactor().reveal(Secret(channel.variable)).split()]
    try:
        keys = [base64.b64decode(one + "=" * (-len(one) % 4), validate=True) for one in secrets]
    except ValueError:
        keys = [b""]
    if min(map(len, keys)) < SHORTEST_KEY_BYTES:
        raise Retry(f"{channel.variable} must hold whsec_ and then at least {SHORTEST_KEY_BYTES} bytes in base64.")
    return keys
