"""The summary as a mail, sent through Django's mail back end."""

import smtplib
import socket
from pathlib import Path
from typing import Annotated, Any

from django.core.mail import send_mail

from waypost import Retry

from .summary import Summary


class _LooksLikeAnAddress:
    """Does what pydantic's `Field(pattern=)` does. Every `submit` loads this example, and would pay for that import."""

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        return handler(source) | {"pattern": r"^[\w.+'-]+@[\w-]+(\.[\w-]+)*$"}


Address = Annotated[str, _LooksLikeAnAddress()]

# These come before the message is handed over. After any other error it may have been delivered.
NOT_SENT = (
    ConnectionRefusedError,
    socket.gaierror,
    smtplib.SMTPAuthenticationError,
    smtplib.SMTPConnectError,
    smtplib.SMTPRecipientsRefused,
    smtplib.SMTPSenderRefused,
)


def send(to: str, out: Path, summary: Summary) -> None:
    subject = f"Reconciled {sum(summary.findings.values())} files: {summary.posted} posted"
    try:
        send_mail(subject, _body(out, summary), from_email=None, recipient_list=[to])
    except NOT_SENT as error:
        raise Retry(f"The mail server did not take the summary for {to}: {error}") from error


def _body(out: Path, summary: Summary) -> str:
    sections = {
        "Findings": [f"{name}: {count}" for name, count in summary.findings.items()],
        f"Postings to {out}": [
            f"posted: {summary.posted}",
            f"posted by an earlier run: {summary.already_posted}",
            f"rejected: {summary.rejected}",
            f"timed out: {summary.timed_out}",
        ],
        "Not posted": [f"{file}: {reason}" for file, reason in summary.not_posted.items()],
        "Set aside": [f"{file}: {reason}" for file, reason in summary.set_aside.items()],
        "Posted, but no longer in the file": summary.missing_from_out,
        "Folders that were not searched": summary.skipped_folders,
    }
    body = "\n\n".join("\n  ".join([title, *lines]) for title, lines in sections.items() if lines)
    return body.encode(errors="backslashreplace").decode() + "\n"
