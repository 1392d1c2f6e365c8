import pytest

from waypost import Rejected, agent, tool
from waypost.testing import Sandbox


@pytest.mark.parametrize(
    ("verdict", "outcome"), [(True, "paid 5"), ({"amount": 3}, "paid 3"), ("Too much.", "Too much."), (None, None)]
)
def test_a_script_decides_each_request(db, verdict, outcome):
    asked = []

    @tool(approval=True)
    def pay(amount: int) -> str:
        return f"paid {amount}"

    @agent
    def work():
        try:
            return pay(5)
        except Rejected as rejection:
            return rejection.reason

    with Sandbox(approvals=lambda request: asked.append(request["arguments"]) or verdict) as sandbox:
        run = sandbox.run(work)
        assert asked[0] == {"amount": 5}
        assert run.result == outcome if outcome else run.reason == "approval"
