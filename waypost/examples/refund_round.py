"""Plan, then execute: a reviewer approves the plan, which can then be given to later runs."""

from waypost import agent
from waypost.examples.shop import list_orders, refund
from waypost.patterns import Executed, Plan, approve_plan, plan_and_execute


@agent(tools=[list_orders, refund, approve_plan])
def refund_round(
    customer: str, plan: Plan | None = None, planner: str = "default", executor: str = "default"
) -> Executed:
    """Refund a customer's broken and lost orders, by a new plan or by that of an earlier run."""
    return plan_and_execute(
        "Refund in full each of the customer's orders that arrived broken or was lost.",
        [list_orders, refund],
        data={"customer": customer},
        plan=plan,
        approve=plan is None,
        planner=planner,
        executor=executor,
    )
