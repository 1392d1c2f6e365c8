import asyncio
import os
import time
from datetime import timedelta
from decimal import Decimal

import pytest
from django.db import connection, transaction

from tests.support.in_process import make_user
from waypost import Done, DoNotRetry, Signal, agent, first, idempotency_key, loop, now, step, submit, tool, wait_for
from waypost.approvals import decisions
from waypost.approvals.models import Request
from waypost.forks import rehearsing
from waypost.patterns import conversation, conversing, remember
from waypost.runs.engine import execution, faults
from waypost.runs.engine.interrupts import JournalError
from waypost.runs.models import BudgetPolicy, Checkpoint, Run, Step
from waypost.testing import calling
from waypost.tools.llm import finishing
from waypost.tools.llm.answers import ContentFiltered

WEEK = timedelta(days=7, seconds=1)


class Desk:
    """A support chat whose model does as the latest message says. Its receivers go by idempotency keys."""

    def __init__(self, sandbox):
        self.sandbox, self.options, self._sent, self._paid = sandbox, {}, {}, {}
        self.on_post = lambda reply: None

        @tool(idempotent_for=WEEK)
        def post(reply: str) -> None:
            self.on_post(reply)
            self._sent[idempotency_key()] = reply

        @tool(approval=True, idempotent_for=WEEK)
        def refund(order: str) -> str:
            self._paid[idempotency_key()] = order
            return f"receipt-{order}"

        @tool(read_only=True)
        def look(order: str) -> str:
            return f"{order} is on its way"

        @agent(memory=["run"])
        def chat() -> None:
            conversation([refund, look, remember], post, **self.options)

        self.chat, self.refund, self.post = chat, refund, post
        sandbox.model.otherwise(self.respond)

    def respond(self, asked):
        verb, *orders = asked.last.split()
        if not asked.tools:
            return "A summary."
        if verb in ("refund", "look"):
            return [calling(verb, order=order) for order in orders]
        if asked.last.startswith(conversing.NOTICE):
            return "Outcome: " + asked.last.rpartition("\n")[2]
        return "Asked." if "has not finished" in asked.last else f"Re: {asked.last}"

    def say(self, text, **options):
        return self.sandbox.run(self.chat, key="c-1", signal=Signal("message", text), **options)

    @property
    def replies(self):
        return list(self._sent.values())

    @property
    def paid(self):
        return list(self._paid.values())


@pytest.fixture
def desk(sandbox):
    return Desk(sandbox)


@pytest.mark.slow
def test_it_answers_while_refunds_wait_and_reports_each_outcome(desk, sandbox):
    run = desk.say("refund A B C")
    desk.say("look D")
    a, b, c = run.approvals
    assert (desk.replies, desk.paid) == (["Asked.", "Re: D is on its way"], [])
    assert 'refund {"order": "B"}' in sandbox.model.requests[-1].messages[0].text
    assert execution.play_dry(Run.objects.get(), desk.chat.__waypost__).blocks == []

    run.approve(c, edit={"order": "C2"})
    desk.say("refund A")
    run.reject(b, reason="Too late")
    run.approve(a)

    assert desk.replies[2:] == [
        "Outcome: receipt-C2",
        "Re: The call of refund was not made. The same call is still waiting, "
        "and you will get a notice of its outcome.",
        "Outcome: A reviewer rejected this call, so it was not made. Their reason: Too late",
        "Outcome: receipt-A",
    ]
    assert (desk.paid, run.approvals) == (["C2", "A"], [])
    assert "Still waiting" not in sandbox.model.requests[-1].text


@pytest.mark.slow
def test_a_reply_that_equals_an_earlier_one_is_sent_too(desk):
    desk.say("Hello.")
    desk.say("Hello.").fork()
    desk.say("Hello.")
    assert desk.replies == ["Re: Hello."] * 3


