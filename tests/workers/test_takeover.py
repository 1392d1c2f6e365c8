from tests.agents.payments import payments
from tests.support.in_process import make_user
from tests.support.launch import eventually
from waypost import submit
from waypost.runs.state import blobs


def test_a_worker_killed_between_send_and_record_is_replaced_and_nothing_is_paid_twice(cluster, receiver):
    cluster.load("tests.agents.payments")
    trap = cluster.trap("after_call", "[b]/pay")
    first = cluster.start_worker()
    run = submit(payments, {"url": receiver.url, "what": ["a", "b", "c"]})
    trap.wait()
    first.kill()
    cluster.start_worker()

    assert blobs.readable(cluster.wait(run).result) == ["booking-1", "booking-2", "booking-3"]
    assert receiver.booked == {"a": 1, "b": 1, "c": 1}


def test_a_run_is_submitted_approved_and_shown_by_commands(cluster, receiver):
    make_user("reviewer", "reviewer")
    worker = cluster.load("tests.agents.payments").start_worker()
    waited = cluster.command("submit", "payments", f"url={receiver.url}", "how=approved", "--wait")
    assert waited.returncode == 3, waited.stderr
    (request,) = cluster.json("approvals")
    assert (request["tool"], request["arguments"]) == ("pay_approved", {"url": receiver.url, "what": "rent"})
    assert receiver.requests == []

    assert cluster.command("approve", request["id"], "--as", "reviewer").returncode == 0
    eventually(lambda: receiver.bookings)
    cluster.wait(request["run"])
    shown = cluster.json("show", request["run"][:8])
    assert (shown["result"], [effect["status"] for effect in shown["effects"]]) == (["booking-1"], ["done"])
    assert worker.stop() == 0
