"""The subject and text of a message for people. What an agent or a model wrote cannot start a line of its own."""

from collections import Counter

from waypost.display.characters import spelled_out
from waypost.display.values import in_a_line
from waypost.notify.items import BLOCKED, FAILED, Item, link
from waypost.runs.database import clock
from waypost.runs.text import shortened

MOST_LISTED = 20
# Most urgent first, for one and for several.
HEADINGS = {
    "effect.duplicate": ("Duplicate effect", "duplicate effects"),
    BLOCKED: ("Run blocked", "blocks"),
    FAILED: ("Run failed", "failed runs"),
    "approval.escalated": ("Request escalated", "escalated requests"),
    "budget.warning": ("Budget at 80%", "budgets at 80%"),
    "approval.requested": ("Decision needed", "decisions needed"),
}


def subject(items: list[Item]) -> str:
    if len(items) == 1:
        (item,) = items
        about = f"{_where(item)}: {item.summary}" if item.request else _where(item)
        # "=?" would open an encoded word in a mail's header.
        return _line(f"[Waypost] {HEADINGS[item.type][0]} in {about}", 150).replace("=?", "= ?")
    counts = Counter(item.type for item in items)
    parts = (
        f"{counts[kind]:,} {several if counts[kind] > 1 else one.lower()}"
        for kind, (one, several) in HEADINGS.items()
        if counts[kind]
    )
    return f"[Waypost] {', '.join(parts)}"


def text(items: list[Item]) -> str:
    ordered = sorted(items, key=lambda item: list(HEADINGS).index(item.type))
    paragraphs = [_paragraph(item) for item in ordered[:MOST_LISTED]]
    if rest := ordered[MOST_LISTED:]:
        pages = dict.fromkeys(link("inbox/" if item.request else "runs/") for item in rest)
        paragraphs.append("\n".join([f"And {len(rest):,} more:", *pages]))
    return "\n\n".join(paragraphs) + "\n"


def _paragraph(item: Item) -> str:
    lines = [f"{HEADINGS[item.type][0]} in {_where(item)}: {_line(item.summary, 600)}"]
    if request := item.request:
        if request.kind == request.Kind.APPROVAL and item.facts["arguments"]:
            lines.append(_line(f"{request.tool} with {in_a_line(item.facts['arguments'], 300)}", 400))
        if group := item.facts.get("group"):
            lines.append(_line(f"Nobody decided in time, so {group} may decide too.", 300))
        if request.expires_at:
            lines.append(f"It expires at {clock.in_words(request.expires_at)}.")
    return "\n".join([*lines, item.url])


def _where(item: Item) -> str:
    return f"{item.run.agent} for {item.run.tenant}" if item.run.tenant else item.run.agent


def _line(words: str, limit: int) -> str:
    return shortened(spelled_out(" ".join(words.split())), limit)
