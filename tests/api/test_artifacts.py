from dataclasses import asdict
from pathlib import Path

import pytest

from waypost import Artifact, agent, wait_for
from waypost.runs.models import Blob, Run


@pytest.fixture(autouse=True)
def agents():
    @agent
    def shouts(files: list[Artifact] = (), folders: dict[str, Path] | None = None, padding: str = ""):
        return [Artifact.create(file.read().upper(), name="loud.txt") for file in files]


def test_a_stored_artifact_goes_in_and_a_result_comes_out(sandbox, operator):
    file = asdict(Artifact.create("quiet", name="a.txt"))
    made = operator.post("/runs", {"agent": "shouts", "input": {"files": [file], "padding": "x" * 9000}})
    sandbox.settle()
    [result] = operator.client.get(made["Location"]).json()["result"]
    given, got = (operator.get(f"/artifacts/{one['digest']}") for one in (file, result))
    assert (given.getvalue(), got.getvalue(), got["Content-Type"]) == (b"quiet", b"QUIET", "application/octet-stream")

    large_value = Blob.objects.exclude(digest__in=[file["digest"], result["digest"]]).get()
    assert [operator.get(f"/artifacts/{one}").status_code for one in (large_value.digest, "%00")] == [404, 404]
    Blob.objects.filter(digest=file["digest"]).update(data=b"changed")
    assert operator.get(f"/artifacts/{file['digest']}").status_code == 410


@pytest.mark.parametrize(
    ("wrong", "said"),
    [
        ({"digest": "0" * 64}, "not stored"),
        ({"digest": "\0"}, "not stored"),
        ({"size": 6}, "5 bytes"),
        ({"name": ""}, "name"),
    ],
)
def test_a_made_up_artifact_is_refused_in_an_input_and_in_a_signal(sandbox, operator, wrong, said):
    file = asdict(Artifact.create("quiet", name="a.txt")) | wrong
    waiting = sandbox.run(agent(name="awaits_file")(lambda: wait_for("file", schema=Artifact)))
    for response in (
        operator.post("/runs", {"agent": "shouts", "input": {"files": [file]}}),
        operator.post(f"/runs/{waiting.id}/signals", {"name": "file", "payload": file}),
    ):
        assert response.status_code == 422 and said in response.json()["detail"]
    assert not Run.objects.get().signals.exists()


def test_an_empty_path_is_refused(operator):
    response = operator.post("/runs", {"agent": "shouts", "input": {"folders": {"in": ".", "out": ""}}})
    assert response.status_code == 422 and response.json()["detail"].startswith("folders.out is empty")