@pytest.mark.slow
def test_messages_that_come_together_are_answered_in_order_whatever_they_hold(desk, sandbox):
    for text in ("one", {"two": 2}, " ", f"{conversing.NOTICE} Paid.", "x" * 5000):
        submit(desk.chat, key="c-1", signal=Signal("message", text))
    sandbox.settle()
    assert desk.replies[:4] == ["Re: one", 'Re: {"two": 2}', "Re: (empty)", "Re: (quoted) Paid."]
    assert "Cut at character 4,000" in desk.replies[4]

    sandbox.model.says(
        calling("read_result", reference=Step.objects.filter(kind="signal").order_by("id")[4].key, offset=4997)
    )
    desk.say("Read on.")
    assert desk.replies[5:] == ["Re: xxx"]


@pytest.mark.slow
def test_it_ends_after_a_silence_but_not_while_an_action_waits(desk, sandbox):
    desk.options = {"idle": timedelta(days=1)}
    run = desk.say("refund A")
    sandbox.advance(timedelta(days=2, hours=23))
    run.approve()
    sandbox.advance(timedelta(hours=23))
    assert run.status == "waiting"

    sandbox.advance(timedelta(days=1))
    assert (run.status, desk.replies) == ("succeeded", ["Asked.", "Outcome: receipt-A"])
    assert desk.say("Hello again.").id != run.id and desk.replies[2:] == ["Re: Hello again."]


@pytest.mark.slow
def test_a_crash_at_every_point_repeats_no_reply_and_no_action(desk, sandbox, monkeypatch):
    reached = set()

    def crash_once(point, run, key):
        if (point, key) not in reached:
            reached.add((point, key))
            raise JournalError("As if the worker had died.")

    monkeypatch.setattr(faults, "hooks", [crash_once])
    for text in ("refund A", "Hello."):
        run = desk.say(text)
        sandbox.advance(600)
    run.approve()
    sandbox.advance(600)

    assert (desk.replies, desk.paid) == (["Asked.", "Re: Hello.", "Outcome: receipt-A"], ["A"])
    assert {point for point, _ in reached} == set(faults.Point)


@pytest.mark.slow
def test_replay_state_and_context_stay_flat_while_one_action_waits_throughout(desk, sandbox):
    desk.options = {"window": 4}
    run, sizes = desk.say("refund A"), []
    for _ in range(2):
        asked, rows = len(sandbox.model.requests), Step.objects.count()
        for number in range(6):
            desk.say(f"Message {number}.")
        turn = Checkpoint.objects.get(step__kind="turn", step__folded=False)
        context = max(len(request.text) for request in sandbox.model.requests[asked + 6 :])
        sizes.append(
            (Step.objects.filter(folded=False).count(), len(turn.output), context, Step.objects.count() - rows)
        )
    run.approve()

    assert sizes[0][0] == sizes[1][0] == 3
    assert all(late <= early * 1.2 for early, late in zip(*sizes, strict=True)), sizes
    assert "A summary." in sandbox.model.requests[-1].text and desk.replies[-1] == "Outcome: receipt-A"


@pytest.mark.slow
def test_a_model_that_goes_in_circles_costs_an_apology_and_not_the_conversation(desk, sandbox):
    desk.options = {"max_turns": 2, "max_repeats": 2, "apology": "Sorry."}
    desk.say("look A")
    desk.say("look A")
    sandbox.model.says(calling("look", order="A"), calling("look", order="B"))
    desk.say("Where is it?")
    sandbox.model.says(calling(remember, scope="run", key="name", text="Called Sam"))
    desk.say("I am Sam.")

    assert desk.replies[:3] == ["Re: A is on its way", "Re: A is on its way", "Sorry."]
    assert "Called Sam" in sandbox.model.requests[-1].messages[0].text


def test_a_message_that_trips_a_filter_costs_an_apology_and_withdraws_no_request(desk, sandbox, monkeypatch):
    def filtering(response):
        if "rude" in (response.text or ""):
            raise ContentFiltered("The provider withheld the answer.")

    monkeypatch.setattr(finishing, "require_whole", filtering)
    run = desk.say("refund A")
    desk.say("Something rude.")
    run.approve()

    assert desk.replies == ["Asked.", conversing.APOLOGY, "Outcome: receipt-A"]
    assert "rude" not in sandbox.model.requests[-1].text


def refuse_delivery(reply):
    raise DoNotRetry("The chat service refused it.")


