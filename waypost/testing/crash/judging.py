"""Gives each window its verdict."""

from waypost.runs import codec
from waypost.runs.models import Reason
from waypost.testing.crash import trace
from waypost.testing.crash.comparison import Comparison
from waypost.testing.crash.outcome import Outcome
from waypost.testing.crash.report import Row, Verdict
from waypost.testing.crash.trial import Trial
from waypost.testing.crash.windows import Fault

NOT_DETERMINISTIC = "the code between steps is not deterministic: does it read the clock, draw at random or walk a set?"


def judge(trial: Trial, outcome: Outcome, comparison: Comparison) -> Row:
    assert trial.window is not None
    found, notes = _repeats(outcome, comparison, trial.window.call)
    found += outcome.problems
    people = trial.responder.needed_a_person
    if outcome.ended:
        found += [outcome.trouble] * bool(outcome.trouble) + comparison.differences(outcome)
    elif any(f"({person.partition(' ')[0]})" in outcome.trouble for person in people):
        found += comparison.duplicates(outcome)
        notes.append("the run was left there, and checked only for duplicates")
    else:
        found.append(outcome.trouble)
        if f"({Reason.CODE_CHANGED})" in outcome.trouble:
            notes.append(NOT_DETERMINISTIC)
    if trial.corruption_refused:
        notes.append("refused; then restored and resumed")
    verdict = Verdict.NEEDS_A_PERSON if people else Verdict.SAME if outcome.trace.fault else Verdict.NOT_REACHED
    return Row(trial.window.call, trial.window.fault, Verdict.DIFFERS if found else verdict, found, people + notes)


def judge_replay(problems: list[str]) -> Row:
    if problems:
        return Row("", Fault.REPLAY, Verdict.DIFFERS, problems, [NOT_DETERMINISTIC])
    return Row("", Fault.REPLAY, Verdict.SAME, [], [])


def judge_release(changes: list[str]) -> Row:
    return Row("", "saved_reference", Verdict.DIFFERS if changes else Verdict.SAME, changes, [])


def _repeats(outcome: Outcome, comparison: Comparison, struck: str) -> tuple[list[str], list[str]]:
    """Differences and notes about functions that ran to their end more often than in the reference."""
    found, notes, before, now = [], [], comparison.reference.trace, outcome.trace
    for call, declared in outcome.declared.items():
        count = len(now.returns(call))
        if count <= max(len(before.returns(call)), 1):
            continue
        ran = f"{'this' if call == struck else call}, {declared}, ran {'twice' if count == 2 else f'{count} times'}"
        signs = [f"{one['how']} again" for one in now.of(call, trace.WROTE)[len(before.of(call, trace.WROTE)) :]]
        results = [codec.plain(one["value"]) for one in now.of(call, trace.RETURNED)]
        if len(results) > 1 and not declared.endswith("atomic"):
            changes = comparison.between_results(results[0], results[-1])
            signs += [f"answered otherwise the second time ({change})" for change in changes[:1]]
        # Whoever can read the outside world knows better than these signs.
        if signs and "world" not in outcome.fields:
            found.append(f"{ran} and {signs[0]} (seen without hooks)")
        elif "world" not in outcome.fields and declared == "a step" and (sent := now.of(call, trace.SENT)):
            notes.append(f"{ran} and sent a {sent[0]['how']} each time; if that writes, make it a tool")
        else:
            notes.append(ran)
    return found, notes
