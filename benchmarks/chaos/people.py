"""Stands in for people, but only where one is meant to be needed. Any other block stays, and counts as stuck."""

from collections import Counter
from contextlib import suppress

from django.db.models import Q

from benchmarks.chaos.receiver import Receiver
from waypost.approvals.models import Request
from waypost.runs.control import operating
from waypost.runs.errors import Refused
from waypost.runs.models import Reason, Run, Wait
from waypost.testing.sandbox import approve_fully
from waypost.tools.effects import resolving
from waypost.tools.models import Effect

RESUMED = Q(reason=Reason.CRASH_LOOP) | Q(reason=Reason.ERROR, detail__contains="An operator can make room")
# A run that a fork has cancelled sends nothing again, which is the only recovery that the other two declare.
RESOLVED = Q(tool="undeclared") | Q(tool__in=("keyed", "repeatable"), run__stop=Run.Stop.CANCEL)


def stand_in(receiver: Receiver, done: Counter[str]) -> None:
    for request in Request.objects.filter(status=Request.Status.PENDING):
        with suppress(Refused):  # A fork may have withdrawn it.
            approve_fully(request, None)
            done["approved"] += 1
    blocks = Wait.objects.filter(closed_at=None)
    unknown = blocks.filter(reason=Reason.EFFECT_UNKNOWN).values_list("topic", flat=True)
    for effect in Effect.objects.filter(RESOLVED, id__in=list(unknown)):
        with suppress(Refused):  # A late result may have come.
            if effect.key in receiver.booked_at:
                resolving.happened(effect, effect.shown_arguments["what"])
            else:
                resolving.did_not_happen(effect, effect.attempt)
            done["resolved" if effect.tool == "undeclared" else "resolved_after_cancel"] += 1
    for wait in blocks.filter(RESUMED):
        with suppress(Refused):
            operating.resume(wait.run)
            done["resumed_after_crash_loop" if wait.reason == Reason.CRASH_LOOP else "resumed_after_full_disk"] += 1
