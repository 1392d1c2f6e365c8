"""A pause reaches a run's attached children, and is lifted only by somebody who was told of it."""

import pytest

from tests.support.troubles import signed_in, text
from waypost import Refused, agent, sleep, spawn, step, tool, unchecked
from waypost.runs.control import operating
from waypost.runs.control.explain import explanation
from waypost.runs.models import Run, Wait
from waypost.runs.state import waits
from waypost.tools.effects import holding


@pytest.fixture
def sent():
    return []


@pytest.fixture
def family(sandbox, sent):
    """top spawns middle, which spawns leaf, and a detached loner. Each of the last two sends after a minute."""

    @tool
    def send(name: str):
        sent.append(name)

    @agent
    def leaf(name: str):
        sleep(60)
        send(name)

    @agent
    def loner():
        sleep(60)
        send("loner")

    @agent
    def middle():
        spawn(leaf, {"name": "leaf"}).result()

    @agent
    def top():
        spawn(loner, detach=True)
        spawn(middle).result()

    return sandbox.run(top)


def row(agent):
    return Run.objects.get(agent=agent)


@pytest.mark.slow
def test_pause_and_resume_reach_attached_descendants_and_no_detached_one(family, sandbox, sent):
    operating.pause(row("top"), actor="rita", note="Wrong month")
    sandbox.advance(120)
    assert sent == ["loner"]
    assert explanation(row("leaf")).startswith(f"Paused by rita: Wrong month. It came from {row('top')}")
    family.resume()
    assert (family.status, sent) == ("succeeded", ["loner", "leaf"])


def test_a_childs_own_pause_outlasts_its_parents(family, sandbox, sent):
    operating.pause(row("top"))
    operating.pause(row("middle"), note="Its own")
    sandbox.advance(120)
    family.resume()
    assert (sent, row("leaf").paused, "Its own" in explanation(row("leaf"))) == (["loner"], True, True)
    operating.resume(row("middle"))
    sandbox.settle()
    assert family.status == "succeeded"


def test_a_child_can_be_let_go_alone(family, sandbox, sent):
    operating.pause(row("top"))
    operating.resume(row("middle"))
    sandbox.advance(120)
    assert (row("middle").status, family.reason) == ("succeeded", "paused")


def test_a_child_that_is_running_sends_nothing_after_its_parents_pause(sandbox, sent):
    @tool
    def send(number: int):
        sent.append(number)

    @step
    def think() -> str:
        with unchecked():
            operating.pause(row("top"), note="Stop")
        return explanation(row("leaf"))

    @agent
    def leaf():
        send(1)
        said = think()
        send(2)
        return said

    @agent
    def top():
        return spawn(leaf).result()

    run = sandbox.run(top)
    assert (sent, row("leaf").reason) == ([1], "paused")
    run.resume()
    assert sent == [1, 2] and run.result.startswith("Paused: Stop.")


def test_lifting_a_parents_pause_leaves_a_child_that_relies_on_an_undone_result_standing(family, sandbox, sent):
    waits.add(row("leaf").id, "!undone", "effect_conflict", "It was undone.", needs_acceptance=True)
    operating.pause(row("top"))
    family.resume()
    sandbox.advance(120)
    assert (row("leaf").paused, row("leaf").reason, sent) == (True, "effect_conflict", ["loner"])


def test_a_resume_that_came_for_another_block_leaves_the_pause_and_tells_of_it(troubles):
    run = troubles.exhausted()
    operating.pause(row("syncing"), actor="rita", note="Suspect")
    assert run.explanation.startswith("Paused by rita: Suspect.") and "503" in run.explanation
    troubles.world.up = True
    run.resume()
    assert run.explanation == "Paused by rita: Suspect. An operator can resume it."
    run.resume()
    assert run.result == "prices"


def test_the_console_lifts_only_a_pause_that_its_page_showed(troubles, sandbox):
    operator, troubles.world.up = signed_in("operator"), True
    holding.hold(actor="admin", reason="Bank migration")
    run = sandbox.run("charging", {"order": "H"})
    with pytest.raises(Refused, match="only for the hold"):
        run.resume()
    operating.pause(row("charging"), actor="rita", note="Suspect")
    form = {"run": run.id, "reason": "All fine"}
    said = text(operator.post("/runs/do/resume/", form, follow=True))
    assert "was paused after you opened the page" in said and "Paused by rita: Suspect." in said
    holding.release(actor="admin")
    sandbox.settle()
    assert troubles.world.sent == []
    operator.post("/runs/do/resume/", form | {"pause": Wait.objects.get(closed_at=None).id})
    sandbox.settle()
    assert troubles.world.sent == ["H"]


@pytest.mark.slow
def test_no_undo_overrides_a_childs_pause_unseen(family, sandbox):
    operator, form = signed_in("operator"), {"run": family.id, "reason": "Wrong month"}
    operating.pause(row("top"), note="Looking")
    operating.pause(row("loner"), note="Apart")
    opened = operator.get("/runs/do/undo/", {"run": family.id}).context["pauses"]
    operating.pause(row("middle"), actor="rita", note="Evidence")
    with pytest.raises(Refused, match=r"pause of its own\. Paused by rita: Evidence\."):
        family.cancel(undo=True)
    for action in ("cancel", "undo"):
        said = text(operator.post(f"/runs/do/{action}/", form | {"pause": [opened[0].id]}, follow=True))
        assert "was paused after you opened the page" in said and "Paused by rita: Evidence." in said
    assert not Run.objects.exclude(stop="").exists()

    page = operator.get("/runs/do/undo/", {"run": family.id})
    assert "This overrides 2 pauses" in text(page) and "Evidence" in text(page) and "Apart" not in text(page)
    operator.post("/runs/do/undo/", form | {"pause": [pause.id for pause in page.context["pauses"]]})
    sandbox.settle()
    assert (family.status, row("middle").status, row("loner").reason) == ("cancelled", "cancelled", "paused")
