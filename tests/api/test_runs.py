import re
from decimal import Decimal

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from tests.agents.front_desk import awaits_check, awaits_go, refunds, squares
from tests.effects.test_reliance import Shop
from waypost import agent, ask, submit, tool, wait_for
from waypost.runs.database import clock
from waypost.runs.models import BudgetPolicy, Event, Run

NOBODY = "00000000-0000-4000-8000-000000000000"


def refusal(response):
    return response.status_code, response.json()["detail"]


@pytest.mark.slow
def test_a_submitted_run_reads_as_show_prints_it(sandbox, operator):
    made = operator.post("/runs", {"agent": "squares", "input": {"count": 3}})
    assert (made.status_code, made.json()["status"], made.json()["submitted_by"]) == (201, "queued", "operator")
    sandbox.settle()
    assert operator.client.get(made["Location"]).json()["result"] == 5

    run = sandbox.run(refunds, {"amounts": [1, 2]})
    run.approve()
    lists = {name: operator.everything(f"/runs/{run.id}/{name}", limit=1) for name in ("steps", "waits", "effects")}
    lists["approvals"] = operator.everything("/approvals", run=run.id, limit=1)
    assert all(lists.values())
    empty = {name: [] for name in ("children", "charges", "forks", "unreached")}
    assert operator.get(f"/runs/{run.id}").json() | lists | empty == run.report
    assert "4242" not in str([one["arguments"] for one in lists["effects"] + lists["approvals"]])


@pytest.mark.slow
def test_the_document_names_every_field_and_charges_come_in_pages(sandbox, operator):
    @tool(cost="0.25")
    def print_letter(): ...

    @agent
    def writes():
        print_letter(), print_letter(), ask("Done?")

    run = sandbox.run(writes)
    assert operator.everything(f"/runs/{run.id}/charges", limit=1) == run.report["charges"]
    details = operator.get(f"/runs/{run.id}").json()
    given = {"Run": details, "Spend": details["spend"], "Overhead": details["overhead"], "Request": run.approvals[0]}
    given |= {name: run.report[f"{name.lower()}s"][0] for name in ("Step", "Wait", "Effect", "Charge")}
    schemas = operator.get("/openapi.json").json()["components"]["schemas"]
    assert {name: set(one) for name, one in given.items()} == {name: set(schemas[name]["properties"]) for name in given}


def test_agents_are_listed_with_the_schema_of_their_input(operator):
    (listed,) = (one for one in operator.everything("/agents") if one["name"] == "squares")
    assert (listed["description"], listed["input"]["properties"]) == (
        "Adds up squares.",
        {"count": {"type": "integer"}},
    )


def test_a_key_in_the_body_or_the_header_gives_one_run(operator):
    first = operator.post("/runs", {"agent": "squares", "key": "k"}).json()
    again = operator.post("/runs", {"agent": "squares"}, headers={"Idempotency-Key": "k"})
    assert (again.status_code, again.json()["id"]) == (201, first["id"])

    status, detail = refusal(operator.post("/runs", {"agent": "squares", "key": "k", "input": {"count": 2}}))
    assert status == 409 and first["id"] in detail and "count" in detail
    both = operator.post("/runs", {"agent": "squares", "key": "k"}, headers={"Idempotency-Key": "other"})
    assert (both.status_code, Run.objects.count()) == (422, 1)


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        ({"agent": "sqares"}, 422, "no agent named 'sqares'"),
        ({"agent": "squares", "input": {"count": "many"}}, 422, "count"),
        ({"agent": "squares", "kee": "k"}, 422, "kee: Extra inputs"),
        ({"agent": "squares", "key": "a\x00"}, 422, "key"),
        ({"agent": "squares", "key": "\ud800"}, 422, "key"),
        ({"agent": "squares", "observe": "no"}, 422, "observe"),
        ({"agent": "squares", "policy": "default"}, 403, "admin role"),
        ([], 422, "body"),
        (None, 422, "body: Field required"),
        ('{"agent": ', 400, "not valid JSON"),
        (b"\xff\xfe\xfa", 400, "not valid JSON"),
        pytest.param("[" * 100_000, 400, "nested too deep", id="deep"),
        pytest.param('{"agent": "squares", "input": {"count": ' + "[" * 500 + "]" * 500 + "}}", 422, "nest", id="500"),
    ],
)
def test_a_bad_submission_names_its_cause_and_starts_nothing(operator, body, status, cause):
    response = operator.post("/runs", body)
    assert response.status_code == status and cause in response.json()["detail"], response.json()
    assert not Run.objects.exists()


