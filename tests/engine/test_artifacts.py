"""Every way in checks an artifact, and keeps it for as long as the run."""

from dataclasses import asdict, replace

import pytest
from django.core.exceptions import ValidationError
from django.core.management import call_command

from waypost import Artifact, Pending, Refused, agent, ask, complete, step, tool, wait_for
from waypost.runs import limits
from waypost.runs.control import artifacts
from waypost.schedules.models import Schedule


def made_by_a_run(sandbox):
    return sandbox.run(agent(name="maker")(lambda: Artifact.create("quiet", name="a.txt"))).result


@pytest.mark.parametrize("way", ["edit", "answer", "complete", "resolve", "early signal", "step"])
def test_it_is_checked_and_outlives_the_run_that_made_it(sandbox, way):
    file = made_by_a_run(sandbox)

    @tool(approval=True)
    def attach(file: Artifact) -> Artifact:
        return file

    @tool
    def order() -> Artifact | Pending:
        return Pending()

    @agent
    def work():
        wait_for("start") if way == "early signal" else None
        got = {
            "edit": lambda: attach(Artifact.create("draft")),
            "answer": lambda: ask("Which?", Artifact),
            "early signal": lambda: wait_for("file", Artifact),
            "step": step(name="find")(lambda: file),
        }.get(way, order)()
        wait_for("go")
        return got.read()

    run = sandbox.run(work)
    give = {
        "edit": lambda one: run.approve(edit={"file": one}),
        "answer": run.answer,
        "complete": lambda one: complete(run.effects[0]["id"], one),
        "resolve": lambda one: run.resolve(run.effects[0], happened=True, result=one),
        "early signal": lambda one: run.signal("file", one),
    }.get(way)
    if give:
        with pytest.raises(Refused, match="not stored"):
            give(asdict(replace(file, digest="0" * 64)))
        give(asdict(file))
    call_command("prune", "--older-than=0")
    assert artifacts.is_artifact(file.digest)
    run.signal("start")
    run.signal("go")
    assert run.result == b"quiet"


def test_a_schedule_checks_and_keeps_it(sandbox):
    file = made_by_a_run(sandbox)

    @agent
    def daily(file: Artifact): ...

    schedule = Schedule(name="daily", agent="daily", cron="0 7 * * *", input={"file": asdict(file) | {"digest": "0"}})
    with pytest.raises(ValidationError, match="not stored"):
        schedule.clean()
    schedule.input = {"file": asdict(file)}
    schedule.save()
    call_command("prune", "--older-than=0")
    assert file.read() == b"quiet"


@pytest.mark.parametrize("declare", [step, tool(read_only=True), tool(repeatable=True)])
def test_an_oversized_one_blocks_at_once(sandbox, monkeypatch, declare):
    monkeypatch.setattr(limits, "ARTIFACT_BYTES", 1000)
    attempts = []

    @declare
    def export():
        attempts.append(1)
        return Artifact.create(b"x" * 1001, name="all.csv")

    run = sandbox.run(agent(name="work")(lambda: export()))
    sandbox.advance(3600)
    assert (run.status, attempts) == ("blocked", [1]) and "1,000 bytes, and all.csv takes more" in run.explanation
