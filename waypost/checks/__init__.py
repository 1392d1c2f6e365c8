"""What `doctor` and `deploycheck` look at."""
