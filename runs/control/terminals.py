"""Keeps a run and its descendants for one `run` command, and gives them back."""

from contextlib import suppress

from django.db import transaction

from waypost.runs import conf
from waypost.runs.control import operating
from waypost.runs.database import clock
from waypost.runs.errors import Refused
from waypost.runs.models import Run, Terminal


def keep(run: Run, owner: str) -> None:
    fields = {"owner": owner, "expires_at": clock.expression(conf.lease())}
    terminal, is_new = Terminal.objects.get_or_create(tree_id=run.tree_id, defaults=fields)
    if not is_new:
        raise Refused(f"Run {run.id} is in another terminal ({terminal}).")


@transaction.atomic
def give_back(terminal: Terminal, *, pausing: str = "", actor: str = "") -> None:
    """`pausing` says why no worker is to go on with what somebody has just stopped."""
    is_held = Terminal.objects.filter(tree_id=terminal.tree_id, owner=terminal.owner).delete()[0]
    if is_held and pausing and (run := Run.objects.filter(id=terminal.tree_id).first()):
        with suppress(Refused):  # It has ended, or is paused already.
            operating.pause(run, actor=actor, note=pausing)
