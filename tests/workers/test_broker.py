"""Waypost's Celery app against a real Redis."""

import subprocess
from contextlib import suppress

import pytest
import redis
from kombu import Connection
from kombu.exceptions import OperationalError

from tests.agents import troubles
from tests.support.launch import eventually
from tests.support.sandbox import shared_servers
from waypost import submit
from waypost.local import programs
from waypost.local.home import free_port
from waypost.runs.state import blobs, broker, celery_app


@pytest.fixture
def server(waypost_env):
    return shared_servers().redis


@pytest.mark.parametrize("database", ["0", "3"])
def test_the_task_is_published_to_its_queue_with_no_arguments(server, database, settings):
    settings.REDIS_URL = server.url.removesuffix("0") + database
    celery_app.send("waypost.größe.1")
    with Connection(settings.REDIS_URL) as link:
        message = link.default_channel.basic_get("waypost.größe.1", no_ack=True)
    assert (message.headers["task"], message.decode()[:2]) == ("waypost.execute_run", [[], {}])


def test_messages_never_pile_up(server):
    with server.client() as client:
        client.lpush("crowded", *["{}"] * (celery_app.LONGEST_QUEUE - 1))
        for _ in range(3):
            celery_app.send("crowded")
        assert client.llen("crowded") == celery_app.LONGEST_QUEUE


def test_a_message_gets_through_after_redis_dropped_the_connection(server):
    celery_app.send("dropped")
    with server.client() as client:
        assert client.client_kill_filter(_type="normal", skipme=True)
        celery_app.send("dropped")
        assert client.llen("dropped") == 2


def test_a_wrong_password_is_an_error_in_the_words_of_redis(server, settings):
    settings.REDIS_URL = server.url.replace("//:", "//:wrong")
    with pytest.raises(OperationalError, match="invalid username-password"):
        celery_app.send("refused")


def test_a_hosts_celery_app_and_waypost_s_keep_apart(cluster, server, tmp_path):
    hosts = server.url.removesuffix("0") + "5"
    cluster.env |= {f"CELERY_{name}": hosts for name in ("BROKER_URL", "BROKER_READ_URL", "BROKER_WRITE_URL")}
    cluster.env |= {"CELERY_RESULT_BACKEND": "cache+memory://", "CELERY_CONFIG_MODULE": "tests.agents.host_celery"}
    cluster.load("tests.agents.beside_celery", "tests.agents.troubles", "tests.agents.no_polling").start_worker()
    # After this run the worker's first poll is over, so only a message can start the next.
    cluster.wait(submit(troubles.dawdles, {"folder": str(tmp_path), "how": "sleep"}))
    run = cluster.wait(cluster.json("submit", "ships")["id"])

    assert blobs.readable(run.result) == {
        "running_in": "waypost.execute_run",
        "current_app": "shop",
        "waypost_has": ["waypost.execute_run"],
        "host_has": ["tests.agents.beside_celery.ship"],
        "heard": [],
    }
    with redis.Redis.from_url(hosts) as client:
        assert (client.llen("celery"), client.keys("*waypost*")) == (1, [])


class SecureRedis:
    """Its certificate is its own authority, and names 127.0.0.1 only."""

    def __init__(self, folder):
        self.certificate, key = folder / "certificate.pem", folder / "key.pem"
        request = ["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "2", "-subj", "/CN=test"]
        files = ["-keyout", key, "-out", self.certificate]
        subprocess.run(["openssl", *request, "-addext", "subjectAltName=IP:127.0.0.1", *files], check=True)
        self.port = free_port()
        options = f"--bind 127.0.0.1 --port 0 --tls-port {self.port} --tls-auth-clients no".split()
        files = ["--tls-cert-file", self.certificate, "--tls-key-file", key]
        self.process = subprocess.Popen([programs.redis_server(folder), *options, *files], cwd=folder)
        self.trusted = self.url(f"ssl_ca_certs={self.certificate}")
        self.client = redis.Redis.from_url(self.trusted)

    def url(self, query="", host="127.0.0.1"):
        return f"rediss://{host}:{self.port}/0?{query}".rstrip("?")

    def answers(self):
        with suppress(redis.ConnectionError):
            return self.client.ping()


@pytest.fixture
def secure(tmp_path):
    server = SecureRedis(tmp_path)
    try:
        eventually(server.answers)
        yield server
    finally:
        server.process.kill()
        server.process.wait()


def test_a_publisher_checks_the_certificate_and_its_host_name_unless_told_not_to(secure, settings):
    wrong_name = secure.url(f"ssl_ca_certs={secure.certificate}", "localhost")
    for settings.REDIS_URL in (secure.url(), secure.url("ssl_cert_reqs=Required"), wrong_name):
        with pytest.raises(OperationalError, match="CERTIFICATE_VERIFY_FAILED"):
            celery_app.send("secure")
    for settings.REDIS_URL in (secure.trusted, secure.url("ssl_cert_reqs=CERT_NONE")):
        celery_app.send("secure")
    assert secure.client.llen("secure") == 2


def test_a_worker_consumes_only_from_a_redis_that_it_trusts_and_polls_otherwise(secure, cluster, settings, tmp_path):
    settings.REDIS_URL, queue = secure.trusted, broker.queue_name("dawdles", 1)
    for url in (secure.url(), secure.url(f"ssl_ca_certs={secure.certificate}", "localhost")):
        worker = cluster.start_worker(REDIS_URL=url)
        cluster.wait(submit(troubles.dawdles, {"folder": str(tmp_path), "how": "sleep"}))
        eventually(lambda worker=worker: "CERTIFICATE_VERIFY_FAILED" in worker.output)
        worker.kill()
    assert secure.client.llen(queue) == 2
    cluster.start_worker(REDIS_URL=secure.trusted)
    eventually(lambda: not secure.client.llen(queue))
