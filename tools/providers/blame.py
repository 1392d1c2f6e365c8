"""Tells a request that its provider will never serve from a provider that serves nobody. Their replies look alike."""

from datetime import datetime, timedelta

from django.db.models import Q

from waypost.runs.models import Charge

Outcome = Charge.Outcome

# How often a call is excused in any case. On a busy account, ordinary calls are throttled several times running.
EXCUSED = {Outcome.OUTAGE: 2, Outcome.ACCOUNT: 2, Outcome.THROTTLED: 4}
SERVED = (Outcome.ANSWERED, Outcome.INVALID, Outcome.CUT_OFF)
# How long a doubtful reply is believed while no other call shows how the provider is doing.
PATIENCE = timedelta(minutes=30)


def is_requests_own(charge: Charge, outcome: str, now: datetime, *, doubtful: bool) -> bool:
    this_call = Q(run_id=charge.run_id, step_key=charge.step_key)
    # One model or tool can be out while its provider's others work.
    alike = Charge.objects.filter(Q(model=charge.model) if charge.model else Q(name=charge.name))
    alike = alike.filter(provider=charge.provider)
    earlier = list(alike.filter(this_call, outcome=outcome).order_by("at").values_list("at", flat=True))
    if len(earlier) < EXCUSED[Outcome(outcome)]:
        return False
    others = alike.filter(at__gt=earlier[0], outcome__in=(*SERVED, *EXCUSED)).exclude(this_call)
    if latest := others.order_by("-at").values_list("outcome", flat=True).first():
        return latest in SERVED
    return doubtful and now - earlier[0] > PATIENCE
