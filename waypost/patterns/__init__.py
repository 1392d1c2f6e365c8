"""Ready-made shapes for model-driven agents. They use only what `waypost` exports, so they can be copied."""

from waypost.patterns.conversing import conversation
from waypost.patterns.looping import tool_loop
from waypost.patterns.memory import forget, recall, remember
from waypost.patterns.planning import Executed, Plan, PlanStep, approve_plan, plan_and_execute
from waypost.patterns.supervising import Report, specialist, supervise

__all__ = [
    "Executed",
    "Plan",
    "PlanStep",
    "Report",
    "approve_plan",
    "conversation",
    "forget",
    "plan_and_execute",
    "recall",
    "remember",
    "specialist",
    "supervise",
    "tool_loop",
]
