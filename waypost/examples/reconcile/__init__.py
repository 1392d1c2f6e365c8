"""Matches invoices against purchase orders. Importing this package registers the agent."""

from .agent import reconcile

__all__ = ["reconcile"]
