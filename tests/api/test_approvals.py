from decimal import Decimal
from uuid import uuid4

from tests.agents.front_desk import asks_how_many, refunds
from waypost import Description, agent, spawn, tool
from waypost.approvals.models import Request


def path_of(run):
    return f"/approvals/{run.approvals[0]['id']}"


def test_the_first_decision_wins_and_the_loser_is_told_who_decided(sandbox, reviewer, caller):
    run = sandbox.run(refunds, {"amounts": [5]})
    path = path_of(run)
    assert reviewer.everything("/approvals", status="pending") == [reviewer.get(path).json()] == run.approvals

    approved = reviewer.post(f"{path}/approve").json()
    assert (approved["status"], approved["decisions"][0]["by"]) == ("approved", "reviewer")
    late = caller("admin", "admin").post(f"{path}/reject", {"reason": "no"})
    assert late.status_code == 409 and "approved by reviewer" in late.json()["detail"]
    sandbox.settle()
    assert (run.result, reviewer.everything("/approvals", status="pending")) == ([5], [])


def test_an_edit_is_checked_and_is_what_goes_out(sandbox, reviewer):
    run = sandbox.run(refunds, {"amounts": [5]})
    path = path_of(run)
    for bad in ({"edit": {"amount": "plenty"}}, {"edits": {"amount": 4}}):
        assert reviewer.post(f"{path}/approve", bad).status_code == 422
    new, old = reviewer.post(f"{path}/approve", {"edit": {"amount": 4}}).json(), reviewer.get(path).json()
    assert (old["status"], old["replaced_by"], old["replaces"]) == ("edited", new["id"], None)
    assert (new["status"], new["replaced_by"], new["replaces"]) == ("approved", None, old["id"])
    sandbox.settle()
    assert run.result == [4]


def test_a_token_does_not_let_its_user_approve_their_own_run(sandbox, caller):
    admin = caller("admin", "admin")
    admin.post("/runs", {"agent": "refunds", "input": {"amounts": [5]}})
    sandbox.settle()
    response = admin.post(f"/approvals/{Request.objects.get().id}/approve")
    assert response.status_code == 403 and "submitted this run" in response.json()["detail"]
    assert Request.objects.get().status == "pending"


def test_a_rejection_needs_a_reason_which_reaches_the_agent(sandbox, reviewer):
    run = sandbox.run(refunds, {"amounts": [5]})
    assert reviewer.post(f"{path_of(run)}/reject", {"reason": " "}).status_code == 422
    assert reviewer.post(f"{path_of(run)}/reject", {"reason": "Paid already"}).json()["status"] == "rejected"
    sandbox.settle()
    assert run.status == "failed" and "Paid already" in run.explanation


def test_a_question_takes_only_an_answer_of_its_type(sandbox, reviewer):
    run = sandbox.run(asks_how_many)
    assert reviewer.post(f"{path_of(run)}/approve").status_code == 422
    assert reviewer.post(f"{path_of(run)}/answer", {"value": "few"}).status_code == 422
    answered = reviewer.post(f"{path_of(run)}/answer", {"value": 3}).json()
    assert (answered["status"], answered["answer_schema"], answered["answer"]) == ("answered", {"type": "integer"}, 3)
    sandbox.settle()
    assert run.result == 3


def test_a_request_has_what_its_page_shows_and_no_secret(sandbox, reviewer):
    def describe(amount, card):
        return Description("Pay", amount, "EUR", {"Invoice": {"Total": amount, "Card": f"no. {card}"}})

    @tool(approval=True, describe=describe, secret=["card"])
    def pay(amount: Decimal, card: str = "hunter2"): ...

    response = reviewer.get(path_of(sandbox.run(agent(name="pays")(lambda: pay(Decimal("100.00"))))))
    shown = response.json()
    assert (shown["amount"], shown["currency"], shown["answer_schema"], shown["answer"]) == ("100", "EUR", None, None)
    [evidence] = shown["evidence"]
    assert (evidence["title"], evidence["facts"][0]) == ("Invoice", {"label": "Total", "value": "100.00"})
    assert "hunter2" not in response.text


def test_the_requests_of_a_run_include_those_of_its_descendants(sandbox, reviewer):
    sandbox.run(asks_how_many)
    parent = sandbox.run(agent(name="delegates")(lambda: spawn(asks_how_many, {}).result()))
    assert [one["run"] for one in reviewer.everything("/approvals", run=parent.id)] == parent.report["children"]
    assert reviewer.get("/approvals", run=uuid4()).status_code == 404
