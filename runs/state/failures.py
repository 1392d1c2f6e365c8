"""Why a step failed. One that was rejected or timed out had no failed attempt, so only its checkpoint tells."""

from django.db.models import Case, QuerySet, When

from waypost.runs.models import Step
from waypost.runs.state import blobs
from waypost.runs.text import clean


def listed(steps: QuerySet[Step]) -> QuerySet[Step]:
    """For `last_error_of`, without the inputs and outputs, which may be large."""
    error = Case(When(status=Step.Status.FAILED, last_error="", then="checkpoint__output"))
    return steps.select_related("checkpoint").defer("inputs", "checkpoint__output").annotate(recorded_error=error)


def last_error_of(step: Step) -> str:
    if step.last_error or step.status != Step.Status.FAILED or not hasattr(step, "checkpoint"):
        return step.last_error
    error = blobs.readable(getattr(step, "recorded_error", None) or step.checkpoint.output)
    return clean(str(error.get("message", "") if isinstance(error, dict) else error))
