"""Runs the tests' loopback servers."""

import socket
import threading
from contextlib import contextmanager, suppress


@contextmanager
def in_background(server):
    """Closing the listener wakes its thread, which would otherwise have to poll all through the test."""
    threading.Thread(target=server.serve_forever, daemon=True).start()
    try:
        yield server
    finally:
        with suppress(OSError):
            server.socket.shutdown(socket.SHUT_RDWR)
        server.shutdown()
        server.server_close()
