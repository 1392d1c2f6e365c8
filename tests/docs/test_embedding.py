"""A script and a new Django project, set up as the manual says, in processes of their own."""

import subprocess
import sys

import pytest
from django.core.exceptions import ImproperlyConfigured
from django.core.management import call_command

from tests.docs import pages
from tests.support.launch import eventually
from waypost import extend_settings
from waypost.runs.models import Run

SCRIPT, LAST_SETTINGS = pages.samples("embedding.md", "python")
AGENT = """
from waypost import agent, wait_for

@agent
def refund_order(order: str):
    return wait_for("go")
"""
VIEW = """
import waypost
from django.core.management import call_command
from django.db import transaction

call_command("check", fail_level="WARNING")
call_command("migrate", check_unapplied=True)
with transaction.atomic():
    waypost.submit("refund_order", {"order": "rolled back"})
    transaction.set_rollback(True)
waypost.signal(waypost.submit("refund_order", {"order": "A-1"}), "go", 7)
"""


@pytest.fixture
def python(tmp_path, waypost_env):
    (tmp_path / "shop.py").write_text(AGENT)
    (tmp_path / ".env").write_text("WAYPOST_AGENTS=shop")
    env = {name: value for name, value in waypost_env.items() if name != "DJANGO_SETTINGS_MODULE"}
    options = {"cwd": tmp_path, "env": env | {"WAYPOST_ENV_FILE": ""}, "text": True}

    def run(*arguments):
        return subprocess.run([sys.executable, *arguments], capture_output=True, **options)

    run.start = lambda *arguments: subprocess.Popen([sys.executable, *arguments], **options)
    return run


@pytest.fixture
def settings_file(tmp_path):
    call_command("startproject", "mysite", str(tmp_path))
    return tmp_path / "mysite/settings.py"


def test_a_script_submits_once_django_is_set_up(python):
    early = python("-c", SCRIPT.replace("django.setup()", ""))
    assert "submit needs Django set up" in early.stderr and "call django.setup()" in early.stderr
    done = python("-c", SCRIPT)
    assert (done.stderr, done.stdout.strip()) == ("", str(Run.objects.get().id))


def test_a_project_submits_in_its_own_transaction_and_runs_a_worker(python, settings_file):
    as_generated = settings_file.read_text()
    early = python("manage.py", "shell", "-c", "import waypost; waypost.submit('refund_order')")
    assert "end its settings with waypost.extend_settings" in early.stderr
    settings_file.write_text(as_generated + 'INSTALLED_APPS += ["waypost", "tools", "approvals", "runs"]')
    assert "installed without its settings" in python("manage.py", "check").stderr

    settings_file.write_text(f'{as_generated}del DATABASES["default"]\n{LAST_SETTINGS}')
    done = python("manage.py", "shell", "-c", VIEW)
    assert (done.returncode, done.stderr) == (0, "")
    with python.start("manage.py", "worker", "--concurrency=1") as worker:
        try:
            eventually(lambda: Run.objects.get().status == "succeeded")
        finally:
            worker.terminate()


def test_a_project_with_its_own_config_package_is_pointed_to_the_api(python, tmp_path):
    (tmp_path / "config").mkdir()
    (tmp_path / "config/__init__.py").touch()
    assert "use its HTTP API" in python("-c", "import waypost").stderr


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("DATABASES", {"default": {"ENGINE": "django.db.backends.sqlite3"}}),
        ("AUTH_USER_MODEL", "accounts.Person"),
        ("USE_TZ", False),
        ("DEFAULT_AUTO_FIELD", "django.db.models.AutoField"),
        ("WAYPOST_AGENTS", ["shop"]),
    ],
)
def test_a_setting_that_clashes_is_named(name, value):
    with pytest.raises(ImproperlyConfigured, match=name):
        extend_settings({"DEFAULT_AUTO_FIELD": "django.db.models.BigAutoField", name: value})
