"""A run's files: on a worker's disk while a call uses them, and by content in the database."""
