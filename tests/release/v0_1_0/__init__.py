"""The database of release 0.1.0, and the code that its runs need. Nothing here changes after that release."""
