"""A workspace: a model edits a clone until its tests pass, and a reviewer approves the diff that is pushed.

`python -m waypost.examples.coder FOLDER` makes a bare repository with a failing test to try it on.
The tests are code that the model can change, and they run with the worker's rights.
"""

import os
import subprocess
import sys
import tempfile
from datetime import datetime
from pathlib import Path

from waypost import DoNotRetry, Fail, agent, now, step, tool, workspace
from waypost.patterns import tool_loop

SAMPLE = {
    "README.md": "# Prices\n\nRun the tests with `python -m unittest`.\n",
    "prices.py": 'def total(prices, discount=0):\n    """The discount is in per cent."""\n    return sum(prices) - discount\n',  # noqa: E501
    "test_prices.py": (
        "import unittest\n\nfrom prices import total\n\n\nclass Totals(unittest.TestCase):\n"
        "    def test_a_discount_is_a_share(self):\n        self.assertEqual(total([150, 50], discount=10), 180)\n"
    ),
}
# None of the worker's keys, and nobody's own git settings.
ENVIRONMENT = {"PATH": os.environ.get("PATH", os.defpath), "GIT_CONFIG_NOSYSTEM": "1"}
GIT = ["git", "-c", "user.name=Waypost example", "-c", "user.email=coder@example.com", "-c", "core.hooksPath=/dev/null"]


def git(folder: Path, *arguments: str, **variables: str) -> str:
    command, environment = [*GIT, *arguments], ENVIRONMENT | variables
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise RuntimeError(f"git {arguments[0]} failed: {done.stderr.strip()}")
    return done.stdout.strip()


def file_at(path: str) -> Path:
    """A model chooses the path, and its tests may have left links."""
    file = (workspace() / path).resolve()
    if not file.is_relative_to(workspace()) or ".git" in file.relative_to(workspace()).parts:
        raise DoNotRetry(f"{path} is not a file of the project.")
    return file


@step(name="coder.check_out", workspace=True)
def check_out(remote: str) -> str:
    git(workspace(), "clone", "--", remote, ".")
    return git(workspace(), "rev-parse", "HEAD")


@step(name="coder.list_files", workspace=True)
def list_files() -> list[str]:
    """List the project's files."""
    return git(workspace(), "ls-files", "-z", "--cached", "--others", "--exclude-standard").split("\0")[:-1]


@step(name="coder.read_file", workspace=True)
def read_file(path: str) -> str:
    """Read a text file."""
    try:
        return file_at(path).read_text(encoding="utf-8")
    except (OSError, ValueError) as error:
        raise DoNotRetry(f"{path} cannot be read ({type(error).__name__}).") from None


@step(name="coder.write_file", workspace=True)
def write_file(path: str, text: str) -> None:
    """Replace a file's text, or make the file."""
    try:
        file_at(path).parent.mkdir(parents=True, exist_ok=True)
        file_at(path).write_text(text, encoding="utf-8")
    except (OSError, ValueError) as error:
        raise DoNotRetry(f"{path} cannot be written ({type(error).__name__}).") from None


@step(name="coder.run_tests", workspace=True, timeout=120)
def run_tests() -> dict[str, bool | str]:
    """Run the project's tests."""
    command = [sys.executable, "-B", "-m", "unittest"]
    done = subprocess.run(command, cwd=workspace(), env=ENVIRONMENT, capture_output=True, text=True, errors="replace")
    return {"passed": done.returncode == 0, "output": done.stderr.replace(f"{workspace()}/", "")[-4000:]}


@tool(
    name="coder.push",
    workspace=True,
    approval=True,
    repeatable=True,
    describe=lambda branch, message: f"Push to {branch}: {message}",
    reference=str,
)
def push(remote: str, branch: str, base: str, message: str, at: datetime) -> str:
    """One commit on `base`, made of the files that the reviewer saw. Every attempt makes the very same one."""
    # Neither the index nor .gitignore may keep a change that was shown out of the commit.
    (workspace() / ".git" / "index").unlink(missing_ok=True)
    git(workspace(), "reset", "--quiet", base)
    git(workspace(), "add", "--all", "--force")
    when = at.isoformat(timespec="seconds")
    git(workspace(), "commit", "--allow-empty", "--message", message, GIT_AUTHOR_DATE=when, GIT_COMMITTER_DATE=when)
    git(workspace(), "push", "--", remote, f"HEAD:refs/heads/{branch}")
    return git(workspace(), "rev-parse", "HEAD")


@agent(workspace_exclude=["__pycache__", ".venv"])
def coder(remote: str, task: str = "Make the tests pass.", branch: str = "fix", model: str = "default") -> str:
    """Fix a repository, and push the fix to a branch once a reviewer has approved its diff."""
    base = check_out(remote)
    instructions = "You work on a small Python project. End with one line that says what you changed."
    message = tool_loop(task, [list_files, read_file, write_file, run_tests], instructions=instructions, model=model)
    if not run_tests()["passed"]:
        raise Fail("The tests still fail, so nothing was pushed.")
    return push(remote, branch, base, message.strip() or task, now())


def make_sample(remote: Path) -> None:
    with tempfile.TemporaryDirectory() as name:
        for path, text in SAMPLE.items():
            Path(name, path).write_text(text)
        git(Path(name), "init", "--initial-branch=main")
        git(Path(name), "add", "--all")
        git(Path(name), "commit", "--message=Add prices")
        git(Path(name), "clone", "--bare", ".", str(remote.resolve()))


if __name__ == "__main__":
    if len(sys.argv) != 2 or Path(sys.argv[1]).exists():
        sys.exit("Name a folder that does not exist yet: python -m waypost.examples.coder FOLDER")
    make_sample(Path(sys.argv[1]))