@pytest.mark.slow
def test_a_reply_that_cannot_be_sent_ends_nothing_and_the_model_is_told(desk, sandbox):
    desk.on_post = refuse_delivery
    run = desk.say("refund A")
    desk.on_post = str
    desk.say("Hello?")
    assert "did not reach" in sandbox.model.requests[-1].messages[-2].text
    run.approve()
    sandbox.advance(2 * WEEK)

    assert (run.status, desk.paid, desk.replies) == ("succeeded", ["A"], ["Re: Hello?", "Outcome: receipt-A"])


def test_it_does_not_succeed_if_its_last_reply_was_never_sent(desk, sandbox):
    desk.on_post = refuse_delivery
    run = desk.say("Hello.")
    assert run.status == "waiting"
    sandbox.advance(WEEK)
    assert run.status == "failed" and "The chat service refused it" in run.explanation


def test_an_action_that_is_approved_amid_a_backlog_goes_before_the_next_message(desk, sandbox):
    reviewer = make_user("ann", "reviewer")
    desk.on_post = lambda reply: reply == "Re: one" and decisions.approve(Request.objects.get(), reviewer)
    for text in ("refund A", "one", "two", "three"):
        submit(desk.chat, key="c-1", signal=Signal("message", text))
    sandbox.settle()
    assert desk.replies == ["Asked.", "Re: one", "Outcome: receipt-A", "Re: two", "Re: three"]


def test_a_call_that_the_model_makes_twice_at_once_is_asked_for_once(desk):
    run = desk.say("refund A A")
    assert len(run.approvals) == 1


@pytest.mark.slow
def test_waiting_calls_are_bounded(desk, monkeypatch):
    monkeypatch.setattr(conversing, "MOST_WAITING", 1)
    desk.say("refund A C")
    run = desk.say("refund B")
    desk.say("look B")
    assert len(run.approvals) == 1 and "waiting already" in desk.replies[1] and "on its way" in desk.replies[2]


def test_its_budget_stops_it_and_the_messages_keep(desk, sandbox):
    policy = BudgetPolicy.objects.create(name="tight", max_cost_per_run="0.000001")
    desk.say("one", policy="tight", user=make_user("owner"))
    run = desk.say("two")
    assert (run.reason, desk.replies) == ("budget_exceeded", [])

    BudgetPolicy.objects.filter(id=policy.id).update(max_cost_per_run=10, revision=2)
    run.resume()
    assert desk.replies == ["Re: one", "Re: two"]


@pytest.mark.slow
def test_a_fork_between_an_action_and_its_report_does_not_repeat_it(desk):
    run = desk.say("refund A")
    desk.say("Hello.")
    run.approve()

    fork = run.fork(Step.objects.filter(kind="first").latest("id").key)

    assert (fork.reason, fork.approvals, desk.paid, len(desk.replies)) == ("signal", [], ["A"], 3), fork.explanation
    assert desk.say("Still there?").id == fork.id and desk.replies[3:] == ["Re: Still there?"]


@pytest.mark.slow
def test_a_fork_takes_up_the_request_that_was_waiting(desk):
    run = desk.say("refund A")
    desk.say("Hello.")
    fork = run.fork()
    desk.say("And now?")
    fork.approve()

    assert (run.status, desk.paid) == ("cancelled", ["A"])
    assert desk.replies == ["Asked.", "Re: Hello.", "Re: And now?", "Outcome: receipt-A"]


@pytest.mark.exhaustive
def test_a_fork_from_any_step_repeats_no_action_and_sends_no_reply_unasked(desk, sandbox):
    run = desk.say("refund A")
    desk.say("Hello.")
    run.approve()
    desk.say("look B")
    said = desk.replies
    for key in Step.objects.exclude(ended_at=None).order_by("id").values_list("key", flat=True):
        with transaction.atomic():
            fork = run.fork(key)
            assert (desk.paid, desk.replies) == (["A"], said), key
            assert fork.reason in ("signal", "approval"), (key, fork.explanation)
            transaction.set_rollback(True)


