"""Agents that real workers load in tests."""
