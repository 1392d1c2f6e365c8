import pytest

from waypost.approvals.models import Request
from waypost.examples import showcase, showcase_seed
from waypost.runs.models import Run
from waypost.testing.sandbox import SandboxRun


@pytest.fixture
def runs(sandbox, settings, tmp_path, monkeypatch):
    """The crash is left out here, where it would end the tests' own process."""
    settings.WAYPOST_HOME = tmp_path
    first_time = showcase.first_time
    monkeypatch.setattr(showcase, "first_time", lambda what: what != "crash" and first_time(what))
    monkeypatch.setattr(showcase, "work", lambda seconds: None)
    showcase_seed.seed()
    sandbox.advance(60)
    return {run.agent: SandboxRun(sandbox, str(run.id)) for run in Run.objects.all()}


def test_each_demo_run_gets_into_its_own_trouble_and_can_be_helped_out_of_it(runs):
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
    }
    assert [one.amount for one in Request.objects.filter(escalated_to=["treasury"])] == [48000]
    runs["demo_translation"].resume()
    runs["demo_month_end"].approve()
    runs["demo_refund"].resolve(runs["demo_refund"].effects[0], happened=False)
    runs["demo_price_sync"].resume()
    runs["demo_shipment"].answer({"carrier": "Sample Freight", "insured": True})
    helped = ("demo_month_end", "demo_refund", "demo_price_sync", "demo_shipment", "demo_translation")
    assert [runs[agent].status for agent in helped] == ["succeeded"] * 5
