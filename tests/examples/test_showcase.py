import pytest

from tests.support.console import sign_in
from tests.support.in_process import make_user
from waypost.approvals.models import Request
from waypost.examples import scripted_model, showcase, showcase_seed
from waypost.runs.errors import Refused
from waypost.runs.models import Charge, Run
from waypost.testing.sandbox import SandboxRun


@pytest.fixture
def runs(sandbox, settings, tmp_path, monkeypatch):
    """The crash is left out here, where it would end the tests' own process."""
    settings.WAYPOST_HOME = tmp_path
    first_time = showcase.first_time
    monkeypatch.setattr(showcase, "first_time", lambda what: what != "crash" and first_time(what))
    monkeypatch.setattr(showcase, "work", lambda seconds: None)
    with scripted_model.serving() as url:
        showcase_seed.seed(url)
        sandbox.advance(60)
    # As at the demo's next start, when the model is on another port.
    with scripted_model.serving() as url:
        showcase_seed.seed(url)
        yield {run.agent: SandboxRun(sandbox, str(run.id)) for run in Run.objects.all()}


def test_each_demo_run_gets_into_its_own_trouble_and_can_be_helped_out_of_it(page, live_server, runs, sandbox):
    assert {agent: run.reason or run.status for agent, run in runs.items()} == {
        "demo_month_end": "approval",
        "demo_region": "succeeded",
        "demo_refund": "effect_unknown",
        "demo_price_sync": "retries_exhausted",
        "demo_shipment": "approval",
        "demo_renewal": "timer",
        "demo_geocoding": "budget_exceeded",
        "demo_payments": "approval",
        "demo_translation": "error",
        "demo_help_desk": "approval",
        "demo_refund_plan": "approval",
    }
    assert [one.amount for one in Request.objects.filter(escalated_to=["treasury"])] == [48000]
    runs["demo_translation"].resume()
    runs["demo_month_end"].approve()
    runs["demo_refund"].resolve(runs["demo_refund"].effects[0], happened=False)
    runs["demo_price_sync"].resume()
    runs["demo_shipment"].answer({"carrier": "Sample Freight", "insured": True})
    helped = ("demo_month_end", "demo_refund", "demo_price_sync", "demo_shipment", "demo_translation")
    assert [runs[agent].status for agent in helped] == ["succeeded"] * 5

    with pytest.raises(Refused, match=r"does not let an edit change payment\.payee"):
        runs["demo_payments"].approve(edit={"payment": {"payee": "Somebody else"}})

    help_desk, planned = runs["demo_help_desk"], runs["demo_refund_plan"]
    assert not help_desk.effects and not planned.effects
    make_user("rita", "reviewer")
    sign_in(page, live_server.url, "rita")
    for run in (help_desk, planned):
        page.goto(f"{live_server.url}/approvals/{run.approvals[0]['id']}/")
        assert "scripted model" in page.inner_text("h1")
        with page.expect_navigation():
            page.get_by_role("button", name="Approve").click()
    sandbox.settle()
    page.goto(f"{live_server.url}/runs/{help_desk.id}/?tab=data")
    assert scripted_model.LABEL in page.inner_text("main")
    assert help_desk.result == f"The refund {help_desk.effects[0]['reference']} is on its way. {scripted_model.LABEL}"
    assert planned.status == "succeeded", planned.explanation
    assert [one["arguments"] for one in planned.effects] == [{"order": "B-1", "amount": "45.00"}]
    calls = Charge.objects.filter(kind="model", outcome="answered", model__endswith="scripted-not-a-real-model")
    assert [calls.filter(run=run.id).count() for run in (help_desk, planned)] == [3, 5]