def test_only_an_admin_chooses_another_budget(caller):
    admin, roomy = caller("admin", "admin"), BudgetPolicy.objects.create(name="roomy")
    assert admin.post("/runs", {"agent": "squares", "policy": "none"}).status_code == 422
    admin.post("/runs", {"agent": "squares", "policy": "roomy"})
    assert Run.objects.get().policy == roomy


def test_an_amount_keeps_every_digit(sandbox, operator):
    operator.post("/runs", '{"agent": "refunds", "input": {"amounts": [12345678901234567.89]}}')
    sandbox.settle()
    (request,) = operator.everything("/approvals")
    assert Decimal(request["arguments"]["amount"]) == Decimal("12345678901234567.89")


def test_pages_skip_and_repeat_nothing_when_runs_tie_in_time_or_arrive_meanwhile(operator):
    ids = [submit(squares).id for _ in range(7)]
    Run.objects.filter(id__in=ids[1:6]).update(created_at=Run.objects.get(id=ids[3]).created_at)
    seen = []
    for page in operator.pages("/runs", limit=2):
        seen += [run["id"] for run in page]
        submit(squares)
    assert seen == [ids[6], *sorted(ids[1:6], reverse=True), ids[0]]


def test_runs_are_filtered(sandbox, operator):
    done, waiting = sandbox.run(squares, key="k"), sandbox.run(awaits_go)
    for query, expected in [({"status": "waiting"}, waiting), ({"agent": "squares", "key": "k"}, done)]:
        assert [run["id"] for run in operator.everything("/runs", **query)] == [expected.id]
    assert operator.everything("/runs", parent=done.id) == []


@pytest.mark.parametrize(
    "query", [{"cursor": "x"}, {"cursor": "WyIxIl0"}, {"limit": 501}, {"status": "x"}, {"key": "\0"}]
)
def test_a_bad_list_parameter_is_named(operator, query):
    status, detail = refusal(operator.get("/runs", **query))
    assert (status, detail.partition(":")[0]) == (422, *query)


@pytest.mark.slow
def test_a_page_costs_the_same_queries_whatever_its_size(sandbox, operator):
    run = sandbox.run(refunds, {"amounts": list(range(6))})
    for _ in range(5):
        run.approve()
        sandbox.run(awaits_go, user="operator")
    operator.get("/runs")

    def queries(path, limit):
        with CaptureQueriesContext(connection) as captured:
            assert len(operator.get(path, limit=limit).json()["items"]) == limit
        return len(captured)

    for path in ("/runs", "/approvals", f"/runs/{run.id}/steps", f"/runs/{run.id}/effects"):
        assert queries(path, 1) == queries(path, 5), path


def test_a_signal_is_checked_delivered_once_and_credited(sandbox, operator):
    run = sandbox.run(awaits_go)
    path = f"/runs/{run.id}/signals"
    assert operator.post(path, {"name": "go", "payload": "seven"}).status_code == 422
    assert [operator.post(path, {"name": "go", "payload": 7, "key": "k"}).json()["sent"] for _ in "12"] == [True, False]
    assert operator.post(path, {"name": "go", "payload": 8, "key": "k"}).status_code == 409
    sandbox.settle()
    assert (run.result, Event.objects.get(kind="signal.sent").actor) == (7, "operator")
    assert operator.post(path, {"name": "go", "payload": 7}).status_code == 409


def test_a_pending_tool_is_completed_by_its_key(sandbox, operator):
    run = sandbox.run(awaits_check)
    path = f"/effects/{run.effects[0]['key']}/complete"
    assert operator.post(path, {"result": "many"}).status_code == 422
    assert [operator.post(path, {"result": 3}).json()["status"] for _ in "12"] == ["done", "done"]
    assert operator.post(path, {"result": 4}).status_code == 409
    sandbox.settle()
    assert run.result == 3


def test_an_undo_that_another_run_relies_on_comes_back_as_a_question(sandbox, operator):
    shop = Shop()
    first, second = sandbox.run(shop.order), sandbox.run(shop.order)
    asked = operator.post(f"/runs/{first.id}/cancel", {"undo": True}).json()
    assert asked["status"] == "blocked" and second.id in asked["explanation"]
    operator.post(f"/runs/{first.id}/resume", {"accept": True})
    sandbox.settle()
    assert (shop.world, second.status) == (["bill", "reversal"], "blocked")


