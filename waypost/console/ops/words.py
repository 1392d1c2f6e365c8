"""The words that operators read for reasons and the engine's sentences."""

import re

from waypost.display.keys import ID, call_in_words

KEY = re.compile(r"(?<![\w.:-])(?:[\w.:-]+#\d+\[[^\]]*\]/)*[\w.:-]+#\d+(?:@\d*)?(?![\w-])")
# The engine writes for the command line too. These are its commands that the console has a button or a page for.
PROGRAM = r"(?:waypost|\./manage\.py)"
RESOLVE = r"`resolve [^`]*`(?: or `--did-not-happen`)?"
WITHOUT_COMMANDS = (
    (re.compile(f"then: {RESOLVE}"), "then say whether it happened"),
    (
        re.compile(rf": (?:{RESOLVE}|`(?:resume --accept|cancel|--did-not-happen|{PROGRAM} (?:budget|models) [^`]*)`)"),
        "",
    ),
    (re.compile(f"with `{PROGRAM} providers [^`]*`"), "after “Try now” on the overview"),
)

# For each reason: what to call it, and what moves it.
REASONS = {
    "effect_unknown": ("Outcome unknown", "Check the receiver, then say whether it happened."),
    "effect_conflict": ("Conflicting action", "Runs that share a once= action disagree, or it is being undone."),
    "retries_exhausted": ("Out of retries", "Resume for another round once the cause is gone."),
    "crash_loop": ("Keeps crashing", "A step kills its worker. Fix it, then resume."),
    "error": ("Error", "The code raised, or a provider refused. Fix it, then resume."),
    "verification": ("Failed its check", "A result did not pass verification."),
    "budget_exceeded": ("Over budget", "An admin can raise the cap."),
    "source_changed": ("Source changed", "Put the data back and resume, or accept the recorded values."),
    "code_changed": ("Code changed", "Restore the code and resume, or accept the recorded values."),
    "version_missing": ("Version not served", "Start a worker with that version, or accept the newest."),
    "checkpoint_corrupt": ("Damaged journal", "Restore the rows from a backup, or cancel."),
    "paused": ("Paused or on hold", "Resume it, or lift the hold on outside writes."),
    "approval": ("For a person", "A reviewer decides."),
    "signal": ("For a signal", "Goes on when the signal arrives."),
    "tool": ("For a tool's answer", "Goes on when the receiver answers."),
    "timer": ("On a timer", "Goes on when the time comes."),
    "retry": ("To retry", "Tries again by itself."),
    "children": ("For child runs", "Goes on when they end."),
    "provider": ("For a provider", "Goes on when the provider takes calls again."),
    "settling": ("To settle an outcome", "Looks again by itself."),
    "deadline": ("Past its deadline", ""),
}


def reason_title(reason: str) -> str:
    return REASONS.get(reason, (reason, ""))[0]


def for_a_page(sentence: str) -> str:
    """One of the engine's sentences, with calls by name, ids cut short, and no command that a button stands for."""
    for command, words in WITHOUT_COMMANDS:
        sentence = command.sub(words, sentence)
    sentence = re.sub(r"(?<=is blocked \()\w+(?=\))", lambda reason: reason_title(reason[0]).lower(), sentence)
    return ID.sub(r"\1", KEY.sub(lambda key: call_in_words(key[0]), sentence)).replace("tool undo:", "the undo of ")
