import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
from django.core.exceptions import ValidationError
from django.db import connection

from tests.agents import front_desk  # noqa: F401
from tests.support.in_process import make_user
from tests.support.launch import eventually
from waypost import fork
from waypost.runs.control import submission
from waypost.runs.database import clock
from waypost.runs.models import BudgetPolicy, Event, Run, Worker
from waypost.runs.state import blobs
from waypost.schedules import firing
from waypost.schedules.models import Schedule


@pytest.fixture
def at(sandbox):
    """Sets the clock to that time of 1 January 2090, and lets the workers work."""

    def go(time, days=0):
        clock.offset += datetime.fromisoformat(f"2090-01-01 {time}+00:00") + timedelta(days=days) - clock.now()
        sandbox.settle()

    go("00:30")
    return go


def hourly(**fields):
    return Schedule.objects.create(**{"name": "hourly", "agent": "squares", "cron": "0 * * * *"} | fields)


def outcomes(schedule):
    return [f"{tick.at:%H:%M} {tick.outcome}" for tick in schedule.ticks.order_by("at")]


def serve(agent):
    times = dict.fromkeys(("started_at", "heartbeat_at", "expires_at"), datetime(2100, 1, 1, tzinfo=UTC))
    Worker.objects.create(host="here", pid=1, concurrency=1, serves=[f"{agent}@1"], **times)


def test_each_tick_starts_one_run_as_the_schedule_says(at):
    policy, admin = BudgetPolicy.objects.create(name="nightly"), make_user("admin", "admin")
    schedule = hourly(input={"count": 3}, policy=policy, owner=admin, observe=True)
    for time in ("00:59", "01:00", "01:01", "02:00"):
        at(time)
    assert outcomes(schedule) == ["01:00 started", "02:00 started"]
    runs = [(blobs.readable(run.result), run.policy, run.submitted_by, run.observe) for run in Run.objects.all()]
    assert runs == [(5, policy, admin, True)] * 2


def test_after_a_year_with_no_worker_only_the_latest_tick_runs(at):
    schedule = hourly(cron="* * * * *")
    at("05:40:30", days=365)
    assert (outcomes(schedule), Run.objects.count()) == (["00:31 missed", "05:40 started"], 1)


def test_a_schedule_that_skips_missed_ticks_still_takes_one_that_is_a_little_late(at):
    schedule = hourly(missed="skip")
    at("03:06")
    assert (outcomes(schedule), Run.objects.count()) == (["01:00 missed"], 0)
    at("05:04")
    assert outcomes(schedule) == ["01:00 missed", "04:00 missed", "05:00 started"]


def test_a_tick_is_skipped_while_the_last_run_is_open_however_many_ticks_ago_that_was(at, monkeypatch):
    monkeypatch.setattr(firing, "TICKS_KEPT", 2)
    schedule = hourly(agent="awaits_go")
    for hour in range(1, 6):
        at(f"0{hour}:00")
    assert outcomes(schedule) == ["01:00 started", "04:00 skipped", "05:00 skipped"]
    serve("awaits_go")
    assert f"Run {Run.objects.get().id} was still waiting" in firing.trouble(schedule)

    Run.objects.update(deadline=clock.now())
    at("05:30")
    at("06:00")
    assert (outcomes(schedule), firing.trouble(schedule)) == (["05:00 skipped", "06:00 started"], "")


def test_a_tick_is_skipped_while_a_fork_of_an_earlier_run_is_open(at, monkeypatch):
    monkeypatch.setattr(firing, "TICKS_KEPT", 1)
    schedule = hourly(agent="awaits_go")
    at("01:00")
    fork(Run.objects.get())
    at("02:00")
    at("03:00")
    assert outcomes(schedule) == ["01:00 started", "03:00 skipped"]


def test_overlap_can_be_allowed(at):
    hourly(agent="awaits_go", overlap="allow")
    at("01:00")
    at("02:00")
    assert [run.status for run in Run.objects.all()] == ["waiting", "waiting"]


def test_ticks_that_pass_while_it_is_off_are_not_made_up_for(at):
    schedule = hourly(enabled=False)
    at("02:30")
    schedule.enabled = True
    schedule.save()
    at("02:31")
    at("03:00")
    assert outcomes(schedule) == ["03:00 started"]


