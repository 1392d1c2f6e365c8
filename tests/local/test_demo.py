from io import StringIO

import pytest
from django.contrib.auth import authenticate
from django.contrib.auth.models import User
from django.core.management import call_command
from django.http import HttpRequest

from waypost.runs.models import Run

pytestmark = pytest.mark.django_db


@pytest.fixture
def seed(settings, tmp_path):
    settings.WAYPOST_HOME = tmp_path

    def seed():
        call_command("demo", "--seed-only", "http://127.0.0.1:9/v1", stdout=(output := StringIO()))
        return dict(line.strip().split(": ") for line in output.getvalue().splitlines())

    return seed


def test_every_start_prints_the_same_working_admin_login_and_adds_no_runs(seed):
    login, runs = seed(), Run.objects.count()
    assert (seed(), Run.objects.count()) == (login, runs)
    assert runs > 0
    user = authenticate(HttpRequest(), username=login["Username"], password=login["Password"])
    assert [group.name for group in user.groups.all()] == ["waypost:admin"]


def test_an_existing_account_called_demo_is_neither_taken_over_nor_promoted(seed):
    User.objects.create_user("demo", password="its own password")
    assert "changepassword" in seed()["Password"]
    assert not authenticate(HttpRequest(), username="demo", password="its own password").groups.exists()


@pytest.mark.django_db(transaction=True)
def test_other_commands_know_the_demos_agents_once_it_has_run_in_their_home(seed, installation, waypost_env, tmp_path):
    seed()
    checked = installation.run("deploycheck", **waypost_env | {"WAYPOST_HOME": str(tmp_path)})
    assert checked.returncode == 0, checked.stdout + checked.stderr
