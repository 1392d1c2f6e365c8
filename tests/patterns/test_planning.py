import pytest

from tests.support.model_server import calls
from waypost import Pending, agent, tool
from waypost.patterns import Executed, Plan, PlanStep, plan_and_execute
from waypost.runs.models import Checkpoint
from waypost.runs.state import blobs


@pytest.fixture
def booked(model):
    model.add_model("planner")
    model.add_model("executor")
    return []


def trip(booked, **options):
    @tool
    def book(what: str) -> str:
        """Book something."""
        booked.append(what)
        return f"booking of {what}"

    @tool
    def pay() -> None:
        booked.append("payment")

    @agent
    def travel(city: str = "Ghent", plan: Plan | None = None) -> Executed:
        return plan_and_execute("Arrange a trip.", [book, pay], data={"city": city}, plan=plan, **options)

    return travel


def steps(*instructions, tools=("book",)):
    return {"steps": [{"instruction": one, "tools": list(tools)} for one in instructions]}


def report(result, outcome="done"):
    return calls(("final_answer", {"answer": {"outcome": outcome, "result": result}}))


def booking(what):
    return [calls(("book", {"what": what})), report(f"{what} is booked")]


def versions(run):
    stored = Checkpoint.objects.filter(step__run=run.id, step__name="patterns.plan_version").order_by("step_id")
    return [blobs.readable(one.output) for one in stored]


def planner_requests(model):
    return [request for request in model.requests if request.model == "planner-model"]


@pytest.mark.slow
def test_a_replan_writes_only_the_tail_and_reruns_no_finished_step(sandbox, model, booked):
    model.script += [steps("Book a train.", "Book a hotel.", "Book dinner there."), *booking("train")]
    model.script += [calls(("book", {"what": "deposit"}), ("pay", {})), report("The hotel is full.", "diverged")]
    model.script += [steps("Book a hostel."), *booking("hostel")]

    run = sandbox.run(trip(booked))

    assert booked == ["train", "deposit", "hostel"]
    assert run.result.results == ("train is booked", "hostel is booked")
    first, second = versions(run)
    assert [len(first["steps"]), second["version"], second["kept"]] == [3, 2, 1]
    assert [one["instruction"] for one in second["steps"]] == ["Book a train.", "Book a hostel."]
    _, replanning = planner_requests(model)
    assert all(part in replanning.text for part in ("DONE: train is booked", "booking of deposit", "hotel is full"))
    assert all(part in model.requests[-1].text for part in ("Step 2 of the plan", "train is booked", "Ghent"))


@pytest.mark.slow
def test_a_stored_plan_serves_other_data_with_no_planner_call(sandbox, model, booked):
    model.script += [steps("Book a hotel.", tools=["fly"]), steps("Book a hotel."), *booking("Ghent"), *booking("Graz")]
    [plan] = versions(sandbox.run(travel := trip(booked)))
    model.requests.clear()

    assert sandbox.run(travel, {"city": "Graz", "plan": plan}).result.results == ("Graz is booked",)
    assert planner_requests(model) == []
    assert "Graz" in model.requests[0].text and "Ghent" not in model.requests[0].text


def test_each_version_waits_for_a_reviewer_who_may_edit_or_reject_it(sandbox, model, booked):
    model.script += [steps("Book a suite.", "Book a jet."), report("No rooms.", "diverged"), steps("Book a castle.")]
    run = sandbox.run(trip(booked, approve=True))
    assert (run.reason, len(model.requests)) == ("approval", 1)

    run.approve(edit=steps("Book a room."))
    assert "Book a room." in model.requests[1].text and "jet" not in model.requests[1].text
    assert run.approvals[0]["arguments"]["steps"] == steps("Book a castle.")["steps"]
    run.reject(reason="Too dear")

    assert (run.status, booked, len(versions(run))) == ("failed", [], 1)
    assert "Too dear" in run.explanation


@pytest.mark.slow
def test_a_step_that_goes_nowhere_is_replanned_only_so_often(sandbox, model, booked):
    model.respond = lambda request: steps("Try.") if request.model == "planner-model" else "Hmm."
    stale = Plan("Arrange a trip.", (PlanStep("Sail.", ("boat",)),))

    run = sandbox.run(trip(booked, max_replans=2), {"plan": stale})

    assert run.status == "failed" and "max_replans=2" in run.explanation
    reasons = [one["reason"] for one in versions(run)]
    assert len(reasons) == 3 and "needs boat" in reasons[1] and "same turns" in reasons[2]


@pytest.mark.slow
def test_the_planner_hears_how_much_a_diverged_step_did(sandbox, model, booked):
    @tool
    def book(what: str) -> str:
        return "ok"

    @agent
    def work():
        return plan_and_execute("Refund all.", [book]).results

    orders = [f"order-{number:03}" for number in range(60)]
    model.script += [steps("Refund each."), calls(*(("book", {"what": one}) for one in orders))]
    model.script += [report("One is odd.", "diverged"), steps()]
    assert sandbox.run(work).status == "succeeded"
    text = planner_requests(model)[1].text
    assert orders[-1] in text and "In all: book 60 times." in text


@pytest.mark.slow
def test_resolving_a_timed_out_call_does_not_change_the_replay(sandbox, model, booked):
    @tool(timeout=5)
    def book(what: str) -> str | Pending:
        return Pending(timeout=60)

    @agent
    def work():
        return plan_and_execute("Book it.", [book], approve=True).results

    model.script += [steps("Book."), calls(("book", {"what": "room"})), report("No answer.", "diverged")]
    model.script += [steps("Tell them."), report("told")]
    run = sandbox.run(work)
    run.approve()
    sandbox.advance(120)
    assert run.reason == "approval"
    run.resolve(run.effects[0], happened=False)
    run.approve()
    assert run.status == "succeeded", run.explanation
