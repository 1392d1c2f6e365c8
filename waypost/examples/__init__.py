"""Agents that ship with Waypost, to run and to learn from."""
