from waypost import Done, agent, each, loop, reports, step, wait_for
from waypost.runs.models import Step


def test_a_checkpoint_names_the_call_that_followed_once_that_is_known(sandbox):
    @step
    def work(number: int) -> int:
        return number

    def branch(name):
        work(1)
        if name == "slow":
            wait_for("go")

    @agent
    def works():
        work(0)
        each(["slow", "quick"], branch, key=str)
        loop(lambda turn: Done(0) if work(turn) else 1, 0)
        return work(2)

    def actions():
        steps = Step.objects.filter(name="work").order_by("id")
        return {step.key: reports.checkpoint_report(step)["next_action"] for step in steps}

    run = sandbox.run(works)
    assert actions()["each#0[quick]/work#0"] == "Give the result of work to works, and go on from there."
    run.signal("go")
    assert actions() == {
        "work#0": "Call each#0[slow]/work#0.",
        "each#0[slow]/work#0": "Call each#0[slow]/wait_for:go#0.",
        "each#0[quick]/work#0": "Call loop#0[1]/work#0.",
        "loop#0[1]/work#0": "Call loop#0[2]/work#0.",
        "loop#0[2]/work#0": "Call work#1.",
        "work#1": "End the run, which succeeded.",
    }
