"""Hosts in network namespaces of their own, each on a cable to one switch."""

import itertools
import os
import socket
import socketserver
import subprocess
import sys
import threading
from contextlib import ExitStack, suppress
from urllib.parse import urlsplit

import pytest

from tests.support import programs

_numbers = itertools.count()
SEND_A_SOCKET = "import socket as s; s.send_fds(s.socket(fileno=0), [b'.'], [s.socket().detach()])"


def ip(*arguments, stdin=None):
    subprocess.run([programs.find("ip"), *arguments], stdin=stdin, check=True, capture_output=True)


def socket_in(namespace):
    """A socket stays in the namespace where it was made, whoever holds it."""
    ours, theirs = socket.socketpair()
    with ours, theirs:
        ip("netns", "exec", namespace, sys.executable, "-S", "-c", SEND_A_SOCKET, stdin=theirs)
        return socket.socket(fileno=socket.recv_fds(ours, 1, 1)[1][0])


class Relay(socketserver.ThreadingTCPServer):
    """Brings a server on loopback to the switch. It never learns that a cable was cut."""

    daemon_threads = True
    block_on_close = False

    def __init__(self, switch, address, port):
        super().__init__((address, 0), None, bind_and_activate=False)
        self.socket.close()
        self.socket = socket_in(switch)
        self.server_bind()
        self.server_activate()
        self.port = port
        self.links = []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def finish_request(self, outside, _):
        with socket.create_connection(("127.0.0.1", self.port)) as inside:
            self.links += [outside, inside]
            threading.Thread(target=_pump, args=(inside, outside), daemon=True).start()
            _pump(outside, inside)

    def close(self):
        self.shutdown()
        self.server_close()
        for link in self.links:
            with suppress(OSError):
                link.shutdown(socket.SHUT_RDWR)


def _pump(source, sink):
    with suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(65536):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)


class Network:
    """The switch has a namespace too: when this machine's interfaces change, Chromium drops other tests' requests."""

    PREFIX = "198.18.0"  # Set aside for tests by RFC 2544.

    def __init__(self, cleanup):
        self._cleanup = cleanup
        self._addresses = (f"{self.PREFIX}.{number}/24" for number in itertools.count(1))
        self.switch = self._add_namespace()
        ip("-netns", self.switch, "link", "add", "name", "switch", "type", "bridge")
        ip("-netns", self.switch, "address", "add", next(self._addresses), "dev", "switch")
        ip("-netns", self.switch, "link", "set", "switch", "up")

    def _add_namespace(self):
        ip("netns", "add", name := f"wp{os.getpid()}n{next(_numbers)}")
        self._cleanup.callback(ip, "netns", "delete", name)
        return name

    def share(self, url):
        """The address at which the hosts reach that loopback server."""
        relay = Relay(self.switch, f"{self.PREFIX}.1", port := urlsplit(url).port)
        self._cleanup.callback(relay.close)
        return url.replace(f"127.0.0.1:{port}", "{}:{}".format(*relay.server_address))

    def add_host(self):
        host = Host(name := self._add_namespace(), self.switch)
        ip("-netns", self.switch, "link", "add", "name", name, "type", "veth", "peer", "eth0", "netns", name)
        ip("-netns", name, "address", "add", next(self._addresses), "dev", "eth0")
        ip("-netns", name, "link", "set", "eth0", "up")
        ip("-netns", self.switch, "link", "set", name, "master", "switch", "up")
        return host


class Host:
    def __init__(self, name, switch):
        self.name = name
        self.switch = switch
        self.prefix = [programs.find("ip"), "netns", "exec", name]

    def cut_off(self):
        """At the switch, so that its packets vanish and its own link looks healthy."""
        ip("-netns", self.switch, "link", "set", self.name, "nomaster")

    def reconnect(self):
        ip("-netns", self.switch, "link", "set", self.name, "master", "switch")


@pytest.fixture
def network():
    with ExitStack() as cleanup:
        try:
            if not programs.find("ip"):
                pytest.skip("Network namespaces need Linux and iproute2.")
            network = Network(cleanup)
            network.add_host()
        except subprocess.CalledProcessError as error:
            pytest.skip(f"This user cannot make network namespaces: {error.stderr.decode().strip()}")
        yield network
