"""A private PostgreSQL and Redis under WAYPOST_HOME, and the supervision of the processes that `up` starts."""

from django.core.exceptions import ImproperlyConfigured

from waypost.runs import conf
from waypost.runs.errors import Refused


class SetupError(ImproperlyConfigured):
    """Something on this machine stops a start. The message says what, and what to do."""


def require_standalone() -> None:
    if not conf.is_standalone():
        raise Refused(
            "This starts Waypost's own web server, which only the `waypost` program does. "
            "In this project, serve the console as you serve its other pages, and run `./manage.py worker`."
        )
