"""A private PostgreSQL and Redis under WAYPOST_HOME, and the supervision of the processes that `up` starts."""

from django.core.exceptions import ImproperlyConfigured


class SetupError(ImproperlyConfigured):
    """Something on this machine stops a start. The message says what, and what to do."""
