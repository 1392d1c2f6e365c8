"""What a user's type checker makes of the public names."""

import inspect
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from waypost import Child, agent, generate, spawn, step, wait_for
from waypost._generating import GenerateOptions
from waypost.patterns.looping import LoopOptions, tool_loop

SAMPLE = Path(__file__).with_name("sample.py")
CHECKOUT = SAMPLE.parents[2]
# Following every import would check Django and pydantic-ai too, which takes minutes.
FOLLOWED = """
waypost waypost._building waypost._decorators waypost._generating waypost._inside waypost.aio waypost.patterns.*
waypost.runs.awaiting waypost.runs.durations waypost.runs.values waypost.tools.values waypost.tools.llm.values
"""
MYPY = """
[mypy]
strict = True
follow_imports = skip
[mypy-{}]
follow_imports = silent
"""


def check(*arguments):
    return subprocess.run([sys.executable, "-m", *arguments, SAMPLE], cwd=CHECKOUT, capture_output=True, text=True)


@pytest.mark.slow
def test_mypy_infers_results_and_finds_mistakes(tmp_path):
    (tmp_path / "mypy.ini").write_text(MYPY.format(",".join(FOLLOWED.split())))

    done = check("mypy", f"--config-file={tmp_path}/mypy.ini", f"--cache-dir={tmp_path}")

    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("node"), reason="pyright would download Node.js")
def test_pyright_infers_results_and_finds_mistakes(tmp_path):
    settings = {"extraPaths": [str(CHECKOUT)], "reportUnnecessaryTypeIgnoreComment": "error"}
    (tmp_path / "pyrightconfig.json").write_text(json.dumps(settings))

    # With JSON output it does not ask the package index for a newer version.
    done = check("pyright", "--outputjson", "--project", tmp_path, "--pythonpath", sys.executable)

    report = json.loads(done.stdout)
    assert (report["generalDiagnostics"], report["summary"]["filesAnalyzed"]) == ([], 1)


@pytest.mark.parametrize(("function", "options"), [(generate, GenerateOptions), (tool_loop, LoopOptions)])
def test_the_checkers_know_every_option(function, options):
    parameters = inspect.signature(function).parameters.values()
    by_keyword = {one.name: one.annotation for one in parameters if one.kind == one.KEYWORD_ONLY}

    assert options.__annotations__ == {
        name: hint for name, hint in by_keyword.items() if name not in ("output", "tools")
    }


def test_a_child_with_its_type_is_stored_and_restored(sandbox):
    @step
    def first(children: list[Child[int]]) -> Child[int]:
        return children[0]

    @agent
    def parent() -> int:
        child = first([spawn(agent(name="seven")(lambda: 7))])
        wait_for("go")
        return child.result()

    run = sandbox.run(parent)
    run.signal("go")
    assert run.result == 7
