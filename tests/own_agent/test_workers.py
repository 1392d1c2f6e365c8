from tests.support.model_server import calls
from waypost import submit
from waypost.examples.own_agent import shop_clerk
from waypost.runs.state import blobs


def test_an_agent_outlives_a_worker_that_is_killed_between_a_refund_and_its_record(cluster, model_server, tmp_path):
    model_server.add_model()
    refund = calls(("shop_refund", {"order": "B-1", "amount": 45}))
    model_server.script += [calls(("shop_orders", {"customer": "garage"})), refund, "Refunded."]
    trap = cluster.load("waypost.examples.own_agent").trap("after_call", "shop_refund")
    first = cluster.start_worker(TMPDIR=str(tmp_path))
    run = submit(shop_clerk, {"complaint": "It never came."})
    trap.wait()
    first.kill()
    cluster.start_worker(TMPDIR=str(tmp_path))

    ended = cluster.wait(run, seconds=180)
    assert blobs.readable(ended.result) == "Refunded."
    assert len(model_server.requests) == 3
    [refunds] = tmp_path.glob("waypost-example-refunds-*")
    assert len(refunds.read_text().splitlines()) == 1 and ended.effects.get().via == "lookup"
