"""A real SMTP server on loopback that misbehaves on request."""

import asyncio
import email
import email.policy
import threading
from collections import deque

import pytest
from aiosmtpd.smtp import SMTP, AuthResult


class MailServer:
    """`refusals` holds replies by recipient. `script` holds what to do with the next messages: a reply to give,
    "drop" (keep it, then hang up) or "rude" (keep it, confirm, and hang up before QUIT)."""

    def __init__(self):
        self.refusals = {}
        self.script = deque()
        self.hangs_up_at_recipient = 0
        self.password = None
        self.offered = []
        self.kept = []
        self.loop = asyncio.new_event_loop()
        self.server = self.loop.run_until_complete(self.loop.create_server(self._protocol, "127.0.0.1", 0))
        self.port = self.server.sockets[0].getsockname()[1]
        self.url = f"smtp://127.0.0.1:{self.port}"

    def _protocol(self):
        return SMTP(self, hostname="test", loop=self.loop, authenticator=self._sign_in, auth_require_tls=False)

    def _sign_in(self, server, session, envelope, mechanism, given):
        fits = given.password.decode() == self.password
        return AuthResult(success=fits, handled=False, message=None if fits else f"535 not {given.password.decode()}")

    async def handle_RCPT(self, server, session, envelope, address, options):
        if self.hangs_up_at_recipient:
            self.hangs_up_at_recipient -= 1
            server.transport.abort()
        if address not in self.refusals:
            envelope.rcpt_tos.append(address)
        return self.refusals.get(address, "250 OK")

    async def handle_DATA(self, server, session, envelope):
        message = email.message_from_bytes(envelope.content.replace(b"\r\n", b"\n"), policy=email.policy.default)
        message.recipients = envelope.rcpt_tos
        self.offered.append(message)
        order = self.script.popleft() if self.script else "250 OK"
        if order[0] not in "45":
            self.kept.append(message)
        if order == "rude":
            await server.push("250 OK")
        if order in ("drop", "rude"):
            server.transport.close()
        return order


@pytest.fixture
def mail_server(settings):
    """Django's mail settings point at it."""
    server = MailServer()
    thread = threading.Thread(target=server.loop.run_forever, daemon=True)
    thread.start()
    settings.EMAIL_BACKEND = "django.core.mail.backends.smtp.EmailBackend"
    settings.EMAIL_HOST, settings.EMAIL_PORT = "127.0.0.1", server.port
    yield server
    server.loop.call_soon_threadsafe(server.loop.stop)
    thread.join()
    server.server.close()
    for task in asyncio.all_tasks(server.loop):
        task.cancel()
    server.loop.run_until_complete(asyncio.sleep(0))
    server.loop.close()
