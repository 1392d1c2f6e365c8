"""Only for trying the example out. A real project has its database, its web server and `./manage.py worker`."""

import io
import secrets
import subprocess
import sys
import threading
import time
from argparse import ArgumentParser
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from django.conf import settings
from django.contrib.auth.hashers import make_password
from django.contrib.auth.models import User
from django.core.management import BaseCommand, CommandError, call_command
from django.core.servers.basehttp import ThreadedWSGIServer, WSGIRequestHandler
from django.core.wsgi import get_wsgi_application
from django.db import connection

from support import scripted, shops
from waypost.examples.scripted_model import serving
from waypost.local import SetupError
from waypost.local.home import Home
from waypost.local.postgres import Postgres
from waypost.local.supervisor import StopSignals
from waypost.management.commands.up import add_port_argument
from waypost.runs import conf
from waypost.runs.models import Tenant
from waypost.tools.models import LanguageModel

SCRIPTED = "scripted-not-a-real-model"

quietly = partial(call_command, stdout=io.StringIO(), stderr=io.StringIO())


class Command(BaseCommand):
    help = "Run the example: PostgreSQL unless CHAT_DATABASE_URL is set, two shops, a worker and the site."
    requires_system_checks = ()

    def add_arguments(self, parser: ArgumentParser) -> None:
        add_port_argument(parser)

    def handle(self, *, port: int, **options: Any) -> None:
        with StopSignals() as signals, ExitStack() as running:
            try:
                server = running.enter_context(ThreadedWSGIServer(("127.0.0.1", port), WSGIRequestHandler))
            except OSError as error:
                raise CommandError(f"Port {port} cannot be used ({error.strerror}). Choose one with --port.") from None
            try:
                if settings.DATABASE_IS_PRIVATE:
                    running.enter_context(_postgres())
            except SetupError as error:
                raise CommandError(error) from None
            quietly("migrate")
            logins, model = _open_shops(), running.enter_context(_model())
            # In a session of its own, so that Ctrl-C reaches it once, and it finishes its steps.
            worker = subprocess.Popen([sys.executable, sys.argv[0], "worker"], start_new_session=True)
            running.callback(worker.wait)
            running.callback(worker.terminate)
            server.set_app(get_wsgi_application())
            threading.Thread(target=server.serve_forever, daemon=True).start()
            running.callback(server.shutdown)
            address = f"http://127.0.0.1:{server.server_port}/"
            print(f"\nThe shops are ready at {address}", logins, model, "Ctrl-C stops it.\n", sep="\n", flush=True)
            while not signals.received():
                if worker.poll() is not None:
                    raise CommandError("The worker has stopped.")
                time.sleep(0.1)


@contextmanager
def _postgres() -> Iterator[None]:
    postgres = Postgres(home := Home(settings.WAYPOST_HOME))
    with home.lock():
        postgres.stop_orphan()
        try:
            postgres.start()
            connection.settings_dict.update(conf.database(postgres.url))  # It had no port until now.
            yield
        finally:
            postgres.stop()


def _open_shops() -> str:
    """Each is a tenant with one reviewer."""
    hashed = make_password(password := secrets.token_hex(6))
    for shop in shops.NAMES:
        if not Tenant.objects.filter(name=shop).exists():
            quietly("tenant", "add", shop)
        User.objects.update_or_create(username=f"{shop}-reviewer", defaults={"password": hashed})
        quietly("adduser", f"{shop}-reviewer", "--role=reviewer", f"--tenant={shop}")
    return f"  Reviewers: {', '.join(f'{shop}-reviewer' for shop in shops.NAMES)}\n  Password: {password}"


@contextmanager
def _model() -> Iterator[str]:
    """The script is stored only while it runs, since a stored model would come before WAYPOST_MODEL."""
    script = LanguageModel.objects.filter(name="default", model_id=SCRIPTED)
    script.delete()
    stored = LanguageModel.objects.filter(name="default").first()
    if real := stored.spec if stored else settings.WAYPOST_MODEL:
        yield f"  Model: {real}"
        return
    with serving(scripted.Script) as url:
        fields = [f"model=openai-compatible:{SCRIPTED}", f"base_url={url}", "input_price=0", "output_price=0"]
        quietly("models", "default", *fields)
        try:
            yield "  Model: none, so a script answers. Set WAYPOST_MODEL for a real one."
        finally:
            script.delete()
