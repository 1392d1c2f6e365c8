import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from uv import find_uv_bin

CHECKOUT = Path(__file__).resolve().parents[2]


def run(*command, cwd=None):
    result = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def install(requirement, folder):
    """Into a new virtual environment. Returns its `waypost`."""
    uv, environment = find_uv_bin(), folder / "environment"
    run(uv, "venv", "--python", sys.executable, environment)
    run(uv, "pip", "install", "--python", environment, "-c", CHECKOUT / "constraints.txt", requirement, cwd=folder)
    lend_bytecode(environment)
    return environment / "bin" / "waypost"


def lend_bytecode(environment):
    """Compiling the dependencies again takes longer than the tests. Python ignores a copy that is out of date."""
    ours, theirs = Path(sysconfig.get_path("purelib")), next(environment.glob("lib/*/site-packages"))
    for folder in {source.parent for source in theirs.rglob("*.py")}:
        if (compiled := ours / folder.relative_to(theirs) / "__pycache__").is_dir():
            shutil.copytree(compiled, folder / "__pycache__", dirs_exist_ok=True, copy_function=shutil.copyfile)


def build(source, folder, *options):
    run(find_uv_bin(), "build", "--quiet", "--python", sys.executable, "--out-dir", folder, *options, source)


def use(program, installation):
    installation.program = [program]
    installation.env.pop("PYTHONPATH", None)
    installation.env.pop("PYTHONDONTWRITEBYTECODE", None)


@pytest.fixture(scope="session")
def wheel(made_once):
    """Built from the source archive, so that a file missing from either shows."""
    return next(made_once("dist", lambda folder: build(CHECKOUT, folder)).glob("*.whl"))


@pytest.fixture(scope="session")
def from_wheel(wheel, made_once):
    return made_once("installed", lambda folder: install(wheel, folder)) / "environment" / "bin" / "waypost"
