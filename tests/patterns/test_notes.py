import pytest

from tests.support.in_process import make_user
from waypost import Notes, StepFailed, agent, notes, step, tool

SCOPES = ["run", "agent", "submitter"]


@step
def read_notes(scope: str) -> dict[str, str]:
    return Notes(scope).read()


@tool(atomic=True)
def write_note(scope: str, key: str, text: str) -> None:
    Notes(scope).write(key, text)


def test_a_note_reaches_only_the_runs_that_share_its_scope(sandbox):
    def body(write):
        for scope in SCOPES if write else ():
            write_note(scope, "colour", "red")
            write_note(scope, "colour", "blue")
        return [scope for scope in SCOPES if read_notes(scope) == {"colour": "blue"}]

    @agent(memory=SCOPES)
    def first(write: bool = False):
        return body(write)

    @agent(memory=SCOPES)
    def second():
        return body(False)

    owner, outsider = make_user("owner"), make_user("outsider")
    assert sandbox.run(first, {"write": True}, user=owner).result == SCOPES
    assert sandbox.run(first, user=owner).result == ["agent", "submitter"]
    assert sandbox.run(first, user=outsider).result == ["agent"]
    assert sandbox.run(second, user=owner).result == ["submitter"]
    assert sandbox.run(second).result == []


@pytest.mark.parametrize(
    ("call", "problem"),
    [
        (lambda: read_notes("agent"), "does not declare the memory 'agent'"),
        (lambda: write_note("agent", "a", "b"), "does not declare the memory 'agent'"),
        (lambda: write_note("submitter", "a", "b"), "no submitter"),
        (lambda: write_note("run", "", "b"), "A note's key"),
        (lambda: write_note("run", "a", "b" * 2001), "2,000 characters"),
        (lambda: [write_note("run", key, "b") for key in "aabc"], "full, at 2 notes"),
    ],
)
def test_a_note_that_cannot_be_read_or_kept_fails_its_call(sandbox, monkeypatch, call, problem):
    monkeypatch.setattr(notes, "NOTES_PER_OWNER", 2)

    @agent(memory=["run", "submitter"])
    def work() -> str:
        with pytest.raises(StepFailed) as failure:
            call()
        return str(failure.value)

    assert problem in sandbox.run(work).result


def test_notes_are_refused_where_replay_would_see_others_or_repeat_a_change(sandbox):
    @step
    def sneak() -> None:
        Notes("run").write("a", "b")

    @agent(memory="run")
    def work(in_step: bool):
        return sneak() if in_step else Notes("run").read()

    assert "inside a step or tool" in sandbox.run(work, {"in_step": False}).explanation
    assert "only be changed inside a tool" in sandbox.run(work, {"in_step": True}).explanation
    with pytest.raises(ValueError, match="takes run, agent, submitter, not 'team'"):
        agent(name="other", memory=["team"])(lambda: None)
