"""Waypost's public names. They can be imported before Django is set up."""

from waypost._building import block, call_tool, first, last_call, recorded, tool_spec
from waypost._decorators import agent, source, step, tool
from waypost._generating import generate, model_info
from waypost._hosting import extend_settings
from waypost._inside import (
    Child,
    ask,
    cancelled,
    current_run,
    each,
    hand_over,
    idempotency_key,
    loop,
    now,
    progress,
    sleep,
    spawn,
    wait_for,
    workspace,
)
from waypost._outside import complete, fork, signal, submit
from waypost._streaming import Stream, emit, stream
from waypost.approvals.description import Description
from waypost.approvals.fields import Fixed
from waypost.notes import Notes
from waypost.runs.context import unchecked
from waypost.runs.errors import ChildFailed, DoNotRetry, Fail, Refused, Rejected, Retry, Skip, StepFailed, TimedOut
from waypost.runs.values import Artifact, Done, Entry, Recorded, Signal
from waypost.tools.llm.values import Message, ToolRequest, ToolSpec
from waypost.tools.values import ABSENT, AccountRefused, Pending, ToolCall

__all__ = [
    "ABSENT",
    "AccountRefused",
    "Artifact",
    "Child",
    "ChildFailed",
    "Description",
    "DoNotRetry",
    "Done",
    "Entry",
    "Fail",
    "Fixed",
    "Message",
    "Notes",
    "Pending",
    "Recorded",
    "Refused",
    "Rejected",
    "Retry",
    "Signal",
    "Skip",
    "StepFailed",
    "Stream",
    "TimedOut",
    "ToolCall",
    "ToolRequest",
    "ToolSpec",
    "agent",
    "ask",
    "block",
    "call_tool",
    "cancelled",
    "complete",
    "current_run",
    "each",
    "emit",
    "extend_settings",
    "first",
    "fork",
    "generate",
    "hand_over",
    "idempotency_key",
    "last_call",
    "loop",
    "model_info",
    "now",
    "progress",
    "recorded",
    "signal",
    "sleep",
    "source",
    "spawn",
    "step",
    "stream",
    "submit",
    "tool",
    "tool_spec",
    "unchecked",
    "wait_for",
    "workspace",
]
