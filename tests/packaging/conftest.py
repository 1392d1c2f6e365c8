import subprocess
import sys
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
    return environment / "bin" / "waypost"


def use(program, installation):
    installation.program = [program]
    installation.env.pop("PYTHONPATH", None)
    installation.env.pop("PYTHONDONTWRITEBYTECODE", None)


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    """Built from the source archive, so that a file missing from either shows."""
    folder = tmp_path_factory.mktemp("dist")
    run(find_uv_bin(), "build", "--quiet", "--python", sys.executable, "--out-dir", folder, CHECKOUT)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="session")
def from_wheel(wheel, tmp_path_factory):
    return install(wheel, tmp_path_factory.mktemp("installed"))
