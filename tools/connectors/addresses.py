"""Checks what goes into a mail's headers, so that no value can add a header or a recipient."""

import re
from email.policy import Policy
from email.utils import formataddr
from typing import NamedTuple

from waypost.runs.errors import DoNotRetry
from waypost.tools.connectors.urls import ascii_domain

# All that some mail software takes for the end of a line, other controls, and text that cannot be encoded.
UNFIT = re.compile("[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")
# Mail software decodes these in headers, and they can hide any of the above.
ENCODED_WORD = re.compile(r"=\?[^?]*\?[bq]\?", re.IGNORECASE)
NAMED = re.compile(r'(?:"([^"\\]*)"|([^"<>@,;]*?))\s*<([^<>]*)>')
LOCAL_PART = re.compile(r"[\w#$&'*+/=^`{}~-]+(\.[\w#$&'*+/=^`{}~-]+)*", re.ASCII)
DOMAIN = re.compile(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?(\.[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?)*", re.IGNORECASE)


class Address(NamedTuple):
    name: str
    mailbox: str

    def __str__(self) -> str:
        return formataddr(self)


class _Verbatim(str):
    """A header object, which the email package stores as it is and asks to fold itself."""

    name: str

    def fold(self, *, policy: Policy) -> str:
        return f"{self.name}: {self}{policy.linesep}"


def message_ids(name: str, ids: str) -> str:
    """The value of a header that names messages. As plain text, a long id would be encoded, and match no thread."""
    if not ids.isascii():
        return ids
    value = _Verbatim(ids.strip())
    value.name = name
    return value


def header(text: object, what: str) -> str:
    if not isinstance(text, str) or len(text) > 900 or UNFIT.search(text) or ENCODED_WORD.search(text):
        raise DoNotRetry(f"{what} must be one line of plain text, up to 900 characters, not {text!r:.80}.")
    return text


def parse(text: object) -> Address:
    name, mailbox = "", header(text, "A mail address").strip()
    if named := NAMED.fullmatch(mailbox):
        name, mailbox = named[1] or named[2] or "", named[3]
    local, _, domain = mailbox.rpartition("@")
    try:
        domain = ascii_domain(domain)
    except UnicodeError:
        domain = ""
    if not LOCAL_PART.fullmatch(local) or not DOMAIN.fullmatch(domain) or len(local) + len(domain) > 253:
        raise DoNotRetry(f"{text!r:.80} is not one mail address, such as ap@example.com or Payables <ap@example.com>.")
    return Address(name, f"{local}@{domain.lower()}")
