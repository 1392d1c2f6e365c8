"""Where replay finds that the code no longer makes the calls that were recorded.

From the first difference on no branch starts new work, but replay goes on, so that an operator sees and accepts
all the differences at once.
"""

import shlex

from django.db.models import Q

from waypost.runs.engine.saved_steps import SavedStep
from waypost.runs.engine.scope import FALLBACK_SCOPE, Scope
from waypost.runs.engine.session import Divergence, Session
from waypost.runs.models import Reason, Step
from waypost.runs.models.step import UNVISITED, WROTE
from waypost.runs.state import seam

ACTIONS = ("tool", "spawn")
SHOWN = 3


def wants_description(session: Session) -> bool:
    return len(session.divergences) < SHOWN


def to_visit(session: Session, prefix: str = "") -> set[str]:
    """The recorded calls that a scope must come across. The call that fell back stands for its fallback's actions."""
    saved_steps = session.saved
    keys = {
        prefix + saved.key.removeprefix(prefix).partition(FALLBACK_SCOPE)[0]
        for saved in list(saved_steps.values())
        if _may_have_acted(saved) and saved.key.startswith(prefix)
    }
    return {key for key in keys if key in saved_steps and UNVISITED not in (saved_steps[key].stored_marks or ())}


def _may_have_acted(saved: SavedStep) -> bool:
    # A loop's last turn stands for the actions of all its finished turns, which replay does not load.
    return saved.kind in ACTIONS or (saved.kind == "turn" and saved.finished) or WROTE in (saved.stored_marks or ())


def _that_acted(session: Session, missed: set[str]) -> list[str]:
    """Leaves out the loops that made no action."""
    idle = {key.rpartition("@")[0]: key for key in missed if session.saved[key].kind == "turn"}
    if idle:
        folded = Step.objects.filter(
            Q(kind__in=ACTIONS) | Q(marks__contains=[WROTE]), run=session.run, folded=True
        ).values_list("key", flat=True)
        for key in session.journal.read(lambda: list(folded.all())):
            while key := key.rpartition("[")[0]:
                idle.pop(key, None)
    return sorted(missed - set(idle.values()))


def note_unvisited(session: Session, step: str, missed: set[str]) -> None:
    if acted := _that_acted(session, missed):
        description = (
            f"The code starts a new {step}, but no longer makes the recorded {_listed(acted)}, "
            "so it might repeat an action."
        )
        session.divergences.append(Divergence(tuple(acted), UNVISITED, description))


def note_passed_over(scope: Scope) -> None:
    """As the agent ends. Its result would deny a write that it made, or drop one that a person approved."""
    session = scope.session
    if not scope.unvisited:
        return
    counting = session.journal.read(lambda: _spawned(session) | seam.above.sent_or_approved(session.run))
    # The step that fell back stands for its fallback's actions, and a loop's last turn for those of all its turns.
    starts = {
        key: key.rpartition("@")[0] + "[" if session.saved[key].kind == "turn" else key + FALLBACK_SCOPE
        for key in scope.unvisited
    }
    enclosing = {key[: place + 1] for key in counting for place, mark in enumerate(key) if mark in "[/"}
    if missed := sorted(key for key, start in starts.items() if key in counting or start in enclosing):
        description = (
            f"The agent came to its end without the recorded {_listed(missed)}, which went out or was approved. Its "
            "code has changed, or takes another path on replay: through the clock, or a variable that branches share."
        )
        session.divergences.append(Divergence(tuple(missed), UNVISITED, description))


def _spawned(session: Session) -> set[str]:
    return set(session.run.steps.filter(kind="spawn", status=Step.Status.VERIFIED).values_list("key", flat=True))


def _listed(keys: list[str]) -> str:
    return ", ".join(keys[:SHOWN]) + (f" and {len(keys) - SHOWN} more" if len(keys) > SHOWN else "")


def block_if_any(session: Session) -> None:
    found = session.divergences
    if not found:
        return
    more = f" {len(found) - SHOWN} more calls differ." if len(found) > SHOWN else ""
    if session.run.forked_from:
        again = f"fork {session.run.short_id} --from {shlex.quote(found[0].keys[0])}"
        more += f" It is a fork: `{again}` makes that call as the code now has it, and repeats no write unasked."
    session.halt(
        Reason.CODE_CHANGED,
        " ".join(one.description for one in found[:SHOWN])
        + f"{more} A developer can restore the code, or an operator can go on with the recorded values and let new "
        "calls be made: `resume --accept`.",
        changes=list({(key, one.token) for one in found for key in one.keys}),
    )
