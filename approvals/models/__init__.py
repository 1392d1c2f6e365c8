from approvals.models.request import Decision, Request
from approvals.models.rule import Rule

__all__ = ["Decision", "Request", "Rule"]
