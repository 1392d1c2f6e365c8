"""A secret argument, through everything that can become of its call."""

import pytest

from tests.support.troubles import signed_in
from waypost import ToolCall, agent, sleep, tool
from waypost.approvals.models import Request
from waypost.console.ops.run_tabs import TABS
from waypost.runs.models import Run, Step
from waypost.tools.models import Effect


@pytest.mark.parametrize("declare", [lambda undo: undo, tool], ids=["plain undo", "undo as a tool"])
@pytest.mark.slow
def test_no_page_or_export_shows_a_secret_of_an_edited_undone_conflicting_or_changed_call(sandbox, declare):
    pins = {"first": "hush-1", "rival": "hush-2", "drifting": "hush-3"}

    @declare
    def pay_back(original: ToolCall, result: str) -> None:
        pass

    @tool(approval=True, secret=["pin"], once=lambda order, amount, pin: order, undo=pay_back)
    def pay(order: str, amount: int, pin: str) -> str:
        return "paid"

    @agent
    def paying(order: str, who: str) -> None:
        pay(order, 5, pins[who])
        sleep(60)

    first, drifting = (
        sandbox.run(paying, {"order": order, "who": who}) for order, who in (("A", "first"), ("B", "drifting"))
    )
    first.approve(edit={"amount": 4})
    drifting.approve()
    rival = sandbox.run(paying, {"order": "A", "who": "rival"})
    assert rival.reason == "effect_conflict"
    first.cancel(undo=True)
    pins["drifting"] = "hush-4"
    sandbox.advance(61)
    assert (first.effects[0]["status"], drifting.reason) == ("undone", "code_changed")

    addresses = ["/inbox/?tab=decided", "/runs/", "/overview/", "/audit/?scope=all", "/audit/export.jsonl?scope=all"]
    addresses += [f"/runs/{run.id}/?tab={tab.name}" for run in Run.objects.all() for tab in TABS]
    addresses += [f"/runs/{one.run_id}/steps/{one.id}/{how}" for one in Step.objects.all() for how in ("", "?download")]
    addresses += [f"/effects/{one.id}/" for one in Effect.objects.all()]
    addresses += [f"/approvals/{one.id}/" for one in Request.objects.all()]
    admin = signed_in("admin")
    answers = {address: admin.get(address) for address in addresses}
    assert {answer.status_code for answer in answers.values()} == {200}
    # With the hyphen, since a page's CSRF token is random letters.
    assert [address for address, answer in answers.items() if b"hush-" in answer.getvalue()] == []
