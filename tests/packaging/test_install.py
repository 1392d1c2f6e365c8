"""Each way of installing, in a new virtual environment outside the checkout, must run the demo."""

import json
import os
import re
import shutil
import zipfile
from pathlib import Path

import pytest

from tests.packaging.conftest import CHECKOUT, build, install, run, use
from tests.support.launch import eventually

pytestmark = pytest.mark.timeout(600)


@pytest.fixture
def from_git(tmp_path):
    """Installed from a repository of the working tree as it is now, committed or not."""
    if not shutil.which("git"):
        pytest.skip("git is not installed.")
    repository = tmp_path / "repository"
    git = ["git", "-c", "user.name=tests", "-c", "user.email=tests@example.invalid", "-c", "commit.gpgsign=false"]
    run(*git, "init", repository)
    run(*git, f"--git-dir={repository / '.git'}", f"--work-tree={CHECKOUT}", "add", "--all", cwd=CHECKOUT)
    run(*git, "commit", "--no-verify", "--message=Snapshot", cwd=repository)
    return install(f"waypost @ git+{repository.as_uri()}", tmp_path)


def contents(wheel):
    return sorted(name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name)


def package_files(parent):
    """Through the links to the checkout's top-level folders."""
    folders = os.walk(parent / "waypost", followlinks=True)
    paths = [Path(folder, name) for folder, _, names in folders for name in names if "__pycache__" not in folder]
    return sorted(str(path.relative_to(parent)) for path in paths if not path.name.startswith("."))


def test_the_wheel_holds_each_file_of_the_package_once_and_nothing_else(wheel):
    assert "waypost/runs/__init__.py" in contents(wheel)
    assert contents(wheel) == package_files(CHECKOUT)


def test_what_the_dockerfile_is_given_builds_the_same_wheel(wheel, tmp_path):
    context = tmp_path / "context"
    context.mkdir()
    for name in re.findall(r"^!(.+)", (CHECKOUT / ".dockerignore").read_text(), re.MULTILINE):
        run("cp", "-RP", CHECKOUT / name, context)
    build(context, tmp_path, "--wheel")
    assert contents(next(tmp_path.glob("*.whl"))) == contents(wheel)


@pytest.mark.parametrize("source", ["from_wheel", pytest.param("from_git", marks=pytest.mark.exhaustive)])
def test_an_installed_waypost_runs_the_demo_with_its_pages_styled(source, request, installation):
    use(program := request.getfixturevalue(source), installation)
    assert package_files(next(program.parents[1].glob("lib/*/site-packages"))) == package_files(CHECKOUT)

    demo = installation.launch("demo").ready()

    eventually(lambda: json.loads(installation.run("approvals", "--json").stdout))
    sign_in = demo.get("/admin/")
    form = {
        "csrfmiddlewaretoken": re.search(r'name="csrfmiddlewaretoken" value="(\w+)"', sign_in.text)[1],
        "next": "/admin/",
        "username": re.search(r"Username: (\S+)", demo.output)[1],
        "password": re.search(r"Password: (\S+)", demo.output)[1],
    }
    signed_in = demo.get(sign_in.url, form)
    assert signed_in.url == f"{demo.url}/admin/"
    for page in (sign_in, signed_in):
        assets = [demo.get(path) for path in re.findall(r'(?:href|src)="(/assets/[^"]+\.(?:css|js))"', page.text)]
        assert any(asset.headers.get_content_type() == "text/css" and "{" in asset.text for asset in assets)
    for stylesheet in (CHECKOUT / "static").rglob("*.css"):
        assert (
            demo.get(f"/assets/{stylesheet.relative_to(CHECKOUT / 'static' / 'waypost')}").text
            == stylesheet.read_text()
        )
    assert demo.stop() == 0
    assert "Traceback" not in demo.output
