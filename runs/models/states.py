from django.db import models


class Status(models.TextChoices):
    RUNNING = "running"
    QUEUED = "queued"
    BLOCKED = "blocked"
    WAITING = "waiting"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"
    HANDED_OVER = "handed_over"


class Reason(models.TextChoices):
    EFFECT_UNKNOWN = "effect_unknown"
    EFFECT_CONFLICT = "effect_conflict"
    RETRIES_EXHAUSTED = "retries_exhausted"
    CRASH_LOOP = "crash_loop"
    ERROR = "error"
    VERIFICATION = "verification"
    BUDGET_EXCEEDED = "budget_exceeded"
    SOURCE_CHANGED = "source_changed"
    CODE_CHANGED = "code_changed"
    VERSION_MISSING = "version_missing"
    CHECKPOINT_CORRUPT = "checkpoint_corrupt"
    PAUSED = "paused"

    APPROVAL = "approval"
    SIGNAL = "signal"
    TOOL = "tool"
    TIMER = "timer"
    RETRY = "retry"
    CHILDREN = "children"
    PROVIDER = "provider"
    SETTLING = "settling"

    DEADLINE = "deadline"


# Each in order of precedence: a run with several waits shows the first.
_REASONS = [reason.value for reason in Reason]
BLOCKED_REASONS = _REASONS[: _REASONS.index(Reason.APPROVAL)]
WAITING_REASONS = _REASONS[_REASONS.index(Reason.APPROVAL) : _REASONS.index(Reason.DEADLINE)]
FAILED_REASONS = ["error", "deadline", "budget_exceeded", "verification"]

FINAL = ["succeeded", "failed", "cancelled", "handed_over"]
