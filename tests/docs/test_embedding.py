"""A script and a new Django project, set up as the manual says, in processes of their own."""

import hashlib
import subprocess
import sys

import pytest
from django.core.management import call_command

from tests.docs import pages
from tests.release.test_upgrade import RELEASES, restore
from waypost.runs.database import sql
from waypost.runs.models import Run
from waypost.testing.scratch import empty_database

LAST_SETTINGS, URLS, _, _, SCRIPT = pages.samples("embedding.md", "python")
AGENT = """
from waypost import agent, wait_for

@agent
def refund_order(order: str):
    return wait_for("go")
"""
BARE = """
INSTALLED_APPS, MIDDLEWARE, TEMPLATES, ALLOWED_HOSTS = [], [], [], ["*"]
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
del DATABASES["default"]
"""
EMBEDDED = f"""
DROP TABLE axes_accessattempt, axes_accessattemptexpiration, axes_accessfailurelog, axes_accesslog, django_admin_log,
    django_session;
DELETE FROM django_migrations WHERE app IN ('axes', 'admin', 'sessions');
INSERT INTO auth_user_groups (user_id, group_id) VALUES (2, 4);
UPDATE approvals_rule SET group_id = 4, escalate_to_id = 2 WHERE name = 'two';
UPDATE approvals_request SET requirements = jsonb_set(requirements, '{{0,group}}', '"admin"') WHERE status = 'pending';
INSERT INTO api_token (name, prefix, digest, created_at, user_id)
VALUES ('old', 'wp_old', '{hashlib.sha256(b"wp_old").hexdigest()}', now(), 1)
"""
VISIT = """
import waypost
from django.contrib.auth.models import Group, User
from django.test import Client
from waypost.approvals import decisions
from waypost.approvals.models import Request, Rule
from waypost.runs.declarations import registry

assert waypost.submit("refund_order", {"order": "A-1"}).status == "queued"
assert registry.find("agent", "reconcile") is None
rule = Rule.objects.get(name="two")
assert (rule.group.name, rule.escalate_to.name) == ("waypost:admin", "waypost:reviewer")
reviewer, colleague = User.objects.order_by("id")
reviewer.groups.add(Group.objects.get(name="admin"))
waiting = Request.objects.filter(status="pending", requirements__0__rule="").filter(requirements__1__isnull=True)[0]
assert ["not a member" in decisions.obstacle(waiting, one) for one in (reviewer, colleague)] == [True, False]

colleague.set_password("its password")
colleague.save()
User.objects.create_user("customer", password="its password")
client = Client(enforce_csrf_checks=True)
assert client.get("/agents/api/v1/runs", headers={"Authorization": "Bearer wp_old"}).json()["items"]
assert client.get("/agents/admin/").url == "/agents/login/?next=/agents/admin/"
form = {"password": "its password", "csrfmiddlewaretoken": client.get("/agents/login/").cookies["csrftoken"].value}
assert "do not match" in client.post("/agents/login/", form | {"username": "customer"}).text
assert client.post("/agents/login/", form | {"username": "colleague"}).url == "/agents/"
assert client.post("/agents/hold/", {"reason": "forged"}).status_code == 403
form = {"way": "hold", "reason": "A test", "csrfmiddlewaretoken": client.cookies["csrftoken"].value}
held = client.post("/agents/hold/", form, follow=True)
assert "The hold is set." in held.text and held["X-Frame-Options"] == "DENY"
for page in ("inbox/", "runs/", "audit/", "admin/auth/user/", f"admin/approvals/rule/{rule.id}/change/"):
    assert client.get(f"/agents/{page}").status_code == 200, page
"""


@pytest.fixture
def python(tmp_path, waypost_env):
    (tmp_path / "shop.py").write_text(AGENT)
    (tmp_path / ".env").write_text("WAYPOST_AGENTS=shop")
    env = {name: value for name, value in waypost_env.items() if name != "DJANGO_SETTINGS_MODULE"}

    def run(*arguments, **more):
        variables = env | {"WAYPOST_ENV_FILE": ""} | more
        return subprocess.run([sys.executable, *arguments], capture_output=True, cwd=tmp_path, env=variables, text=True)

    return run


@pytest.fixture
def settings_file(tmp_path):
    call_command("startproject", "mysite", str(tmp_path))
    return tmp_path / "mysite/settings.py"


def test_a_script_submits_once_django_is_set_up(python):
    early = python("-c", SCRIPT.replace("django.setup()", ""))
    assert "submit needs Django set up" in early.stderr and "call django.setup()" in early.stderr
    assert "pytest_plugins = " in python("-c", "from waypost.testing import calling").stderr
    done = python("-c", SCRIPT)
    assert (done.stderr, done.stdout.strip()) == ("", str(Run.objects.get().id))


def test_a_new_project_is_told_what_it_lacks(python, settings_file):
    early = python("manage.py", "shell", "-c", "import waypost; waypost.submit('refund_order')")
    assert "end its settings with waypost.extend_settings" in early.stderr
    as_generated = settings_file.read_text()
    settings_file.write_text(as_generated + 'INSTALLED_APPS += ["waypost"]')
    assert "installed without its settings" in python("manage.py", "check").stderr
    settings_file.write_text(as_generated + LAST_SETTINGS)
    assert "Waypost needs PostgreSQL, not SQLite" in python("manage.py", "worker").stderr


def test_a_bare_project_with_the_database_of_0_1_0_gets_all_of_it_and_a_guarded_console(python, settings_file):
    """As 0.1.0 had it embedded: no default database of its own, and none of the console's tables."""
    settings_file.write_text(f"{settings_file.read_text()}{BARE}{LAST_SETTINGS}")
    settings_file.with_name("urls.py").write_text(f"from django.urls import include, path\nurlpatterns = []\n{URLS}")
    with empty_database():
        url = restore(RELEASES[0])
        sql.rows(EMBEDDED)
        migrated = python("manage.py", "migrate", DATABASE_URL=url)
        assert "waypost:admin: colleague\n    waypost:reviewer: colleague, reviewer" in migrated.stdout, migrated.stderr
        done = python("manage.py", "shell", "-c", VISIT, DATABASE_URL=url)
        assert done.returncode == 0, done.stderr
