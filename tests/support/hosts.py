"""Hosts in network namespaces of their own, each on a cable to this one."""

import itertools
import os
import socket
import socketserver
import subprocess
import threading
from contextlib import ExitStack, suppress
from urllib.parse import urlsplit

import pytest

from tests.support import programs

_numbers = itertools.count()


def ip(*arguments):
    subprocess.run([programs.find("ip"), *arguments], check=True, capture_output=True)


class Relay(socketserver.ThreadingTCPServer):
    """Brings a server on loopback to this end of a cable. Like a switch, it never learns that the cable was cut."""

    daemon_threads = True
    block_on_close = False

    def __init__(self, address, port):
        super().__init__((address, 0), None)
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
    """One switch, which is this host's only address on it. The range is set aside for tests by RFC 2544."""

    def __init__(self, cleanup):
        self._cleanup = cleanup
        self.name, self.prefix = f"wp{os.getpid()}", f"198.{18 + os.getpid() // 256 % 2}.{os.getpid() % 256}"
        self._addresses = (f"{self.prefix}.{number}/24" for number in itertools.count(1))
        ip("link", "add", "name", self.name, "type", "bridge")
        cleanup.callback(ip, "link", "delete", self.name)
        ip("address", "add", next(self._addresses), "dev", self.name)
        ip("link", "set", self.name, "up")

    def share(self, url):
        """The address at which the hosts reach that loopback server."""
        relay = Relay(f"{self.prefix}.1", port := urlsplit(url).port)
        self._cleanup.callback(relay.close)
        return url.replace(f"127.0.0.1:{port}", "{}:{}".format(*relay.server_address))

    def add_host(self):
        host = Host(f"{self.name}h{next(_numbers)}", self.name)
        ip("netns", "add", host.name)
        self._cleanup.callback(ip, "netns", "delete", host.name)
        ip("link", "add", "name", host.name, "master", self.name, "type", "veth", "peer", "eth0", "netns", host.name)
        ip("-netns", host.name, "address", "add", next(self._addresses), "dev", "eth0")
        ip("-netns", host.name, "link", "set", "eth0", "up")
        ip("link", "set", host.name, "up")
        return host


class Host:
    def __init__(self, name, switch):
        self.name = name
        self.switch = switch
        self.prefix = [programs.find("ip"), "netns", "exec", name]

    def cut_off(self):
        """At the switch, so that its packets vanish and its own link looks healthy."""
        ip("link", "set", self.name, "nomaster")

    def reconnect(self):
        ip("link", "set", self.name, "master", self.switch)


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
