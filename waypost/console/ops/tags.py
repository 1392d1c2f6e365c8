"""Tags and filters of the operators' and admins' pages."""

import re
from datetime import datetime

from django import template
from django.utils.safestring import SafeString, mark_safe

from waypost.console.ops import budget, narration, words
from waypost.console.tags import badge, moment
from waypost.display import keys
from waypost.display.characters import visible
from waypost.runs import conf, labels
from waypost.runs.budgets import dollars
from waypost.runs.models import Run, Step
from waypost.runs.models.step import CANCELLED
from waypost.tools.models import Hold

COMMAND = re.compile(rf"`((?:{words.PROGRAM}|resume|resolve|cancel|approve|reject|--[a-z-]+)(?: [^`]*)?)`")
TIME = re.compile(r"\b(2\d{3}-\d\d-\d\d \d\d:\d\d:\d\d) UTC\b")

register = template.Library()

register.filter("reason_title", words.reason_title)
register.filter("reason_advice", lambda reason: words.REASONS[reason][1])
register.filter("via", lambda name: narration.VIA.get(name, ""))
register.filter("branch", keys.branch_of)
register.filter("call_in_words", keys.call_in_words)
register.filter("for_a_page", words.for_a_page)
register.filter("headline", narration.headline)
register.filter("facts", narration.facts)
register.filter("dollars", dollars)
register.filter("written_labels", labels.written)
register.simple_tag(budget.gauges, name="budget_gauges")
register.simple_tag(conf.program)
register.simple_tag(lambda: Hold.objects.first(), name="current_hold")


@register.filter
def told(sentence: str, longest: int = 0) -> SafeString:
    """One of the engine's sentences as HTML."""
    sentence = words.for_a_page(sentence)
    if longest and len(sentence) > longest:
        sentence = _first_sentences(sentence, longest)
    return mark_safe(TIME.sub(_in_viewers_zone, COMMAND.sub(r"<code>\1</code>", visible(sentence))))


def _in_viewers_zone(found: re.Match[str]) -> str:
    try:
        return moment(datetime.fromisoformat(f"{found[1]}Z"))
    except ValueError:  # An agent's own text may only look like a time.
        return found[0]


def _first_sentences(text: str, longest: int) -> str:
    end = text.rfind(". ", longest // 3, longest)
    return text[: end + 1] if end > 0 else text[: longest - 1] + "…"


@register.filter
def step_name(step: Step) -> str:
    if step.kind == "turn":
        return f"end of turn {step.key.rpartition('@')[2]}"
    if step.kind == "child":
        verb, _, child = step.name.partition(":")
        return f"{'cancel' if verb == 'cancel' else 'result of'} child {child[:8]}"
    if step.kind == "loop":
        return "loop keeps all its turns"
    if step.kind == "spawn":
        return step.name.replace(":", " ", 2)
    count = step.key.rpartition("#")[2]
    return f"{step.name} #{count}" if count.isdecimal() and int(count) else step.name


@register.simple_tag
def step_badge(step: Step) -> str:
    return badge(step.status, "cancelled" if hasattr(step, "checkpoint") and step.checkpoint.via == CANCELLED else "")


@register.simple_tag
def run_badge(run: Run) -> str:
    return badge(run.status, f"{run.status} · {run.reason}" if run.reason else run.status)
