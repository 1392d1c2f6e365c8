import ast
import os
import re
from datetime import timedelta
from pathlib import Path

import pytest
from django.core import checks
from django.core.exceptions import ImproperlyConfigured
from django.core.management import call_command
from django.core.management.base import SystemCheckError
from django.db import connection
from psycopg import IsolationLevel

import waypost
from waypost import extend_settings
from waypost.checks import health, project
from waypost.console.ops.tags import told
from waypost.runs.state import routing

urlpatterns = []


class ToTheReplica:
    def db_for_read(self, model, **hints):
        return "replica"


def findings():
    return {one.id: f"{one.msg} {one.hint}" for one in checks.run_checks() if re.match(r"waypost\.(?!W102)", one.id)}


@pytest.mark.parametrize(
    ("name", "value", "id", "fix"),
    [
        ("WAYPOST_AGENTS", "set,after", "E002", "End the project's settings with"),
        ("WAYPOST_LEASE_SECONDS", -1, "E002", "positive number of seconds"),
        ("USE_TZ", False, "E003", "USE_TZ = True"),
        ("DATABASE_ROUTERS", [ToTheReplica()], "E006", 'answer "default"'),
        ("LOGIN_URL", "nowhere", "E008", "waypost:login"),
        ("ROOT_URLCONF", __name__, "W002", 'include("waypost.urls")'),
    ],
)
def test_a_wrong_setting_is_found_with_its_fix(settings, name, value, id, fix):
    assert findings() == {}
    setattr(settings, name, value)
    assert fix in findings()[f"waypost.{id}"]


def test_traces_that_cannot_be_exported_are_reported(monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", "http://collector.invalid")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")
    assert "Use the collector's HTTP port" in findings()["waypost.W001"]


def test_only_a_standalone_installation_is_unwell_without_redis(settings):
    settings.WAYPOST_REDIS_URL = settings.REDIS_URL = ""
    with pytest.raises(health.Unwell, match="waypost up"):
        health._broker()
    settings.WAYPOST_STANDALONE = False
    assert "workers poll" in health._broker()


def test_messages_name_the_program_that_runs_commands_here(db, settings):
    settings.WAYPOST_STANDALONE = False
    with pytest.raises(health.Unwell, match="Start one with `./manage.py worker`"):
        health._worker(1)
    assert told(routing.worker_command("gpu")) == "<code>./manage.py worker --pool gpu</code>"
    assert told("Raise the cap: `./manage.py budget 1234 --raise steps=LIMIT`.") == "Raise the cap."


def test_no_message_spells_the_program_out():
    """Only `up` is the same everywhere, since a project of one's own has none."""
    package = Path(waypost.__file__).parent
    files = [Path(folder, name) for folder, _, names in os.walk(package, followlinks=True) for name in names]
    texts = [(file, file.read_text()) for file in files if file.suffix == ".html"]
    for file in (file for file in files if file.suffix == ".py" and "`waypost " in file.read_text()):
        nodes = list(ast.walk(ast.parse(file.read_text())))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        texts += [
            (file, str(node.value)) for node in nodes if isinstance(node, ast.Constant) and node not in docstrings
        ]

    assert {file.name for file, text in texts if re.search(r"(`|<code>)waypost (?!up`)", text)} == set()
    assert len({file.suffix for file, _ in texts}) == 2


def test_a_database_and_a_user_model_that_cannot_serve_stop_a_command(monkeypatch):
    monkeypatch.setitem(connection.settings_dict["OPTIONS"], "isolation_level", IsolationLevel.SERIALIZABLE)
    monkeypatch.setattr(project, "get_user_model", lambda: object)
    with pytest.raises(SystemCheckError, match='(?s)Take "isolation_level" out.*PermissionsMixin'):
        call_command("worker", skip_checks=False)


def test_a_projects_setting_wins_over_the_environment_and_nothing_of_its_own_changes(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    (tmp_path / ".env").write_text("the project: reads this itself")
    monkeypatch.delenv("WAYPOST_ENV_FILE")
    monkeypatch.setenv("WAYPOST_AGENTS", "outer")
    monkeypatch.setenv("WAYPOST_MODEL", "openai:any")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", "http://collector.invalid")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")
    own = {"DATABASES": {"default": {"NAME": "shop"}}, "INSTALLED_APPS": ["django.contrib.auth.apps.AuthConfig"]}
    extend_settings(made := own | {"WAYPOST_AGENTS": ("inner",), "WAYPOST_LEASE_SECONDS": timedelta(minutes=1)})

    assert [made[f"WAYPOST_{name}"] for name in ("AGENTS", "MODEL", "LEASE_SECONDS")] == [["inner"], "openai:any", 60]
    assert made["DATABASES"] == {"default": {"NAME": "shop"}} and not made["EXPORTS_TRACES"]
    assert "django.contrib.auth" not in made["INSTALLED_APPS"] and made["INSTALLED_APPS"][-1] == "waypost"
    assert {name for name in made if not name.startswith("WAYPOST_")} == {*own, "DATABASE_IS_PRIVATE", "EXPORTS_TRACES"}
    with pytest.raises(ImproperlyConfigured, match="WAYPOST_URL must look like"):
        extend_settings(own | {"WAYPOST_URL": "shop"})
