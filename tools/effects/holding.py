"""The switch that holds all outside writes. Reads and steps go on; each write waits just before its intent."""

from typing import NoReturn

from django.db import transaction

from waypost.runs.database import clock
from waypost.runs.engine.live_step import LiveStep
from waypost.runs.errors import Refused
from waypost.runs.models import Reason, Wait
from waypost.runs.state import events, waits
from waypost.runs.text import clean, sentence
from waypost.tools.models import Hold

TOPIC = "hold"


@transaction.atomic
def hold(*, actor: str, reason: str) -> None:
    _, created = Hold.objects.get_or_create(
        defaults={"actor": actor, "reason": clean(reason), "since": clock.now()}, id=1
    )
    if not created:
        raise Refused("Outside writes are already on hold.")
    events.log(None, "writes.held", actor=actor, note=reason)


@transaction.atomic
def release(*, actor: str, reason: str = "") -> None:
    if not Hold.objects.all().delete()[0]:
        raise Refused("Outside writes are not on hold.")
    events.log(None, "writes.released", actor=actor, note=reason)
    waits.make_due(Reason.PAUSED, TOPIC)


def wait_or_hand_back(step: LiveStep) -> NoReturn:
    """After an intent was refused: for the hold, or because the run was paused or stopped."""

    def wait_if_held() -> Wait | None:
        # Locked, so that a release either comes first or finds this wait.
        if (held := Hold.objects.select_for_update().first()) is None:
            return None
        why = sentence(f"{held.actor} put all outside writes on hold: {held.reason}")
        if step.session.run.tenant:  # The reason may name another.
            why = "All outside writes are on hold."
        return step.add_wait(Reason.PAUSED, f"{why} {step} goes out when an admin lifts the hold.", topic=TOPIC)

    step.decide(wait_if_held)
    step.session.hand_back()
