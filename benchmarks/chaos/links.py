"""The network between one worker and one server: a proxy on loopback that can be cut."""

import selectors
import socket
import struct
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.managers import BaseManager

from waypost.local.home import LOOPBACK

# Before a reset, requests still arrive for this long and their answers do not.
ANSWERS_LOST_SECONDS = 0.2
CLOSE_WITH_RESET = struct.pack("ii", 1, 0)


class Link:
    def __init__(self, server_port: int) -> None:
        self._server_port = server_port
        self._listener = socket.create_server((LOOPBACK, 0), backlog=256)
        self._clients: set[socket.socket] = set()
        self._carrying = threading.Event()
        self._carrying.set()
        self._losing_answers = self._resetting = False
        threading.Thread(target=self._accept, daemon=True).start()

    def port(self) -> int:
        return self._listener.getsockname()[1]

    def silence(self, seconds: float) -> None:
        """Nothing passes and nobody is told. What was sent meanwhile arrives late, as TCP would deliver it."""
        self._carrying.clear()
        time.sleep(seconds)
        self._carrying.set()

    def reset(self, seconds: float) -> None:
        self._losing_answers = True
        time.sleep(ANSWERS_LOST_SECONDS)
        self._resetting = True
        for client in self._clients.copy():
            with suppress(OSError):
                client.shutdown(socket.SHUT_RD)  # Wakes its thread, and sends nothing.
        time.sleep(seconds)
        self._losing_answers = self._resetting = False

    def _accept(self) -> None:
        while True:
            with suppress(ConnectionError):
                threading.Thread(target=self._serve, args=[self._listener.accept()[0]], daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        self._clients.add(client)
        try:
            if self._resetting:
                raise ConnectionResetError
            with socket.create_connection((LOOPBACK, self._server_port)) as server:
                self._carry(client, server)
        except OSError:
            with suppress(OSError):
                client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, CLOSE_WITH_RESET)
        finally:
            self._clients.remove(client)
            client.close()

    def _carry(self, client: socket.socket, server: socket.socket) -> None:
        with selectors.PollSelector() as ends:
            for source, target in ((client, server), (server, client)):
                source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                ends.register(source, selectors.EVENT_READ, (source, target))
            while True:
                for source, target in [key.data for key, _ in ends.select()]:
                    data = source.recv(1 << 16)
                    self._carrying.wait()
                    if self._resetting or (self._losing_answers and source is server):
                        raise ConnectionResetError
                    if not data:
                        return
                    target.sendall(data)


class Network(BaseManager):
    """Holds links in a process of their own, so that no statement waits for the interpreter of the run's script."""

    link: Callable[[int], Link]


Network.register("link", Link)
