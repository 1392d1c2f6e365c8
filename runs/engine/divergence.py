"""Where replay finds that the code no longer makes the calls that were recorded.

From the first difference on no branch starts new work, but replay goes on, so that an operator sees and accepts
all the differences at once.
"""

from waypost.runs.engine.scope import FALLBACK_SCOPE
from waypost.runs.engine.session import Divergence, Session
from waypost.runs.models import Reason, Step
from waypost.runs.models.step import UNVISITED

ACTIONS = ("tool", "spawn")
# A loop's last turn stands for the actions of all its finished turns, which replay does not load.
WATCHED = (*ACTIONS, "turn")
SHOWN = 3


def wants_description(session: Session) -> bool:
    return len(session.divergences) < SHOWN


def to_visit(session: Session, prefix: str = "") -> set[str]:
    """The recorded calls that a scope must come across. The call that fell back stands for its fallback's actions."""
    saved_steps = session.saved
    keys = {
        prefix + saved.key.removeprefix(prefix).partition(FALLBACK_SCOPE)[0]
        for saved in list(saved_steps.values())
        if saved.kind in WATCHED and (saved.kind in ACTIONS or saved.finished) and saved.key.startswith(prefix)
    }
    return {key for key in keys if key in saved_steps and UNVISITED not in (saved_steps[key].stored_marks or ())}


def that_acted(session: Session, missed: set[str]) -> list[str]:
    """Leaves out the loops that made no action."""
    idle = {key.rpartition("@")[0]: key for key in missed if session.saved[key].kind == "turn"}
    if idle:
        folded = Step.objects.filter(run=session.run, folded=True, kind__in=ACTIONS).values_list("key", flat=True)
        for key in session.journal.read(lambda: list(folded.all())):
            while key := key.rpartition("[")[0]:
                idle.pop(key, None)
    return sorted(missed - set(idle.values()))


def unvisited(step: str, missed: list[str]) -> Divergence:
    more = f" and {len(missed) - SHOWN} more" if len(missed) > SHOWN else ""
    description = (
        f"The code starts a new {step}, but no longer makes the recorded {', '.join(missed[:SHOWN])}{more}, "
        "so it might repeat an action."
    )
    return Divergence(tuple(missed), UNVISITED, description)


def block_if_any(session: Session) -> None:
    found = session.divergences
    if not found:
        return
    more = f" {len(found) - SHOWN} more calls differ." if len(found) > SHOWN else ""
    session.halt(
        Reason.CODE_CHANGED,
        " ".join(one.description for one in found[:SHOWN])
        + f"{more} A developer can restore the code, or an operator can go on with the recorded values and let new "
        "calls be made: `resume --accept`.",
        changes=list({(key, one.token) for one in found for key in one.keys}),
    )
