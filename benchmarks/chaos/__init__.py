"""Drives effects through kills and outages, then counts what arrived. See docs/chaos.md."""
