import json

import pytest

from tests.support.in_process import make_user
from tests.support.model_server import calls
from waypost.examples import shop
from waypost.examples.help_desk import help_desk
from waypost.examples.own_agent import shop_clerk
from waypost.examples.refund_round import refund_round
from waypost.examples.shop_assistant import shop_assistant
from waypost.examples.shop_manager import shop_manager

LOOK = calls(("shop_orders", {"customer": "bakery"}))
REFUND = calls(("shop_refund", {"order": "A-2", "amount": 100}))
PLAN = {"steps": [{"instruction": "Refund what is due.", "tools": ["shop_orders", "shop_refund"]}]}
DONE = calls(("final_answer", {"answer": {"outcome": "done", "result": "Refunded."}}))
DELEGATING = [calls(("shop_analyst", {"brief": "Export."})), calls(("shop_export", {})), "A-2 is broken."]
DELEGATING += [calls(("shop_cashier", {"brief": "Refund 100 for A-2."})), REFUND, "Refunded.", "All done."]


@pytest.mark.parametrize(
    ("example", "given", "script"),
    [
        (help_desk, {"complaint": "Broken."}, [LOOK, REFUND, "Refunded."]),
        (shop_clerk, {"complaint": "Broken."}, [LOOK, REFUND, "Refunded."]),
        (refund_round, {"customer": "bakery"}, [PLAN, LOOK, REFUND, DONE]),
        (shop_manager, {"task": "Refund what broke."}, DELEGATING),
    ],
)
def test_an_example_refunds_the_broken_mixer_once_it_is_approved(
    sandbox, model, monkeypatch, tmp_path, example, given, script
):
    monkeypatch.setattr(shop, "refunds_file", lambda: tmp_path / "refunds")
    model.script += script

    run = sandbox.run(example, given)
    assert run.approvals and not shop.refunds_file().exists()
    while run.approvals:
        run.approve()

    assert run.status == "succeeded" and not model.script
    assert json.loads(shop.refunds_file().read_text())["amount"] == "100"


def test_the_assistant_remembers_its_submitter_alone(sandbox, model):
    owner, outsider = make_user("owner"), make_user("outsider")
    note = {"scope": "submitter", "key": "firm", "text": "Works at Sample Garage"}
    model.script += [calls(("memory_remember", note)), "Noted.", "Yes.", "No."]

    for user in (owner, owner, outsider):
        sandbox.run(shop_assistant, {"message": "Hello."}, user=user)

    assert ["Sample Garage" in request.text for request in model.requests[2:]] == [True, False]
