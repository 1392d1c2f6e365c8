import os
import secrets
from argparse import SUPPRESS, ArgumentParser
from typing import Any

from django.conf import settings
from django.contrib.auth.models import User
from django.db import transaction

from waypost.approvals import roles
from waypost.apps import DEMO_PASSWORD, EXAMPLE
from waypost.local.home import Home
from waypost.management.base import WaypostCommand
from waypost.management.commands.up import add_port_argument
from waypost.runs.declarations import registry
from waypost.runs.errors import Refused

USERNAME = "demo"


class Command(WaypostCommand):
    help = "Run everything as `up` does, with a login and the example waiting for your approval."
    prints_data = False

    def add_arguments(self, parser: ArgumentParser) -> None:
        add_port_argument(parser)
        parser.add_argument("--seed-only", metavar="MODEL_URL", help=SUPPRESS)  # How `demo` runs its own set-up.

    def handle(self, *, port: int, seed_only: str | None, **options: Any) -> None:
        if seed_only:
            self._seed(seed_only)
            return
        from waypost.examples import scripted_model
        from waypost.local.stack import Stack

        stack = Stack(port, with_worker=True)
        # For the processes that it starts.
        os.environ["WAYPOST_AGENTS"] = ",".join([*settings.WAYPOST_AGENTS, EXAMPLE])
        with scripted_model.serving() as model_url:
            stack.run(lambda: stack.run_command("demo", "--seed-only", model_url))

    def _seed(self, model_url: str) -> None:
        from waypost.examples import showcase_seed
        from waypost.examples.demo import seed

        password = ensure_login(Home(settings.WAYPOST_HOME))
        registry.load()
        for start in (lambda: seed(settings.WAYPOST_HOME), lambda: showcase_seed.seed(model_url)):
            try:
                start()
            except Refused as error:
                self.stdout.write(f"  Left out: {error}")
        self.stdout.write(f"  Username: {USERNAME}")
        self.stdout.write(
            f"  Password: {password or f'not the generated one; `changepassword {USERNAME}` sets another'}"
        )
        self.stdout.write("  On purpose: the runs named demo_* get into trouble, and one crashes its process once")
        self.stdout.write(
            "  Scripted: the model demo-scripted gives fixed answers from this machine, and costs nothing"
        )


@transaction.atomic
def ensure_login(home: Home) -> str | None:
    """Returns the password, or None when the account has another. An existing account is never changed."""
    if not (password := home.read(DEMO_PASSWORD)):
        password = secrets.token_hex(8)
        home.write(DEMO_PASSWORD, password)
    if user := User.objects.filter(username=USERNAME).first():
        return password if user.check_password(password) else None
    user = User.objects.create_user(USERNAME, password=password)
    user.groups.add(roles.group_named(roles.ADMIN))
    return password