def test_saving_a_stale_copy_or_setting_the_clock_back_repeats_no_tick(at):
    schedule = hourly()
    at("01:00")
    schedule.save()
    assert f"{schedule.next_at:%H:%M}" == "02:00"
    at("00:45")
    schedule.cron = "0 1 * * *"
    schedule.save()
    at("01:00")
    assert Run.objects.count() == 1


def test_a_schedule_that_cannot_start_its_run_says_why_and_holds_up_no_other(at):
    unfit, lost = hourly(name="unfit", input={"gone": 1}), hourly(name="lost")
    unserved, sound = hourly(name="unserved", agent="retired"), hourly()
    Schedule.objects.filter(id=lost.id).update(zone="Mars/Olympus")
    at("01:00")
    serve("squares")
    assert "gone: there is no such parameter" in firing.trouble(unfit)
    assert "Mars/Olympus" in firing.trouble(lost)
    assert "No live worker serves retired" in firing.trouble(unserved)
    assert (outcomes(unserved), outcomes(sound), firing.trouble(sound)) == ([], ["01:00 started"], "")
    assert Event.objects.filter(kind="schedule.failed").count() == 2


@pytest.mark.parametrize(
    ("field", "value", "cause"),
    [
        ("agent", "sqares", "no agent named"),
        ("input", {"count": "many"}, "count"),
        ("input", [1], "must map parameter names"),
        ("cron", "* * * * * *", "five fields"),
        ("cron", "61 * * * *", "Bad minute"),
        ("cron", "0 0 30 2 *", "day-of-month"),
        ("cron", "0 0 */31 2 1#5", "never comes"),
        ("zone", "Berlin", "no time zone"),
        ("zone", "../../etc/passwd", "no time zone"),
    ],
)
def test_a_bad_schedule_is_refused_at_its_field(db, field, value, cause):
    with pytest.raises(ValidationError) as refusal:
        Schedule(**{"name": "x", "agent": "squares", "cron": "0 * * * *", field: value}).full_clean()
    ((at_field, (message,)),) = refusal.value.message_dict.items()
    assert at_field == field and cause in message


def make_due(schedule):
    Schedule.objects.filter(id=schedule.id).update(next_at=clock.now().replace(minute=0, second=0, microsecond=0))


def sweep_in_a_thread():
    try:
        firing.fire_due()
    finally:
        connection.close()


def test_sweepers_that_all_found_a_tick_due_start_one_run(transactional_db, monkeypatch):
    make_due(schedule := hourly(overlap="allow"))
    inside, go_on, submit, callers = threading.Event(), threading.Event(), submission.submit, []

    def held(*arguments, **options):
        callers.append(threading.get_ident())
        inside.set()
        assert go_on.wait(60)
        return submit(*arguments, **options)

    def sweep_after_the_winner_commits(winner):
        def stall_before_locking(execute, sql, *rest):
            if "SKIP LOCKED" in sql:
                go_on.set()
                winner.result(60)
            return execute(sql, *rest)

        with connection.execute_wrapper(stall_before_locking):
            firing.fire_due()

    monkeypatch.setattr(submission, "submit", held)
    with ThreadPoolExecutor(6) as pool:
        winner = pool.submit(sweep_in_a_thread)
        assert inside.wait(60)
        for rival in [pool.submit(sweep_in_a_thread) for _ in range(5)]:
            rival.result(60)
        sweep_after_the_winner_commits(winner)
    assert (len(callers), Run.objects.count(), schedule.ticks.count()) == (1, 1, 1)


def test_a_sweeper_that_dies_between_the_run_and_its_record_leaves_the_tick_to_the_next(at, monkeypatch):
    make_due(schedule := hourly())

    def die(*_):
        raise SystemExit

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(firing, "_move_on", die)
        firing.fire_due()
    assert not Run.objects.exists()
    at("00:31")
    assert (outcomes(schedule), Run.objects.count()) == (["00:00 started"], 1)


def test_a_real_worker_fires_a_schedule(cluster):
    make_due(schedule := hourly(cron="0 0 29 2 *"))
    cluster.load("tests.agents.front_desk").start_worker()
    run = cluster.wait(eventually(Run.objects.first))
    assert schedule.ticks.get().run == run
