"""`crashtest`: one run of an agent for each moment at which it could be hurt, each compared with a clean run."""
