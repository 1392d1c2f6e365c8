from django.contrib.auth.models import Group

from tests.agents.careless import WAYS, crowd_of_transactions, post_in_a_step, tool_in_a_transaction, walking_a_cursor
from tests.support.launch import eventually
from waypost import submit
from waypost.runs.database import clock
from waypost.tools.effects import holding
from waypost.tools.models import Effect


def test_a_killed_step_that_wrote_is_not_repeated_and_transactions_hide_nothing(cluster, web):
    cluster.load("tests.agents.careless")
    web.script.extend(["hang"] * len(WAYS))
    doomed = cluster.start_worker()
    killed = [submit(post_in_a_step, {"url": web.url, "way": way}) for way in range(len(WAYS))]
    eventually(lambda: len(web.seen) == len(WAYS))
    doomed.close()
    Effect.objects.update(quiet_at=clock.now())  # The requests will not land any more.
    doomed.lapse()

    cluster.start_worker()
    for manual in (False, True):
        cluster.wait(submit(tool_in_a_transaction, {"url": web.url, "manual": manual}), "blocked", "error")
    for run in killed:
        cluster.wait(run, "blocked", "effect_unknown")
    assert len(web.seen) == len(WAYS) and Group.objects.filter(name="saved once").count() == 1

    # More transactions than the worker has connections.
    crowd = cluster.wait(submit(crowd_of_transactions, {"url": web.url}))
    assert crowd.effects.filter(status="done").count() == 30 == len(web.seen) - len(WAYS)


def test_steps_wait_for_the_hold_and_a_cursor_outlives_calls(cluster, web):
    cluster.load("tests.agents.careless").start_worker()
    holding.hold(actor="ada", reason="an incident")
    held = [submit(post_in_a_step, {"url": web.url, "way": way}) for way in range(len(WAYS))]
    for run in held:
        cluster.wait(run, "blocked", "paused")
    assert web.seen == [] and not Group.objects.filter(name="saved once").exists()
    holding.release(actor="ada")
    assert [cluster.wait(run).steps.get().failures for run in held] == [0] * len(web.seen)

    Group.objects.bulk_create(Group(name=f"row {n}") for n in range(5))
    for run in [submit(walking_a_cursor, {"url": web.url}) for _ in range(12)]:
        assert cluster.wait(run).effects.count() == 5
