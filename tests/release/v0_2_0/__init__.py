"""The database of release 0.2.0, and the code that its runs need."""
