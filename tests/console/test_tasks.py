"""How the calls of asyncio tasks read."""

import asyncio
import io
import re
from contextlib import suppress

import pytest
from django.core.management import call_command

from tests.support.troubles import signed_in, text
from waypost import agent, reports, step, tool
from waypost.display.keys import call_in_words
from waypost.runs.models import Event, Step


@pytest.mark.parametrize(
    ("key", "words"),
    [
        ("task#0[2]/pay#0", "pay (task 2)"),
        ("task#0[2]/task#0[0]/thread#0[1]/pay#0", "pay (task 2.0 / thread 1)"),
        ("task#0[2]/task:langgraph#0[0]/each#0[north]/thread#0[1]/pay#3", "pay #3 (task 2 / north / thread 1)"),
        ("task:langgraph#0[4]/task:langchain_core#0[0]/model.request#0", "model.request"),
        ("graph#0[0a1b2c3d4e5f]/loop:chat#1[3]/pay#0", "pay (turn 3)"),
        ("each:subtask#0[2]/pay#0[!fallback]/wire#0", "wire (2 / fallback)"),
    ],
)
def test_a_key_is_put_into_words(key, words):
    assert call_in_words(key) == words


@pytest.mark.slow
def test_a_cancelled_call_reads_as_cancelled_and_a_resume_names_its_task(sandbox):
    @step
    async def look() -> int:
        return 1

    @tool(approval=True)
    async def pay(name: str) -> None: ...

    async def errand(name):
        await look()
        await pay(name)

    @agent
    async def races():
        tasks = [asyncio.create_task(errand(name)) for name in ("north", "south")]
        async with asyncio.timeout(3600):
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)

    run = sandbox.run(races)
    run.approve(next(one for one in run.approvals if one["arguments"] == {"name": "south"}))
    assert run.status == "succeeded"

    viewer, cancelled = signed_in("viewer"), Step.objects.get(key="task#0[0]/pay#0")
    timeline = text(viewer.get(f"/runs/{run.id}/"))
    assert "pay task 0" in timeline and "Cancelled with its task" in timeline and "Skipped" not in timeline
    page = text(viewer.get(f"/runs/{run.id}/steps/{cancelled.id}/"))
    assert "pay task 0 cancelled" in page and "skipped" not in page
    call_command("show", run.id, stdout=(shown := io.StringIO()))
    assert re.search(r"pay \(task 0\) +task#0\[0]/pay#0 +cancelled\n", shown.getvalue())
    assert re.search("asyncio.timeout#0 +not reached", shown.getvalue()) and "skipped" not in shown.getvalue()
    assert Event.objects.get(kind="resume.continued").key == "task#0[1]/pay#0"
    for task in ("task#0[0]/", "task#0[1]/"):
        assert reports.checkpoint_report(Step.objects.get(key=f"{task}look#0"))["next_action"] == f"Call {task}pay#0."


@pytest.mark.slow
def test_each_timer_is_drawn_as_a_wait_from_when_it_was_set(sandbox):
    @step
    async def dawdle() -> None:
        await asyncio.sleep(0.3)

    @agent
    async def naps():
        with suppress(TimeoutError):
            async with asyncio.timeout(60):
                await asyncio.gather(asyncio.sleep(3600), dawdle())

    run, viewer = sandbox.run(naps), signed_in("viewer")

    def timers():
        rows = viewer.get(f"/runs/{run.id}/").context["timeline"].rows
        return {row.step.name: (row.state, [box.kind for box in row.boxes]) for row in rows if row.step.kind != "step"}

    assert timers() == dict.fromkeys(("asyncio.timeout", "asyncio.sleep"), ("waiting", ["waiting"]))
    assert Step.objects.get(kind="timeout").started_at < Step.objects.get(name="dawdle").ended_at
    sandbox.advance(61)
    assert timers()["asyncio.timeout"] == ("verified", ["waiting"])
    call_command("show", run.id, stdout=(shown := io.StringIO()))
    assert re.search("asyncio.timeout#0 +ran out", shown.getvalue())
