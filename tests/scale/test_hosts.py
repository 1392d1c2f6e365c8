"""Workers that share nothing but PostgreSQL and Redis, across a network that fails."""

import threading

from tests.agents.payments import payments
from tests.support.launch import eventually
from waypost import submit
from waypost.runs.models import Event, Run, Worker
from waypost.runs.state import blobs


def test_a_host_cut_off_in_the_middle_of_a_payment_is_replaced_and_later_rejoins(network, cluster, receiver, tmp_path):
    shared = {name: network.share(cluster.env[name]) for name in ("DATABASE_URL", "REDIS_URL")}
    bank, unlucky, other = network.share(receiver.url), network.add_host(), network.add_host()

    def start(host):
        return cluster.start_worker(prefix=host.prefix, WAYPOST_HOME=str(tmp_path / host.name), **shared)

    receiver.script.extend([None, booking := threading.Event()])
    cluster.load("tests.agents.payments").env["WAYPOST_LEASE_SECONDS"] = "8"
    first = start(unlucky)
    run = submit(payments, {"url": bank, "how": "patient", "what": ["a", "b", "c"]})
    eventually(lambda: len(receiver.requests) == 2)
    unlucky.cut_off()
    booking.set()
    second = start(other)

    assert blobs.readable(cluster.wait(run).result) == ["booking-1", "booking-2", "booking-3"]
    assert Event.objects.get(kind="run.crashed").data["loss"] == "lease_expired"
    eventually(lambda: [worker.pid for worker in Worker.objects.alive()] == [second.pid])

    steps = Run.objects.get().steps_done
    second.kill()
    unlucky.reconnect()
    eventually(lambda: "went to another worker" in first.output)
    cluster.wait(submit(payments, {"url": bank, "how": "patient", "what": ["d"]}))
    assert Run.objects.get(id=run.id).steps_done == steps
    assert [request["what"] for request in receiver.requests] == ["a", "b", "c", "d"]
