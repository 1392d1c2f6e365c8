"""Each way of installing, in a new virtual environment outside the checkout, must run the demo."""

import json
import re
import shutil
import zipfile

import pytest

from tests.packaging.conftest import CHECKOUT, install, run, use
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


def test_the_wheel_adds_only_our_packages_to_site_packages(wheel):
    top_level = {name.partition("/")[0] for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    assert top_level == {"waypost"}


def test_the_wheel_holds_every_template_and_static_file(wheel):
    files = [path for folder in ("static", "templates") for path in (CHECKOUT / folder).rglob("*") if path.is_file()]
    expected = {f"waypost/{path.relative_to(CHECKOUT)}" for path in files}
    assert expected and expected <= set(zipfile.ZipFile(wheel).namelist())


@pytest.mark.parametrize("source", ["from_wheel", "from_git"])
def test_an_installed_waypost_runs_the_demo_with_its_pages_styled(source, request, installation):
    use(request.getfixturevalue(source), installation)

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
        assert demo.get(f"/{stylesheet.relative_to(CHECKOUT)}").text == stylesheet.read_text()
    assert demo.stop() == 0
    assert "Traceback" not in demo.output
