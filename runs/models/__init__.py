from runs.models.blob import Blob, BlobUse
from runs.models.budget import Charge, Meter
from runs.models.event import Event
from runs.models.policies import BudgetPolicy, RetryPolicy
from runs.models.route import Route
from runs.models.run import Run
from runs.models.signal import Signal
from runs.models.states import BLOCKED_REASONS, FINAL, WAITING_REASONS, Reason, Status
from runs.models.step import Checkpoint, Step
from runs.models.wait import Wait
from runs.models.worker import Worker

__all__ = [
    "BLOCKED_REASONS",
    "FINAL",
    "WAITING_REASONS",
    "Blob",
    "BlobUse",
    "BudgetPolicy",
    "Charge",
    "Checkpoint",
    "Event",
    "Meter",
    "Reason",
    "RetryPolicy",
    "Route",
    "Run",
    "Signal",
    "Status",
    "Step",
    "Wait",
    "Worker",
]
