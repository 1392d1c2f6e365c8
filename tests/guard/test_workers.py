from django.contrib.auth.models import Group

from tests.agents.careless import WAYS, crowd_of_transactions, post_in_a_step, tool_in_a_transaction
from tests.support.launch import eventually
from waypost import submit


def test_a_killed_step_that_wrote_is_not_repeated_and_transactions_hide_nothing(cluster, web):
    cluster.load("tests.agents.careless").env["WAYPOST_TOOL_TIMEOUT_SECONDS"] = "3"
    web.script.extend(["hang"] * len(WAYS))
    doomed = cluster.start_worker()
    killed = [submit(post_in_a_step, {"url": web.url, "way": way}) for way in range(len(WAYS))]
    eventually(lambda: len(web.seen) == len(WAYS))
    doomed.kill()

    cluster.start_worker()
    for manual in (False, True):
        cluster.wait(submit(tool_in_a_transaction, {"url": web.url, "manual": manual}), "blocked", "error")
    for run in killed:
        cluster.wait(run, "blocked", "effect_unknown")
    assert len(web.seen) == len(WAYS) and Group.objects.filter(name="saved once").count() == 1

    # More transactions than the worker has connections.
    crowd = cluster.wait(submit(crowd_of_transactions, {"url": web.url}))
    assert crowd.effects.filter(status="done").count() == 30 == len(web.seen) - len(WAYS)
