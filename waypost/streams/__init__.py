"""Reads runs' live output, and serves it as server-sent events."""
