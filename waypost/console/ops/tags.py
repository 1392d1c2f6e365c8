"""Tags and filters of the operators' and admins' pages."""

import re

from django import template
from django.utils.safestring import SafeString, mark_safe

from waypost.console.ops import budget, narration, words
from waypost.console.tags import badge
from waypost.display.characters import visible
from waypost.runs.budgets import dollars
from waypost.runs.models import Run, Step
from waypost.tools.models import Hold

UUID = re.compile(r"\b([0-9a-f]{8})(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b(?![.\d]* --)")
COMMAND = re.compile(r"`((?:waypost|resume|resolve|cancel|approve|reject|--[a-z-]+)(?: [^`]*)?)`")

register = template.Library()

register.filter("reason_title", words.reason_title)
register.filter("headline", narration.headline)
register.filter("facts", narration.facts)
register.filter("dollars", dollars)
register.simple_tag(budget.gauges, name="budget_gauges")


@register.filter
def via(name: str) -> str:
    return narration.VIA.get(name, "")


@register.filter
def told(sentence: str, longest: int = 0) -> SafeString:
    """One of the engine's sentences: with ids cut to the start by which the console names things, commands as code."""
    sentence = UUID.sub(r"\1", sentence)
    if longest and len(sentence) > longest:
        sentence = _first_sentences(sentence, longest)
    return mark_safe(COMMAND.sub(r"<code>\1</code>", visible(sentence)))


def _first_sentences(text: str, longest: int) -> str:
    end = text.rfind(". ", longest // 3, longest)
    return text[: end + 1] if end > 0 else text[: longest - 1] + "…"


@register.filter
def branch(key: str) -> str:
    """Where in the run a call was made: the labels of its branches and turns."""
    return " / ".join(re.findall(r"\[([^\]]*)\]/", key))


@register.filter
def call_name(key: str) -> str:
    return key.rpartition("]/")[2].partition("#")[0]


@register.filter
def step_name(step: Step) -> str:
    if step.kind == "turn":
        return f"end of turn {step.key.rpartition('@')[2]}"
    if step.kind == "child":
        return f"result of child {step.name.partition(':')[2][:8]}"
    if step.kind == "spawn":
        return step.name.replace(":", " ", 2)
    count = step.key.rpartition("#")[2]
    return f"{step.name} #{count}" if count.isdecimal() and int(count) else step.name


@register.simple_tag
def current_hold() -> Hold | None:
    return Hold.objects.first()


@register.simple_tag
def run_badge(run: Run) -> str:
    return badge(run.status, f"{run.status} · {run.reason}" if run.reason else run.status)
