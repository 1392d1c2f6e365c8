"""Identities go by their tool's name. One that is held under a name that the code has lost may be a renamed tool's."""

from django.db import transaction
from django.db.models import Count, F, QuerySet

from waypost.runs.declarations import registry
from waypost.runs.errors import Refused
from waypost.runs.models import Reason, Run, Wait
from waypost.runs.state import events, waits
from waypost.tools.definitions import UNREGISTERED
from waypost.tools.effects import ledger
from waypost.tools.models import Effect, RetiredTool
from waypost.tools.models.effect import CLAIMING


def holders() -> QuerySet[Effect]:
    return Effect.objects.filter(status__in=CLAIMING).exclude(once="")


def _declared() -> set[str]:
    return {tool.name for tool in registry.everything("tool") if getattr(tool, "once", None)}


def is_renamed(old: str, new: str) -> bool:
    return old == new or RetiredTool.objects.filter(name=old, successor=new).exists()


def may_be_renamed(effect: Effect, caller: Run) -> bool:
    """Whether nobody knows what has become of this effect's tool."""
    # A tool that is made inside a run is missing from every process that has not come to that line yet.
    if effect.tool_version == UNREGISTERED and not Run.objects.filter(effects=effect, agent=caller.agent).exists():
        return False
    return effect.tool not in _declared() and not _accounted_for().filter(name=effect.tool).exists()


def _accounted_for() -> QuerySet[RetiredTool]:
    """A successor that has gone in its turn leaves the question open again."""
    return RetiredTool.objects.filter(successor__in=["", *_declared()])


def orphaned() -> dict[str, int]:
    """How many identities each such tool holds."""
    known = {*_declared(), *_accounted_for().values_list("name", flat=True)}
    lost = holders().exclude(tool__in=known).exclude(tool_version=UNREGISTERED)
    return dict(lost.values_list("tool").annotate(Count("id")).order_by("tool"))


def advice(tool: str) -> str:
    return (
        f'If it was renamed, keep name="{tool}" in the code, or say so: `retire {tool} --renamed-to NEW`. '
        f"If it is gone for good, or other workers serve it: `retire {tool}`."
    )


@transaction.atomic
def retire(name: str, successor: str = "", *, actor: str = "", note: str = "") -> int:
    """Returns how many identities the tool holds."""
    held, earlier = holders().filter(tool=name).count(), RetiredTool.objects.filter(successor=name)
    if not held and not earlier.exists():
        raise Refused(f"No tool named {name!r} holds a once= identity, so there is nothing to retire.")
    if name in _declared():
        raise Refused(f"Tool {name} is still declared with once= in this code. Run this with the code that lacks it.")
    if successor and successor not in _declared():
        known = ", ".join(sorted(_declared())) or "none"
        raise Refused(f"This code has no tool {successor!r} with once=. Those that it has: {known}.")
    names = [name, *earlier.values_list("name", flat=True)]
    earlier.update(successor=successor)
    RetiredTool.objects.update_or_create(name=name, defaults={"successor": successor})
    RetiredTool.objects.filter(name=F("successor")).delete()
    events.log(None, "tool.retired", actor=actor, tool=name, successor=successor, note=note)
    for one in names:
        waits.schedule(Wait.objects.filter(reason=Reason.EFFECT_CONFLICT, topic__startswith=ledger.once_topic(one, "")))
    return held
