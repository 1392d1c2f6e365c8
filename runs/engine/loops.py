"""`loop`: turns that leave only their state behind, so that replay starts at the last finished one.

A turn that also changes something else cannot be left out. From the first such turn on, all are replayed.
"""

import copy
import dataclasses
import json
import typing
from collections.abc import Callable
from functools import partial
from typing import Any

from waypost.runs import codec
from waypost.runs.database import clock
from waypost.runs.declarations.parameters import Parameters
from waypost.runs.engine import branching, coroutines, racing
from waypost.runs.engine.branches import scope_name
from waypost.runs.engine.journal import fence
from waypost.runs.engine.live_step import PROGRESS, LiveStep, record
from waypost.runs.engine.saved_steps import BY_KEYS
from waypost.runs.engine.scope import OpenBranches, Scope
from waypost.runs.engine.session import Divergence
from waypost.runs.engine.surroundings import digest
from waypost.runs.errors import UsageError
from waypost.runs.models.step import LEFT_OPEN, LOOP_STARTED
from waypost.runs.values import Done

CHECKED: dict[str, Any] = {"changed": "only its state"}
LOST_CHANGES = "lost changes"

FINISH_TURN = f"""{fence(PROGRESS.format(folded="%(folded)s"))}, {record()}, folded AS (
    UPDATE waypost_step SET folded = true WHERE {BY_KEYS} AND EXISTS (SELECT FROM fence)
) SELECT * FROM fence"""


def loop(scope: Scope, function: Callable[[Any], Any], state: Any, max_turns: int | None) -> Any:
    state_type, result_type = _annotations(function, state)
    # Copies, since the first turn may change the state in place, and replay leaves that turn out.
    start = {"state": _snapshot(state)}
    state = copy.deepcopy(state)
    key = scope.next_key(scope_name("loop", function))
    done, last = 0, scope.session.last_turns.get(key)
    if last:
        done = int(last.rpartition("@")[2])
        turn = LiveStep(scope, "turn", "turn", start, key=last)
        if turn.saved and turn.saved.via == "done":
            return turn.outcome(result_type)
        state = turn.outcome(state_type)
    kept = OpenBranches(json.loads(scope.session.saved[last].versions).get(LEFT_OPEN, {}) if last else {})
    racing.set_apart(scope, kept)
    # Release 0.1.0 did not look, so the turns that it finished may have changed anything.
    unchecked_turn = last if last and scope.session.saved[last].versions == "{}" else None
    surroundings = partial(digest, function, scope.session.agent.function)
    whole = scope.session.saved.get(f"{key}@")
    before = None if whole and whole.finished else surroundings()
    facts = CHECKED | ({LOOP_STARTED: _started(scope, key)} if scope.call else {})
    while max_turns is None or done < max_turns:
        done += 1
        (inner,) = scope.nest(key, [str(done)])
        inner.open_branches, kept.ended = kept, []
        try:
            value = inner.run(partial(_turn, function, state))
        finally:
            after = before and surroundings()
            if unchecked_turn and after and after != before:
                _note_lost_changes(scope, unchecked_turn)
        is_done = isinstance(value, Done)
        if is_done:
            racing.require_none_begun(scope, kept, key)
        annotation = result_type if is_done else state_type
        output, state = _stored(value.value if is_done else value, annotation, f"{key}@{done}")
        if after and after == before:
            versions = facts | ({LEFT_OPEN: dict(kept.prefixes)} if kept.prefixes else {})
            turn = LiveStep(scope, "turn", "turn", start, key=f"{key}@{done}", versions=versions)
            turn.go_live()
            _finish_turn(turn, inner, last, output, "done" * is_done)
            last = turn.key
        else:
            before = None
            _stop_leaving_turns_out(scope, key)
        unchecked_turn = None
        if is_done:
            return state
    raise branching.out_of_turns(max_turns, key)


def _started(scope: Scope, key: str) -> float:
    """The clock of its task must count the turns that replay leaves out."""
    own = (one for one in list(scope.session.saved.values()) if one.key.startswith((f"{key}[", f"{key}@")))
    recorded = min(filter(None, (one.loop_started or one.started for one in own)), default=None)
    return recorded or scope.session.journal.read(clock.now).timestamp()


def _turn(function: Callable[[Any], Any], state: Any) -> Any:
    return branching.finished(function(state), coroutines.run)


def _stop_leaving_turns_out(scope: Scope, key: str) -> None:
    """Recorded, since another process may find a cache filled that this one saw change."""
    step = LiveStep(scope, "loop", "replayed whole", key=f"{key}@")
    if not step.finished and not scope.session.dry_run:
        step.go_live()
        step.finish(codec.encode(None))


def _note_lost_changes(scope: Scope, turn: str) -> None:
    if LOST_CHANGES not in scope.session.saved[turn].marks:
        words = (
            f"The function of {turn.rpartition('@')[0]} changes a variable outside its state, "
            "and replay has lost what its earlier turns did to it."
        )
        scope.session.divergences.append(Divergence((turn,), LOST_CHANGES, words))


def _stored(value: Any, annotation: Any, key: str) -> tuple[bytes, Any]:
    try:
        output = codec.pinned(codec.encode(value), annotation)
        return output, codec.decode(output, annotation)
    except (codec.Unstorable, codec.Mismatch) as error:
        raise UsageError(f"What turn {key} returned cannot be stored and restored: {error}.") from None


def _snapshot(state: Any) -> Any:
    try:
        codec.to_tree(state)
    except codec.Unstorable as error:
        raise UsageError(f"The state given to loop cannot be stored: {error}.") from None
    return copy.deepcopy(state)


def _annotations(function: Callable[[Any], Any], state: Any) -> tuple[Any, Any]:
    parameters = Parameters(function)
    state_type = next(iter(parameters.hints.values()), Any)
    if state_type is Any and (dataclasses.is_dataclass(state) or hasattr(type(state), "model_fields")):
        state_type = type(state)
    options = (parameters.returns, *typing.get_args(parameters.returns))
    declared = next((typing.get_args(one)[0] for one in options if typing.get_origin(one) is Done), None)
    # With nothing declared the value may be anything, and the state's classes still come back as themselves.
    return state_type, declared or typing.Annotated[Any, codec.WithClassesOf(state_type)]


def _finish_turn(turn: LiveStep, inner: Scope, previous: str | None, output: bytes, via: str) -> None:
    session, kept = turn.session, inner.open_branches
    assert kept is not None
    over, still_open = (inner.prefix, *kept.ended), tuple(kept.prefixes.values())
    behind = [
        saved
        for key, saved in list(session.saved.items())
        if key == previous or (key.startswith(over) and not key.startswith(still_open))
        if saved.finished and key not in inner.unvisited
    ]

    turn.finish(output, via=via, sql=FINISH_TURN, keys=[saved.key for saved in behind], folded=len(behind))
    for saved in behind:
        del session.saved[saved.key]
    turn.remember(output=None)
    turn.leave()
