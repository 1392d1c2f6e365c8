"""Calls that only their count tells apart, added or removed under an open run."""

import pytest

from tests.proving.test_deploycheck import deploycheck, only_this_tests_code  # noqa: F401
from tests.support.in_process import forget_local_definitions
from waypost import Done, agent, each, loop, now, sleep, step, tool, wait_for

HOUR = 3600


def deploy(program, *, inside="agent"):
    """Each word of the program is a call. A run stops at `go`, and at the second `hour` or `vote`."""
    forget_local_definitions()

    @step
    def draw(): ...

    @step
    def read(): ...

    @step
    def audit(): ...

    @tool
    def pay(): ...

    calls = {"now": now, "draw": draw, "read": read, "audit": audit, "pay": pay}
    calls |= {"hour": lambda: sleep(HOUR), "minute": lambda: sleep(60), "each": lambda: each("ab", lambda _: read())}
    calls |= {"go": lambda: wait_for("go"), "vote": lambda: wait_for("vote")}

    def body(_=None):
        for word in program.split():
            calls[word]()
        return Done(None)

    @agent
    def work():
        {"agent": body, "branch": lambda: each([1], body), "turn": lambda: loop(body, None)}[inside]()

    return work


def start(sandbox, program, **options):
    run = sandbox.run(deploy(program, **options))
    run.signal("vote")
    if program.count("hour") > 1:
        sandbox.advance(HOUR + 1)
    assert run.status == "waiting"
    return run


def drive(sandbox, run):
    for name in ("go", "vote", "vote"):
        if run.status != "succeeded":
            run.signal(name)
    sandbox.advance(4 * HOUR)


SHIFTS = [
    ("now read go", "now now read go"),
    ("read now go", "now read now go"),
    ("each now go", "now each now go"),
    ("now read now go", "now now read now go"),
    ("draw go", "draw draw go"),
    ("now read now go", "read now go"),
    ("now now go", "now go"),
    ("hour hour pay", "hour pay"),
    ("hour hour each", "hour each"),
    ("hour hour", "hour"),
    ("hour read hour pay", "read hour pay"),
    ("hour read hour", "minute hour read hour"),
    ("hour pay", "minute hour pay"),
    ("vote vote pay", "vote pay"),
    ("vote read go", "vote vote read go"),
]


@pytest.mark.parametrize(
    ("old", "new", "inside"),
    [(*one, "agent") for one in SHIFTS] + [(*SHIFTS[at], inside) for at in (1, 7) for inside in ("branch", "turn")],
)
def test_a_shift_blocks_before_any_action_and_deploycheck_foresees_it(sandbox, old, new, inside):
    run = start(sandbox, old, inside=inside)
    deploy(new, inside=inside)
    code, text = deploycheck()
    assert code == 1 and run.id in text and "only by their order" in text
    drive(sandbox, run)
    assert (run.reason, run.effects) == ("code_changed", [])
    run.resume(accept=True)
    drive(sandbox, run)
    assert run.status == "succeeded", run.explanation


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("now now read go now now hour hour", "now now read go now now hour hour"),
        ("read go", "now read go now hour now"),
        ("now read go", "now read now go now hour now"),
        ("now each go", "now each now go"),
        ("now read now go", "now read go now"),
        ("now read now go", "audit now audit read audit now audit go audit hour now audit"),
        ("now read now go", "now now go now"),
        ("hour read hour", "hour audit read audit hour"),
        ("hour pay", "minute pay"),
        ("hour pay", "hour minute pay"),
    ],
)
def test_a_change_that_leaves_every_record_with_its_call_goes_on(sandbox, old, new):
    run = start(sandbox, old)
    deploy(new)
    assert deploycheck()[0] == 0
    drive(sandbox, run)
    assert run.status == "succeeded", run.explanation


def test_an_added_call_is_guarded_like_the_others_at_the_next_deploy(sandbox):
    run = start(sandbox, "read go go")
    deploy("now read go go")
    run.signal("go")
    deploy("now now read go go")
    run.signal("go")
    assert run.reason == "code_changed"


@pytest.mark.parametrize("inside", ["agent", "branch"])
@pytest.mark.parametrize("wait", ["go", "hour"])
def test_deploycheck_names_a_waiting_run_that_will_end_without_a_write_that_it_made(sandbox, wait, inside):
    run = start(sandbox, f"pay {wait} go", inside=inside)
    deploy(f"{wait} go", inside=inside)
    code, text = deploycheck()
    assert code == 1 and run.id in text and "pay#0" in text
    run.signal("go")
    drive(sandbox, run)
    assert run.reason == "code_changed"
