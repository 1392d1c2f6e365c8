"""Drives work through kills, freezes, cut networks and full disks, then counts what arrived. See docs/chaos.md."""
