"""The mail connector. Django's mail settings are read at the first send."""

import os
import time
import uuid
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from waypost.runs import codec, limits
from waypost.runs.errors import DoNotRetry, Retry, StorageError
from waypost.runs.values import Artifact
from waypost.tools.connectors import addresses, attempt
from waypost.tools.connectors.addresses import Address
from waypost.tools.secrets import Redactor, Secret

SMTP_SCHEMES = ("smtp://", "smtp+tls://", "smtp+ssl://", "smtps://")

Recipients = str | Iterable[str]


@codec.always_restore
@dataclass(frozen=True)
class SentMail:
    message_id: str
    accepted: list[str]
    # The server's reply, by address.
    refused: dict[str, str]


class Mail:
    """Sends through the server that EMAIL_URL names, or through that of `url`. For use inside writing tools."""

    def __init__(self, url: Secret | None = None, *, sender: str | None = None) -> None:
        if url is not None and not isinstance(url, Secret):
            raise TypeError('A mail server\'s URL comes from the environment, as in Mail(Secret("SUPPORT_EMAIL_URL")).')
        self.url = url
        try:
            self.sender = None if sender is None else addresses.parse(sender)
        except DoNotRetry as error:
            raise ValueError(f"sender= is wrong: {error}") from None

    def send(
        self,
        to: Recipients,
        subject: str,
        text: str,
        *,
        html: str | None = None,
        cc: Recipients = (),
        bcc: Recipients = (),
        reply_to: Recipients = (),
        in_reply_to: str | None = None,
        attachments: Mapping[str, bytes | Artifact] | None = None,
    ) -> SentMail:
        """Returns once the server has taken it for at least one recipient."""
        from django.core.mail import EmailMultiAlternatives

        asked_at = time.monotonic()
        with attempt.current("The mail connector") as now:
            now.require_writing("Sending mail")
            lists = {"to": to, "cc": cc, "bcc": bcc, "reply_to": reply_to}
            fields: dict[str, Any] = {name: _parsed(given) for name, given in lists.items()}
            message = EmailMultiAlternatives(addresses.header(subject, "The subject"), _body(text), **fields)
            if html is not None:
                message.attach_alternative(_body(html), "text/html")
            if in_reply_to:
                earlier = addresses.header(in_reply_to, "in_reply_to")
                for name in ("In-Reply-To", "References"):
                    message.extra_headers[name] = addresses.message_ids(name, earlier)
            for name, content in (attachments or {}).items():
                message.attach(os.path.basename(addresses.header(name, "An attachment's name")), _bytes(content))
            identity = [fields, subject, text, html, in_reply_to, dict(attachments or {})]
            with now.keyed("The mail", identity, asked_at) as send:
                key = send.key.value if send else now.key or str(uuid.uuid4())
                sent = post(message, key, now.seconds(), self.url, self.sender)
                now.wrote(send)
            return sent


def post(message: Any, key: str, seconds: float, url: Secret | None = None, sender: Address | None = None) -> SentMail:
    """Sends one of Django's messages under a Message-ID that follows from the key."""
    from django.core.mail.backends.smtp import EmailBackend

    from waypost.tools.connectors import smtp

    sender = sender or _default_sender()
    recipients = list(dict.fromkeys(addresses.parse(one).mailbox for one in message.recipients()))
    if not recipients:
        raise DoNotRetry("The mail has no recipient.")
    message.from_email = str(sender)
    message.extra_headers["Message-ID"] = message_id = f"<{key}@{sender.mailbox.rpartition('@')[2]}>"
    try:
        data = message.message().as_bytes()
    except (ValueError, TypeError) as error:
        raise DoNotRetry(f"The mail cannot be put together: {error}") from None
    backend, refused = _backend(url, seconds), {}
    if isinstance(backend, EmailBackend):
        refused = smtp.deliver(backend, sender.mailbox, recipients, data)
    else:
        backend.send_messages([message])
    return SentMail(message_id, [one for one in recipients if one not in refused], refused)


def _parsed(given: Recipients) -> list[str]:
    return [str(addresses.parse(one)) for one in ([given] if isinstance(given, str) else given)]


def _body(text: object) -> str:
    if not isinstance(text, str):
        raise DoNotRetry(f"A mail's body must be text, not {text!r:.60}.")
    return text.replace("\0", "").encode(errors="replace").decode()


def _bytes(content: bytes | Artifact) -> bytes:
    if not isinstance(content, Artifact):
        return content
    if content.size > limits.VALUE_BYTES:
        raise DoNotRetry(f"{content.name} takes {content.size:,} bytes, which is too large for a mail. Send a link.")
    try:
        return content.read()
    except StorageError as error:
        raise Retry(str(error)) from None
    except LookupError as error:
        raise DoNotRetry(str(error)) from None


def _default_sender() -> Address:
    from django.conf import settings

    try:
        return addresses.parse(settings.DEFAULT_FROM_EMAIL)
    except DoNotRetry as error:
        raise Retry(f"DEFAULT_FROM_EMAIL is wrong: {error}") from None


def _backend(url: Secret | None, seconds: float) -> Any:
    from django.core import mail
    from django.core.mail.backends.smtp import EmailBackend
    from environ import Env

    if url is None:
        # Django 6.1 brought `mailers`, and warns of the older way.
        backend = mail.mailers.default if hasattr(mail, "mailers") else mail.get_connection()
        if isinstance(backend, EmailBackend):
            backend.timeout = seconds
        return backend
    address = Redactor().reveal(url)
    try:
        config = Env.email_url_config(address) if address.startswith(SMTP_SCHEMES) else {}
    except ValueError:
        config = {}
    if not config.get("EMAIL_HOST"):
        raise Retry(f"{url.variable} must look like smtp+tls://USER:PASSWORD@HOST:587.")
    tls, ssl = bool(config.get("EMAIL_USE_TLS")), bool(config.get("EMAIL_USE_SSL"))
    # Every option is given, or Django would fill the gaps with the credentials of EMAIL_URL.
    return EmailBackend(
        alias="waypost",
        host=config["EMAIL_HOST"],
        port=config.get("EMAIL_PORT") or (465 if ssl else 587 if tls else 25),
        username=config.get("EMAIL_HOST_USER") or "",
        password=config.get("EMAIL_HOST_PASSWORD") or "",
        use_tls=tls,
        use_ssl=ssl,
        timeout=seconds,
    )
