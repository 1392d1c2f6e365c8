"""The effect ledger, and the stages of a tool call."""
