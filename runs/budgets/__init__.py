"""Caps on money, tokens, steps and time, which hold across a whole tree of runs."""

from waypost.runs.budgets.caps import CAPS, Cap, dollars, usage
from waypost.runs.budgets.raising import raise_cap
