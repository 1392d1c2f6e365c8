"""A real worker against a receiver that counts what arrives."""

import math
import threading

from tests.agents import troubles
from tests.agents.payments import payments
from tests.support.launch import eventually
from waypost import signal, submit
from waypost.runs import codec
from waypost.runs.state import blobs
from waypost.tools.effects import resolving
from waypost.tools.models import Effect


def test_a_connection_dropped_after_booking_never_causes_a_second_payment(cluster, receiver):
    cluster.start_worker()

    def pay(how, what):
        receiver.script.append("drop")
        run = submit(payments, {"url": receiver.url, "how": how, "what": [what]})
        eventually(lambda: receiver.booked[what])
        return run

    cluster.wait(pay("searchable", "found at once"))

    receiver.search_lags, searches = True, receiver.searches
    run = pay("patient", "found late")
    eventually(lambda: receiver.searches >= searches + 2)
    receiver.search_lags = False
    cluster.wait(run)

    receiver.honours_keys = True
    cluster.wait(pay("keyed", "resent"))

    receiver.honours_keys = False
    cluster.wait(pay("expired_searchable", "expired, looked up"))
    run = pay("expired", "expired")
    cluster.wait(run, "blocked", "effect_unknown")
    (effect,) = cluster.json("show", run.id)["effects"]
    assert cluster.command("resolve", effect["id"], "--happened", '"by hand"').returncode == 0

    assert blobs.readable(cluster.wait(run).result) == ["by hand"]
    assert list(receiver.booked.values()) == [1] * 5


def test_a_request_that_lands_after_its_worker_died_is_found_and_not_sent_again(cluster, receiver):
    receiver.script.append(landing := threading.Event())
    first = cluster.start_worker()
    run = submit(payments, {"url": receiver.url, "how": "patient"})
    eventually(lambda: receiver.requests)
    first.kill()
    cluster.start_worker()
    eventually(lambda: receiver.searches >= 2)
    landing.set()

    cluster.wait(run)
    assert (len(receiver.requests), receiver.booked) == (1, {"rent": 1})


def test_odd_results_never_repeat_the_effect_and_come_back_unchanged(cluster, receiver):
    cluster.start_worker()
    run = submit(troubles.odd_results, {"url": receiver.url})
    cluster.wait(run, "blocked", "error")
    assert "took effect, and will not be called again" in cluster.json("show", run.id)["explanation"]
    cluster.json("resume", run.id)
    cluster.wait(run, "blocked", "error")
    resolving.happened(Effect.objects.get(result=None), "stand-in")
    cluster.wait(run, "waiting", "signal")
    signal(run, "replay")

    nul, surrogate, nan, large, stand_in = codec.decode(blobs.unpack(cluster.wait(run).result))
    assert (nul, surrogate, large, stand_in) == ("a\0b", "\udc80", "x" * 5_000_000, "stand-in") and math.isnan(nan)
    assert list(receiver.booked.values()) == [1] * 5

    astray = cluster.wait(submit(troubles.pays_from_a_thread, {"url": receiver.url}), "blocked", "error")
    assert "in a thread of its own" in astray.waits.get().detail and "rent" not in receiver.booked


def test_an_undo_that_is_killed_half_way_goes_on_where_it_was(cluster, receiver):
    first = cluster.start_worker()
    run = submit("books_and_waits", {"url": receiver.url})
    cluster.wait(run, "waiting", "signal")
    trap = cluster.trap("after_call", "undo:")
    assert [effect["reference"] for effect in cluster.json("cancel", run.id, "--undo")["effects"]] == [
        "booking-1",
        "booking-2",
    ]
    trap.wait()
    first.kill()
    cluster.start_worker()

    cluster.wait(run, "cancelled")
    assert [booking["what"] for booking in receiver.bookings] == ["a", "b", "refund booking-2", "refund booking-1"]


def test_a_run_that_is_about_to_ship_is_stopped_by_the_undo_of_a_payment_that_it_reused(cluster, receiver):
    cluster.start_worker()
    first, second = (cluster.wait(submit("pays_then_ships", {"url": receiver.url}), "waiting", "signal") for _ in "12")
    trap = cluster.trap("before_call", "book#0")
    signal(second, "packed")
    trap.wait()
    assert str(second.id) in cluster.json("cancel", first.id, "--undo")["explanation"]
    cluster.json("resume", first.id, "--accept")
    cluster.wait(first, "cancelled")
    trap.release()

    cluster.wait(second, "blocked", "effect_conflict")
    assert [booking["what"] for booking in receiver.bookings] == ["bill", "refund booking-1"]
