"""Where replay finds that the code no longer makes the calls that were recorded.

From the first difference on no branch starts new work, but replay goes on, so that an operator sees and accepts
all the differences at once.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from runs.models import Reason

if TYPE_CHECKING:
    from runs.engine.session import Session

UNVISITED = "unvisited"
SHOWN = 3


@dataclass(frozen=True)
class Divergence:
    # The steps that `resume --accept` marks, and what with.
    keys: tuple[str, ...]
    token: str
    # Only the first few are put into words.
    description: str


def wants_description(session: Session) -> bool:
    return len(session.divergences) < SHOWN


def unvisited(call: str, missed: list[str]) -> Divergence:
    more = f" and {len(missed) - SHOWN} more" if len(missed) > SHOWN else ""
    description = (
        f"The code starts a new {call}, but no longer makes the recorded {', '.join(missed[:SHOWN])}{more}, "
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
