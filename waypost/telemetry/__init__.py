"""Traces and metrics. Both are read from the journal, so running an agent does no work for them."""
