"""The console on a socket that is already open. `up` runs `python -m waypost.local.web DESCRIPTOR`.

gunicorn keeps the processes, and uvicorn serves in each.
"""

import gc
import os
import socket
import sys
from typing import Any

import uvicorn
from django.conf import settings
from django.utils.module_loading import import_string
from gunicorn.app.base import BaseApplication
from gunicorn.workers.base import Worker


class Server(uvicorn.Server):
    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """It waits for the requests under way, and a stream would never end."""
        gateway: Any = self.config.app
        gateway.stopping.set()
        await super().shutdown(sockets)


class ServingProcess(Worker):
    def run(self) -> None:
        async def tend() -> None:
            self.notify()
            server.should_exit |= not self.alive or os.getppid() != self.ppid

        config = uvicorn.Config(
            self.wsgi,
            interface="asgi3",
            loop="asyncio",
            http="h11",
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            server_header=False,
            # It would put X-Forwarded-For in the place of the address by which single sign-on knows its proxy.
            proxy_headers=False,
            backlog=self.cfg.backlog,
            callback_notify=tend,
            timeout_notify=0,
        )
        server = Server(config)
        server.run([listener.sock for listener in self.sockets])


class Console(BaseApplication):
    """Unlike gunicorn's own command, it reads no gunicorn.conf.py from the user's working directory."""

    def __init__(self, descriptor: int, **options: Any) -> None:
        self.options = {"bind": f"fd://{descriptor}"} | options
        super().__init__()

    def load_config(self) -> None:
        options = {
            "worker_class": ServingProcess,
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
        from waypost.local.gateway import Gateway  # Django is set up by now.

        gc.freeze()
        return Gateway(application, self.cfg.forwarded_allow_ips)


if __name__ == "__main__":
    Console(int(sys.argv[1])).run()
