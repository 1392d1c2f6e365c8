"""What is done to a run from outside: submit it, signal it, pause it, ask about it."""
