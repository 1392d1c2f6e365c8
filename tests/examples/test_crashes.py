"""The example on real workers that keep being killed."""

import pytest

from tests.examples.invoices import rows, ubl
from tests.support.in_process import make_user
from tests.support.launch import eventually
from waypost.runs.engine.faults import Point
from waypost.runs.models import Event


@pytest.mark.exhaustive
def test_ten_kills_leave_each_posting_in_the_queue_once(cluster, office):
    small, large = [f"small-{n:02}.xml" for n in range(12)], [f"large-{n}.xml" for n in range(4)]
    for name in small + large:
        (office.inbox / name).write_bytes(ubl(name, "25000" if name in large else "25"))
    make_user("reviewer", "reviewer")
    # An interrupted mail goes to a person only after its timeout.
    cluster.env |= {"WAYPOST_LEASE_SECONDS": "10", "WAYPOST_TOOL_TIMEOUT_SECONDS": "11"}
    run = cluster.json("submit", "reconcile", *(f"{name}={path}" for name, path in office.input.items()))["id"]

    def kill_workers_at(*places):
        traps = [cluster.trap(point, key) for point, key in places]
        for trap in traps:
            worker = cluster.start_worker()
            trap.wait()
            worker.kill()

    def posting(name):
        return f"{name}]/reconcile.post_finding"

    kill_workers_at(
        (Point.IN_CALL, "small-03.xml]/reconcile.extract_invoice"),
        (Point.AFTER_CALL, "match_invoices"),
        (Point.AFTER_CALL, posting(small[0])),
        (Point.IN_CALL, posting(small[2])),
        (Point.AFTER_CALL, posting(small[4])),
        (Point.AFTER_CHECKPOINT, posting(small[6])),
        (Point.AFTER_CALL, posting(small[8])),
    )
    worker = cluster.start_worker()
    eventually(lambda: len(rows(office.out)) >= 14)
    cluster.wait(run, "waiting", "approval")
    worker.stop()
    assert sorted(row["file"] for row in rows(office.out)) == ["4-amount.xml", "5-currency.xml", *small]

    requests = [request["id"] for request in cluster.json("approvals", "--run", run)]
    assert cluster.command("approve", *requests, "--as", "reviewer").returncode == 0
    kill_workers_at(
        (Point.AFTER_CALL, posting(large[0])),
        (Point.IN_CALL, posting(large[2])),
        (Point.AFTER_CALL, "mail_summary"),
    )
    cluster.start_worker()
    cluster.wait(run, "blocked", "effect_unknown")
    [mail] = [effect for effect in cluster.json("show", run)["effects"] if effect["status"] != "done"]
    assert mail["tool"] == "reconcile.mail_summary"
    assert cluster.command("resolve", mail["id"], "--happened", "null").returncode == 0
    cluster.wait(run)

    report = cluster.json("show", run)
    earlier = ["2-duplicate.XML", "3-credit.xml", "4-amount.xml", "5-currency.xml"]
    assert sorted(row["file"] for row in rows(office.out)) == earlier + large + small
    assert (report["result"]["posted"], len(requests)) == (20, 6)
    assert Event.objects.filter(kind="effect.lookup", data__finding="found").count() == 4
