"""Every write to the rows of a run that is not a step: its status, waits, events and blobs."""
