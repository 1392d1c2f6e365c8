"""Replays a run that has succeeded, to see whether its agent's own code would do the same again."""

from contextlib import suppress

from waypost.runs import codec
from waypost.runs.declarations import registry
from waypost.runs.engine import execution
from waypost.runs.engine.interrupts import Halt, Suspend
from waypost.runs.engine.session import DryRun, Session
from waypost.runs.engine.watch import Host
from waypost.runs.models import Run, Status
from waypost.runs.state import blobs

REPLAYED = (Status.SUCCEEDED, Status.HANDED_OVER)


def replay(run: Run) -> tuple[list[str], set[str]]:
    """How it differs, and the keys of the steps that it came to."""
    dry_run, problems = DryRun(read_sources=False), []
    with suppress(Halt, Suspend):
        ending = execution.play(Session(run, registry.agent(run.agent, run.version), Host(), dry_run))
        if Status.HANDED_OVER in (ending.status, run.status):
            problems += ["it no longer hands over"] * (ending.status != run.status)
        elif ending.result is None:
            problems.append(f"it fails: {ending.detail}")
        elif _fingerprint(ending.result) != _fingerprint(blobs.unpack(run.result or b"null")):
            problems += codec.differences(blobs.readable(run.result), codec.readable(ending.result), "result")
    problems += [f"it blocks ({reason}): {detail.partition('. A developer')[0]}" for reason, detail in dry_run.blocks]
    problems += [f"it makes another call: {call}" for call in dry_run.next_calls]
    return problems, set(dry_run.reused)


def _fingerprint(result: bytes) -> str:
    return codec.fingerprint(codec.decode_loosely(result))
