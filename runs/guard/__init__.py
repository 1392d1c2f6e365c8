"""Sees the writes that user code makes without a tool, so that none is repeated unnoticed."""