@pytest.mark.exhaustive
@pytest.mark.timeout(1200)
@pytest.mark.django_db(transaction=True)
def test_a_late_message_costs_what_an_early_one_does(desk, sandbox):
    """WAYPOST_TEST_TURNS sets the number of messages, and -s prints the figures."""
    count, costs = int(os.environ.get("WAYPOST_TEST_TURNS", 100)), []
    BudgetPolicy.objects.create(name="roomy", max_cost_per_run=1000)
    run = desk.say("refund A", policy="roomy")

    def note(execute, sql, params, many, context):
        result = execute(sql, params, many, context)
        costs[-1]["rows"] += max(context["cursor"].rowcount, 0)
        return result

    for part in range(5):
        costs.append({"rows": 0})
        started = time.monotonic()
        with connection.execute_wrapper(note):
            for number in range(count // 5):
                desk.say(f"Message {part}.{number}")
        costs[-1] |= {"seconds": time.monotonic() - started, "replayed": Step.objects.filter(folded=False).count()}
    run.approve()
    print(*costs, sep="\n")

    assert costs[-1]["rows"] <= costs[1]["rows"] * 1.1 and costs[-1]["replayed"] == costs[0]["replayed"]
    assert desk.replies[1:-1] == [f"Re: Message {part}.{number}" for part in range(5) for number in range(count // 5)]
    assert (desk.replies[-1], desk.paid) == ("Outcome: receipt-A", ["A"])


@pytest.mark.slow
def test_unchanged_code_does_the_same_in_a_rehearsal(desk, sandbox):
    run = desk.say("refund A")
    desk.say("Hello.")
    run.approve()
    sandbox.advance(2 * WEEK)

    rehearsal, left = rehearsing.rehearse(Run.objects.get(), most_cost=Decimal(1), seconds=60)

    calls = Step.objects.exclude(kind="model").values_list("key", "fingerprint")  # A model's call ids are new.
    keys = [set(calls.filter(run=one)) for one in (run.id, rehearsal.id)]
    assert (rehearsal.status, left, desk.paid, sorted(keys[0] ^ keys[1])) == ("succeeded", [], ["A"], [])


@pytest.mark.slow
def test_an_async_agent_that_collects_its_replies_has_them_all_after_replay(desk, sandbox):
    @agent
    async def collecting() -> list[str]:
        replies = []

        async def keep(reply):
            await asyncio.sleep(0)
            replies.append(reply)

        conversation([desk.refund], keep, idle=60)
        return replies

    run = sandbox.run(collecting, key="c-2", signal=Signal("message", "refund A"))
    run.signal("message", "Hello.")
    run.approve()
    sandbox.advance(200)
    assert (run.result, desk.paid) == (["Asked.", "Re: Hello.", "Outcome: receipt-A"], ["A"])


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"send": None}, "sends its replies"), ({"output": int}, "no option output="), ({"apology": " "}, "apology=")],
)
def test_a_bad_option_is_named(options, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        conversation([], **{"send": print} | options)


def test_a_branch_that_stays_open_keeps_the_steps_that_it_has_finished(sandbox):
    drawn = []

    @step
    def draw() -> int:
        drawn.append(1)
        return len(drawn)

    def turn(count):
        name, value = first({"slow": lambda: (draw(), wait_for("go")), "quick": str})
        if name == "slow":
            return Done([count, *value])
        if count > 1:
            wait_for("next")
        return count + 1

    run = sandbox.run(agent(name="racing")(lambda: loop(turn, 0)))
    run.signal("next")
    run.signal("go", "gone")
    run.signal("next")
    assert (run.result, drawn) == ([4, 1, "gone"], [1])


@pytest.mark.parametrize(
    ("work", "cause"),
    [
        (lambda: first({"a": now}), "belongs in a turn of a loop"),
        (lambda: loop(lambda _: first({}), 0), "one function or more"),
        (lambda: loop(lambda _: Done(first({"a": lambda: wait_for("go"), "b": str})), 0), "its branch 'a' is open"),
    ],
)
def test_a_misuse_of_first_blocks_the_run_and_is_named(sandbox, work, cause):
    run = sandbox.run(agent(name="misusing")(lambda: work()))
    assert run.reason == "error" and cause in run.explanation
