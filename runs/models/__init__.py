from waypost.runs.models.blob import Blob, BlobCopy, BlobPart, BlobPin, BlobUse
from waypost.runs.models.budget import Charge, Meter
from waypost.runs.models.event import Event
from waypost.runs.models.policies import BudgetPolicy, RetryPolicy
from waypost.runs.models.route import Route
from waypost.runs.models.run import Run
from waypost.runs.models.secret import SecretValue
from waypost.runs.models.signal import Signal
from waypost.runs.models.snapshot import Snapshot
from waypost.runs.models.states import BLOCKED_REASONS, FINAL, WAITING_REASONS, Reason, Status
from waypost.runs.models.step import Checkpoint, Step
from waypost.runs.models.stream import StreamEntry
from waypost.runs.models.tenant import Tenant
from waypost.runs.models.terminal import Terminal
from waypost.runs.models.wait import Wait
from waypost.runs.models.worker import Worker
