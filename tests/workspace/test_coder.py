"""The example, with git, on real workers."""

import os
import shutil
from pathlib import Path

import pytest

from tests.forks.test_ways_in import command
from tests.support.console import findings, sign_in
from tests.support.in_process import make_user
from tests.support.launch import eventually
from waypost import agent, step, submit, workspace
from waypost.approvals.models import Request
from waypost.examples import scripted_model
from waypost.examples.coder import coder, git, list_files, make_sample, read_file, write_file
from waypost.runs.models import Step
from waypost.testing import CrashtestFailed, calling, crashtest
from waypost.testing.sandbox import approve_fully


@pytest.fixture
def remote(tmp_path):
    make_sample(tmp_path / "origin.git")
    return str(tmp_path / "origin.git")


@pytest.fixture
def scripted(model_server):
    with scripted_model.serving() as url:
        yield model_server.add_model(base_url=url, provider="openai-compatible")


def pushed(remote):
    commits = git(Path(remote), "log", "--format=%s", "main..fix").splitlines()
    return {
        "commits": len(commits),
        "diff": git(Path(remote), "diff", "--name-only", "main", "fix"),
        "prices": git(Path(remote), "show", "fix:prices.py"),
    }


FIXED = {"commits": 1, "diff": "prices.py", "prices": scripted_model.FIX.strip()}


def reset(remote):
    shutil.rmtree(remote)
    make_sample(Path(remote))


def test_a_model_that_reaches_outside_or_gives_up_pushes_nothing(sandbox, remote):
    sandbox.model.says([calling(read_file, path=path) for path in ("../index", ".git/config", "none")], "I give up.")
    run = sandbox.run(coder, {"remote": remote})
    told = sandbox.model.requests[-1].text
    assert told.count("is not a file of the project") == 2 and "none cannot be read" in told
    assert (run.status, run.effects) == ("failed", [])


@pytest.mark.slow
def test_the_commit_has_just_the_changes_that_were_shown(sandbox, remote, tmp_path):
    git(tmp_path, "clone", remote, "own")
    (tmp_path / "own" / "__pycache__").mkdir()
    for path, text in {"__pycache__/tracked": "", ".gitignore": "local.py", os.fsdecode(b"caf\xe9"): ""}.items():
        (tmp_path / "own" / path).write_text(text)
    for arguments in ("add --all", "commit --message=More", "push"):
        git(tmp_path / "own", *arguments.split())
    texts = {"local.py": scripted_model.FIX, "prices.py": "from local import total\n"}
    sandbox.model.says(
        [calling(list_files), *(calling(write_file, path=path, text=text) for path, text in texts.items())], "Fixed."
    )
    run = sandbox.run(coder, {"remote": remote})
    shown = [file["path"] for file in command("workspace", run.id, "--step=coder.push#0", "--json")[0]]
    run.approve()
    assert shown == pushed(remote)["diff"].split() == ["local.py", "prices.py"]


def test_a_frozen_worker_and_a_killed_one_leave_no_trace(cluster, scripted, remote, tmp_path):
    """The first two share a host, and the third has never seen the run."""
    cluster.load("waypost.examples.coder")
    writing, pushing = cluster.trap("after_call", "write_file"), cluster.trap("after_call", "coder.push")
    one_host = {"WAYPOST_WORKSPACE_DIR": str(tmp_path / "one")}
    frozen = cluster.start_worker(**one_host)
    run = submit(coder, {"remote": remote})
    writing.wait()
    [folder] = (tmp_path / "one").glob("*/files")
    executor = frozen.executor
    frozen.freeze()
    (folder / "prices.py").write_text("half written")
    killed = cluster.start_worker(**one_host)
    cluster.wait(run, "waiting", "approval")
    assert (folder / "prices.py").read_text() == "half written"
    executor.kill(), frozen.kill()
    approve_fully(Request.objects.get(), None)
    pushing.wait()
    killed.kill()
    cluster.start_worker(WAYPOST_WORKSPACE_DIR=str(tmp_path / "other"))
    cluster.wait(run)

    assert pushed(remote) == FIXED
    eventually(lambda: not list((tmp_path / "other").iterdir()))


@pytest.mark.exhaustive
@pytest.mark.timeout(900)
def test_it_passes_crashtest_with_the_files_compared(transactional_db, scripted, remote, tmp_path):
    report = crashtest(coder, {"remote": remote}, reset=reset, read=pushed, save=tmp_path / "saved.json")
    assert pushed(remote) == FIXED and '"prices.py": "-rw' in (tmp_path / "saved.json").read_text()
    assert not [path for path in report.as_json()["not_compared"] if path.startswith("files")]


@step(workspace=True)
def install() -> None:
    (workspace() / ".venv").touch()


@step(workspace=True)
def build() -> None:
    with (workspace() / "built").open("a") as file:
        file.write(str((workspace() / ".venv").exists()))


@agent
def builder() -> None:
    install(), build()


@agent(workspace_exclude=[".venv"])
def careless_builder() -> None:
    install(), build()


@pytest.mark.exhaustive
def test_crashtest_takes_an_append_as_rewound_and_catches_other_files(transactional_db):
    assert crashtest(builder).ok
    with pytest.raises(CrashtestFailed, match="files.run.built is"):
        crashtest(careless_builder)


@pytest.mark.exhaustive
def test_a_reviewer_reads_the_diff_and_approves_it(page, live_server, sandbox, scripted, remote):
    make_user("reviewer", "reviewer")
    run = sandbox.run(coder, {"remote": remote})
    sign_in(page, live_server.url, "reviewer")
    written = Step.objects.get(name="coder.write_file")
    for address in (f"/runs/{run.id}/steps/{written.id}/", f"/approvals/{run.approvals[0]['id']}/"):
        page.goto(live_server.url + address)
        assert "(100 - discount)" in page.locator("#diff tr.plus").inner_text() and findings(page) == []
    page.get_by_role("button", name="Approve", exact=False).first.click()
    eventually(lambda: not run.approvals)
    sandbox.settle()
    assert pushed(remote) == FIXED
