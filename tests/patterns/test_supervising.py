import json

import pytest

from tests.support.model_server import calls
from waypost import Artifact, Fail, agent, tool
from waypost.patterns import Report, forget, remember, specialist, supervise, tool_loop
from waypost.runs.models import Run


@pytest.mark.slow
def test_a_specialist_gets_its_brief_and_tools_and_nothing_of_its_supervisor(sandbox, model):
    model.add_model("junior")

    @tool(read_only=True)
    def accounts() -> str:
        return "SECRET result"

    @tool(read_only=True)
    def export() -> Artifact:
        return Artifact.create("rows " * 5000 + "of data", name="rows.csv")

    @agent(tools=[export], memory=["run"])
    def analyst(brief: str, artifacts: tuple[Artifact, ...] = ()) -> Report:
        """Digs into data."""
        return specialist(brief, [export], artifacts=artifacts, model="junior")

    @agent(memory=["run", "agent"])
    def manager():
        remember("run", "one", "SECRET of the run")
        remember("agent", "two", "SECRET of the agent")
        return supervise("SECRET task", [analyst], tools=[accounts], instructions="SECRET", constraints=["SECRET"])

    def pass_on(request):
        model.report = json.loads(request.last)
        return calls(("analyst", {"brief": "Read the end.", "artifacts": model.report["artifacts"][:1]}))

    def read_end(request):
        return calls(("read_result", {"reference": model.report["artifacts"][0]["digest"], "offset": 25_000}))

    model.script += [calls(("accounts", {})), calls(("analyst", {"brief": "Export it."}), text="SECRET thought")]
    model.script += [
        calls(("export", {})),
        "Findings. " * 500,
        pass_on,
        read_end,
        lambda request: request.last,
        "Done.",
    ]
    run = sandbox.run(manager)

    assert run.result == "Done."
    assert Run.objects.filter(parent=run.id, agent="analyst", status="succeeded").count() == 2
    theirs = [request for request in model.requests if request.model == "junior-model"]
    assert len(theirs) == 4 and all("SECRET" not in json.dumps(request.body) for request in theirs)
    assert set(theirs[0].tools) == {"export", "read_result"}
    assert model.requests[-1].text.count("SECRET") == 7
    assert len(model.report["summary"]) == 1000
    assert [one["name"] for one in model.report["artifacts"]] == ["rows.csv", "report.txt"]
    assert json.loads(model.requests[-1].last) == {"summary": "of data", "artifacts": []}


def test_a_supervisor_hears_of_a_bad_brief_and_of_a_failed_specialist(sandbox, model):
    @agent
    def checker(brief: str) -> Report:
        raise Fail("The archive is gone.")

    @agent
    def manager():
        return supervise("Check.", [checker])

    model.script += [calls(("checker", {"task": "Look."}), ("checker", {"brief": "Look."})), "It failed."]

    assert sandbox.run(manager).result == "It failed."
    refused, failed = (turn.text for turn in model.requests[1].messages[-2:])
    assert "brief: this is required" in refused and "The archive is gone." in failed


def test_a_model_sees_and_changes_only_the_memory_that_its_agent_declares(sandbox, model):
    def assistant(scopes):
        @agent(memory=scopes)
        def assists():
            return tool_loop("Help.", [remember, forget])

        return assists

    model.script += [calls(("memory_remember", {"scope": "agent", "key": "code", "text": "SECRET 4711"})), "Kept."]
    sandbox.run(assistant(["agent"]))
    assert "SECRET 4711" in model.requests[1].messages[0].text

    model.script += [calls(("memory_forget", {"scope": "agent", "key": "code"})), "I know nothing."]
    sandbox.run(assistant(["run"]))
    assert all("SECRET" not in json.dumps(request.body) for request in model.requests[2:])
    assert "does not declare the memory 'agent'" in model.requests[3].last

    model.script += [calls(("memory_forget", {"scope": "agent", "key": "code"})), "Forgotten."]
    sandbox.run(assistant(["agent"]))
    assert ["SECRET" in request.text for request in model.requests[4:]] == [True, False]
