"""The console under gunicorn, on a socket that is already open. `up` runs `python -m waypost.local.web DESCRIPTOR`."""

import gc
import sys
from typing import Any

from django.conf import settings
from django.utils.module_loading import import_string
from gunicorn.app.base import BaseApplication


class Console(BaseApplication):
    """Unlike gunicorn's own command, it reads no gunicorn.conf.py from the user's working directory."""

    def __init__(self, descriptor: int, **options: Any) -> None:
        self.options = {"bind": f"fd://{descriptor}"} | options
        super().__init__()

    def load_config(self) -> None:
        options = {
            "worker_class": "gthread",
            "threads": 8,
            "graceful_timeout": 3,
            "loglevel": "warning",
            "control_socket_disable": True,
        }
        for name, value in (options | self.options).items():
            self.cfg.set(name, value)

    def load(self) -> Any:
        # What is loaded stays for good, so looking for garbage in it only costs time. The views follow at first use.
        gc.set_threshold(20_000)
        application = import_string(settings.WSGI_APPLICATION)
        gc.freeze()
        return application


if __name__ == "__main__":
    Console(int(sys.argv[1])).run()
