"""Each run in the dump, by its key: where it stands, the command that helps it on, and how it must end.

In a command, RUN, REQUEST and EFFECT stand for the ids of the run, its tree's pending request and its last effect.
"""

APPROVE, GO, RESUME = "approve REQUEST --as reviewer", "signal RUN go '\"went\"'", "resume RUN"
ACCEPT, HAPPENED = "resume RUN --accept", "resolve EFFECT --happened '\"by hand\"'"
ANSWER = "answer REQUEST '\"yes\"' --as reviewer"

CASES = {
    "succeeded": ("succeeded", None, "succeeded", "succeeded"),
    "failed": ("failed error", None, "failed", None),
    "unverifiable": ("failed verification", None, "failed", None),
    "too dear": ("failed budget_exceeded", None, "failed", None),
    "too late": ("failed deadline", None, "failed", None),
    "cancelled": ("cancelled", None, "cancelled", None),
    "queued": ("queued", None, "succeeded", "queued"),
    "rerun": ("queued", None, "succeeded", "succeeded"),
    "landed": ("running", None, "succeeded", "landed"),
    "never sent": ("running", None, "succeeded", "never sent"),
    "landed with a key": ("running", None, "succeeded", "landed with a key"),
    "landed unseen": ("running", HAPPENED, "succeeded", "by hand"),
    "approval": ("waiting approval", APPROVE, "succeeded", "approval 100.00"),
    "edit": ("waiting approval", APPROVE + ' --edit \'{"bill": {"amount": 40}}\'', "succeeded", "edit 40"),
    "rejection": ("waiting approval", "reject REQUEST --as reviewer --reason no", "failed", None),
    "second vote": ("waiting approval", APPROVE, "succeeded", "second vote"),
    "expiry": ("waiting approval", None, "succeeded", "nobody decided"),
    "question": (
        "waiting approval",
        ANSWER,
        "succeeded",
        "question after: yes, True",
    ),
    "branches": ("waiting approval", APPROVE, "succeeded", ["branches blind", "branches approved 100.00"]),
    "model": ("waiting approval", APPROVE, "succeeded", "model 12.50"),
    "tool loop": ("waiting approval", APPROVE, "succeeded", "Done."),
    "own agent": ("waiting approval", APPROVE, "succeeded", "Done."),
    "signal": ("waiting signal", GO, "succeeded", "signal after: went, True"),
    "undo": ("waiting signal", "cancel RUN --undo", "cancelled", None),
    "deadline": ("waiting signal", None, "failed", None),
    "loop": ("waiting signal", GO, "succeeded", "3"),
    "values": ("waiting signal", GO, "succeeded", ["total,42", 9000, "00ff", 3, {"colour": "green"}]),
    "tool": ("waiting tool", HAPPENED, "succeeded", "by hand"),
    "timer": ("waiting timer", None, "succeeded", "timer after: None, True"),
    "retry": ("waiting retry", None, "succeeded", "retry"),
    "children": ("waiting children", APPROVE, "succeeded", ["children blind", "children approved 100.00"]),
    "provider": ("waiting provider", None, "succeeded", "provider"),
    "settling": ("waiting settling", HAPPENED, "succeeded", "by hand"),
    "unknown": ("blocked effect_unknown", HAPPENED, "succeeded", "by hand"),
    "conflict": ("blocked effect_conflict", ACCEPT, "succeeded", "succeeded"),
    "exhausted": ("blocked retries_exhausted", RESUME, "succeeded", "exhausted"),
    "crashes": ("blocked crash_loop", RESUME, "succeeded", "crashes"),
    "bug": ("blocked error", RESUME, "succeeded", "bug after: went, True"),
    "verification": ("blocked verification", ACCEPT, "succeeded", "verification"),
    "budget": ("blocked budget_exceeded", "budget RUN --raise cost_per_run=5", "succeeded", "budget"),
    "source": ("blocked source_changed", ACCEPT, "succeeded", "source after: went, True"),
    "code": ("blocked code_changed", ACCEPT, "succeeded", "code after: went, True"),
    "version": ("blocked version_missing", None, "succeeded", "version"),
    "corrupt": ("blocked checkpoint_corrupt", RESUME, "succeeded", "corrupt after: went, True"),
    "paused": ("blocked paused", RESUME, "succeeded", "paused after: went, True"),
}

# All that the world may gain after the restore, each once.
STILL_TO_DO = [
    *("priced queued", "queued", "never sent", "approval 100.00", "edit 40", "second vote", "question after"),
    *("branches approved 100.00", "model 12.50", "order of the tool loop", "order of the own agent", "signal after"),
    *("undid undo before", "loop 3", "timer after", "retry", "children approved 100.00", "provider", "exhausted"),
    *("priced crashes", "crashes", "bug after", "budget", "source after", "code after", "priced version", "version"),
    *("corrupt after", "paused after"),
]
MODEL_CALLS_TO_COME = 2
