"""One run: why it is where it is, what moves it, and a tab for each of its parts."""

from typing import Any
from uuid import UUID

from django.db.models import Count
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404
from django.views.decorators.http import require_safe

from waypost.approvals.models import Request
from waypost.console import tree
from waypost.console.counting import count
from waypost.console.ops import actions, forks, live_output, run_tabs, stuck
from waypost.console.rendering import render
from waypost.display.keys import ID
from waypost.runs.control.explain import explanation
from waypost.runs.control.operating import OWN_PAUSE, UNDO_QUESTION
from waypost.runs.declarations import registry
from waypost.runs.declarations.definitions import AgentDefinition
from waypost.runs.engine import grants
from waypost.runs.models import Reason, Run, Wait
from waypost.runs.state import chains, under_way, waits
from waypost.tools.llm import catalog

WAITS_SHOWN = 8


@require_safe
def run_page(request: HttpRequest, id: UUID) -> HttpResponse:
    related = Run.objects.select_related("submitted_by", "policy", "parent")
    run = get_object_or_404(related.defer("input", "result", "parent__input", "parent__result"), id=id)
    open_waits = list(waits.open_for(run.id).order_by("id"))
    blocks = {wait.reason for wait in open_waits if wait.blocks}
    effects, members = run_tabs.effects_of(run), tree.of(run.id)
    context = {
        "run": run,
        "explanation": explanation(run),
        "under_way": [(call.key, call.age) for call in under_way.of(run)],
        "waits": sorted(open_waits, key=lambda wait: not wait.blocks)[:WAITS_SHOWN],
        "more_waits": max(len(open_waits) - WAITS_SHOWN, 0),
        "only_wait": open_waits[0] if len(open_waits) == 1 else None,
        "blocks": blocks,
        "has_own_pause": any(wait.key == OWN_PAUSE for wait in open_waits),
        "remedies": _remedies(open_waits),
        "stuck_effects": _stuck_effects(open_waits),
        "went_out": list(effects.values("tool", "status").annotate(count=Count("id")).order_by("tool", "status")[:30]),
        "duplicates": list(stuck.unchecked_duplicates().filter(run__in=members).defer("arguments")[:WAITS_SHOWN]),
        "unknown": count(stuck.unknown_effects().filter(run__in=members)),
        "pending": count(run_tabs.requests_of(run).filter(status=Request.Status.PENDING)),
        "needs_model": any(wait.topic == catalog.TOPIC for wait in open_waits),
        "relatives": forks.relatives(run),
        "chain": _chain(run) if run.chain_id else None,
        "stream_start": live_output.start_of(run),
        "permissions": _permissions(run),
    }
    return render(request, "waypost/ops/run.html", context | run_tabs.context(request, run), as_is=["tab_template"])


def _chain(run: Run) -> dict[str, Any]:
    latest = chains.current(run)
    later = Run.objects.filter(chain_id=run.chain_id, link__gt=run.link).defer("input", "result")
    return {
        "first": chains.first(run),
        "earlier": chains.before(run).order_by("link").last(),
        "later": later.order_by("link", "created_at").first(),
        "latest": latest,
        "number": run.link + 1,
        "length": latest.link + 1,
    }


def _remedies(open_waits: list[Wait]) -> list[actions.Action]:
    """Accepting is offered only where there is a change to accept. The hold on writes has its own button."""
    blocks = [wait for wait in open_waits if wait.blocks and not wait.is_hold]
    offered = {one.name for wait in blocks for one in actions.remedies(wait.reason, has_changes="changes" in wait.data)}
    if not any(wait.can_be_accepted or wait.reason == Reason.VERSION_MISSING for wait in open_waits):
        offered.discard("accept")
    if any(wait.key == UNDO_QUESTION for wait in blocks):
        offered = {"accept", "cancel"}
    elif all(wait.needs_acceptance for wait in blocks):
        offered.discard("resume")
    return [action for name, action in actions.ACTIONS.items() if name in offered]


def _stuck_effects(open_waits: list[Wait]) -> set[str]:
    """The topics that name an effect for which a person can give the outcome or the result."""
    return {
        wait.topic
        for wait in open_waits
        if wait.reason in ("effect_unknown", "settling", "verification", "error", "tool") and ID.fullmatch(wait.topic)
    }


def _permissions(run: Run) -> dict[str, Any]:
    registry.load_if_possible()
    agent = registry.find("agent", run.agent, run.version)
    declared = grants.declared(run, agent if isinstance(agent, AgentDefinition) else None)
    limits = [tools for tools in (declared, grants.granted(run, declared)) if tools is not None]
    return {
        "known": agent is not None,
        "limited": bool(limits),
        "inherited": run.inherited_tools is not None,
        "tools": sorted(frozenset.intersection(*limits)) if limits else [],
    }
