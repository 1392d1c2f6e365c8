from approvals.models import Request
from tests.agents.front_desk import asks_how_many, refunds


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
    assert reviewer.post(f"{path}/approve", {"edit": {"amount": 4}}).json()["id"] not in path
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
    assert reviewer.post(f"{path_of(run)}/answer", {"value": 3}).json()["status"] == "answered"
    sandbox.settle()
    assert run.result == 3