@pytest.mark.parametrize("read", ["/runs/{}", "/runs/{}/waits", "/runs"])
def test_a_repeated_resume_accepts_no_change_that_its_user_has_not_read(sandbox, operator, reviewer, read):
    @tool(verify=lambda _: False)
    def wire(amount: int): ...

    run = sandbox.run(agent(name="wiring")(lambda: [wire(1), wire(2), wire(3)]))

    def accept():
        answer = operator.post(f"/runs/{run.id}/resume", {"accept": True})
        sandbox.settle()
        return answer.status_code, len(run.effects)

    assert [accept(), accept(), accept()] == [(200, 2), (409, 2), (409, 2)]
    reviewer.get(read.format(run.id))
    assert accept() == (409, 2)
    operator.get(read.format(run.id))
    assert [accept(), accept()] == [(200, 3), (409, 3)]


def test_a_run_is_paused_resumed_and_cancelled(sandbox, operator):
    path = f"/runs/{sandbox.run(awaits_go).id}"
    assert operator.post(f"{path}/resume").status_code == 409
    assert operator.post(f"{path}/pause").json()["reason"] == "paused"
    assert operator.post(f"{path}/resume").json()["status"] == "queued"
    cancelled = operator.post(f"{path}/cancel", {"reason": "a mistake"}).json()
    assert (cancelled["status"], cancelled["explanation"]) == ("cancelled", "Cancelled by operator: a mistake.")
    assert cancelled["ended_at"] <= clock.now().isoformat()
    assert operator.post(f"{path}/cancel").status_code == 409


def test_what_does_not_exist_is_a_404_in_json(operator):
    assert refusal(operator.get(f"/runs/{NOBODY}/steps")) == (404, f"There is no run {NOBODY}.")
    assert refusal(operator.post(f"/effects/{NOBODY}/complete", {"result": 1}))[0] == 404
    assert refusal(operator.get("/nothing"))[0] == 404
    assert refusal(operator.get(f"/runs/{NOBODY}/cancel")) == (405, "This address takes only POST.")


def test_a_signal_that_is_retried_with_the_header_is_sent_once(sandbox, operator):
    run = sandbox.run(awaits_go)

    def send(header="k", **body):
        body = {"name": "go", "payload": 1} | body
        return operator.post(f"/runs/{run.id}/signals", body, headers={"Idempotency-Key": header})

    assert [one.json()["sent"] for one in (send(), send(), send(key="k"))] == [True, False, False]
    assert [one.status_code for one in (send(payload=2), send(key="other"), send(""))] == [409, 422, 422]
    assert Run.objects.get().signals.count() == 1


def test_every_route_refuses_a_query_parameter_that_it_does_not_take(sandbox, operator):
    run = sandbox.run(awaits_go)
    paths = operator.get("/openapi.json").json()["paths"] | {"/api/v1/openapi.json": ["get"]}
    for path, methods in paths.items():
        for method in methods:
            address = re.sub("{.*}", run.id, path) + "?undo=true"
            status, detail = refusal(operator.client.generic(method.upper(), address))
            assert status == 422 and detail.startswith("undo: there is no such query parameter"), (method, path)

    assert "JSON body" in refusal(operator.post("/runs?observe=true", {"agent": "squares"}))[1]
    assert operator.post("/runs?status=failed", {"agent": "squares"}).status_code == 422
    assert "status, agent" in refusal(operator.get("/runs", stauts="failed"))[1]
    assert "given 2 times" in refusal(operator.get("/runs", status=["failed", "waiting"]))[1]
    assert operator.get("/runs", status=["failed"] * 1001).status_code == 422
    assert (operator.post("/agents?x=1").status_code, operator.get("/nothing", x=1).status_code) == (405, 404)
    assert (Run.objects.count(), run.status) == (1, "waiting")


def test_a_submission_sends_its_signal_to_the_run_with_its_key(sandbox, operator):
    agent(name="listener")(lambda: [wait_for("message", int), wait_for("message", int)])

    def post(payload, signal_key=None, key="c-1"):
        signal = {"name": "message", "payload": payload, "key": signal_key}
        response = operator.post("/runs", {"agent": "listener", "key": key, "signal": signal})
        sandbox.settle()
        return response

    first = post(1, "m-1").json()["id"]
    assert [one.status_code for one in (post(2, "m-1"), post("two"), post(2, key=None))] == [409, 422, 422]
    assert post(1, "m-1").json()["id"] == post(2).json()["id"] == first != post(3).json()["id"]
    assert operator.get(f"/runs/{first}").json()["result"] == [1, 2]
