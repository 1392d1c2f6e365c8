"""The connection to PostgreSQL: plain statements, prepared ones, and its clock."""
