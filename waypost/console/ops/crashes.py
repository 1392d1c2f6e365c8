"""Which steps a crash cut short. A plain step has no row until it ends, so its own row cannot say."""

from dataclasses import dataclass

from django.db.models import Case, Exists, OuterRef, Q, Subquery, When

from waypost.display.keys import call_in_words
from waypost.runs.models import Event, Run, Step, Wait

KINDS = {"run.crashed": "Crashed", "run.interrupted": "Interrupted"}
MOST = 50


@dataclass(frozen=True)
class Crash:
    event: Event
    keys: list[str]
    # A worker that fell silent leaves no word of where it was. The first step to end afterwards is the likeliest.
    is_certain: bool

    @property
    def sentence(self) -> str:
        where = f" in {'' if self.is_certain else 'or just before '}{', '.join(map(call_in_words, self.keys[:3]))}"
        return f"{KINDS[self.event.kind]}{where if self.keys else ''}: {self.event.data['detail']}"

    @property
    def is_counted(self) -> bool:
        """Whether the step's own count of failures has it."""
        return self.event.data.get("loss") == "timed_out"


def of(run: Run, *conditions: Q) -> list[Crash]:
    """The newest, oldest first."""
    at = OuterRef(OuterRef("at"))
    waited = Wait.objects.filter(
        Q(closed_at=None) | Q(closed_at__gt=at), run=run, key=OuterRef("key"), opened_at__lt=at
    )
    unfinished = Step.objects.filter(Q(ended_at=None) | Q(ended_at__gt=OuterRef("at")), ~Exists(waited), run=run)
    events = run.events.filter(*conditions, kind__in=KINDS).annotate(
        likeliest=Case(When(key="", then=Subquery(unfinished.order_by("id").values("id")[:1])))
    )
    found = list(events.order_by("-id")[:MOST])
    steps = Step.objects.only("key", "started_at").in_bulk([event.likeliest for event in found if event.likeliest])
    return [_crash(event, steps.get(event.likeliest)) for event in reversed(found)]


def _crash(event: Event, likeliest: Step | None) -> Crash:
    if likeliest:
        return Crash(event, [likeliest.key], is_certain=likeliest.started_at < event.at)
    return Crash(event, [event.key, *event.data.get("also_in", ())] if event.key else [], is_certain=True)
