"""The console under gunicorn, on a socket that `up` opened: `python -m config.local.web DESCRIPTOR`."""

import sys
from typing import Any

from gunicorn.app.base import BaseApplication

from waypost import search_path


class Console(BaseApplication):
    """Unlike gunicorn's own command, it reads no gunicorn.conf.py from the user's working directory."""

    def load_config(self) -> None:
        options = {
            "bind": f"fd://{sys.argv[1]}",
            "worker_class": "gthread",
            "threads": 8,
            "graceful_timeout": 3,
            "loglevel": "warning",
            "control_socket_disable": True,
        }
        for name, value in options.items():
            self.cfg.set(name, value)

    def load(self) -> Any:
        from config.wsgi import application

        return application


if __name__ == "__main__":
    search_path.add_working_directory()
    Console().run()
