from waypost import DoNotRetry


class BadInput(DoNotRetry):
    """A file or folder cannot be used. Uncaught, it fails the run at once with its message."""
