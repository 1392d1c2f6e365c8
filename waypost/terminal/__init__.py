"""The `run` command: one run and its descendants in the process of a developer's terminal."""
