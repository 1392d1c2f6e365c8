"""Hands a message to an SMTP server stage by stage, because only the stage says whether it can have been taken."""

import re
import smtplib
from contextlib import suppress

from django.core.mail.backends.smtp import EmailBackend

from waypost.runs.errors import DoNotRetry, OutcomeUnknown, Retry, describe
from waypost.tools.connectors.urls import ascii_domain
from waypost.tools.secrets import Redactor

NEEDS_SIGN_IN = 530


def deliver(backend: EmailBackend, sender: str, recipients: list[str], message: bytes) -> dict[str, str]:
    """Returns the server's reply for each recipient that it refused. The others have been accepted."""
    redactor = Redactor()
    redactor.hide(backend.password or "")
    try:
        try:
            backend.host = ascii_domain(backend.host)
            backend.open()
            assert backend.connection is not None
            refused = _envelope(backend.connection, sender, recipients, redactor)
        except (OSError, UnicodeError) as error:
            raise Retry(f"The mail was not sent: {redactor.text(describe(error))}") from None
        _data(backend.connection, message, redactor)
        return refused
    finally:
        _hang_up(backend)


def _envelope(server: smtplib.SMTP, sender: str, recipients: list[str], redactor: Redactor) -> dict[str, str]:
    server.ehlo_or_helo_if_needed()
    code, text = server.mail(sender, ["BODY=8BITMIME"] if server.has_extn("8bitmime") else [])
    if code != 250:
        raise _refusal([code], f"the sender {sender}: {_reply(code, text, redactor)}")
    replies = {recipient: server.rcpt(recipient) for recipient in recipients}
    refused = {name: _reply(*reply, redactor) for name, reply in replies.items() if reply[0] not in (250, 251)}
    if len(refused) == len(recipients):
        reasons = "; ".join(f"{name}: {reply}" for name, reply in list(refused.items())[:5])
        raise _refusal([code for code, _ in replies.values()], f"every recipient ({reasons})")
    code, text = server.docmd("DATA")
    if code != 354:
        raise _refusal([code], f"the message: {_reply(code, text, redactor)}")
    return refused


def _data(server: smtplib.SMTP, message: bytes, redactor: Redactor) -> None:
    lines = (b"." + line if line.startswith(b".") else line for line in message.splitlines())
    try:
        server.send(b"\r\n".join([*lines, b".", b""]))
        code, text = server.getreply()
    except OSError as error:
        raise OutcomeUnknown(f"The mail was handed over, but no reply came: {redactor.text(describe(error))}") from None
    if 400 <= code < 600:
        raise _refusal([code], f"the message: {_reply(code, text, redactor)}")
    if not 200 <= code < 300:
        raise OutcomeUnknown(f"The mail was handed over, but the reply makes no sense: {_reply(code, text, redactor)}")


def _refusal(codes: list[int], what: str) -> Exception:
    for_good = all(code >= 500 and code != NEEDS_SIGN_IN for code in codes)
    return (DoNotRetry if for_good else Retry)(f"The mail server refused {what}")


def _reply(code: int, text: bytes, redactor: Redactor) -> str:
    return re.sub(r"\s+", " ", f"{code} {redactor.text(text.decode(errors='replace'))}")[:300]


def _hang_up(backend: EmailBackend) -> None:
    """The outcome is settled by now, so QUIT gets no say in it, and no time."""
    if (server := backend.connection) is not None:
        with suppress(OSError):
            server.putcmd("QUIT")
        with suppress(OSError):
            server.close()
        backend.connection = None
