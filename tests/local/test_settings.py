import os
import runpy
from unittest import mock

import pytest
from django.core.exceptions import ImproperlyConfigured

from tests.support.sandbox import clean_environment


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def load(**variables):
        with mock.patch.dict(os.environ, {**clean_environment(), "WAYPOST_ENV_FILE": "", **variables}, clear=True):
            return runpy.run_path(os.path.join(os.path.dirname(__file__), "../../config/settings.py"))

    return load


def test_the_defaults_are_safe_and_reading_them_creates_nothing(load, tmp_path):
    settings = load()
    assert settings["WAYPOST_HOME"] == tmp_path / ".waypost"
    assert settings["EMAIL_FILE_PATH"] == str(tmp_path / ".waypost/mail")
    assert not settings["DEBUG"] and not settings["WAYPOST_ALLOW_SELF_APPROVAL"]
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(("lease", "tool", "step"), [("", 30, 600), ("0.5", 30, 600), ("400", 800, 800)])
def test_default_timeouts_follow_the_lease(load, lease, tool, step):
    settings = load(WAYPOST_LEASE_SECONDS=lease)
    assert (settings["WAYPOST_TOOL_TIMEOUT_SECONDS"], settings["WAYPOST_STEP_TIMEOUT_SECONDS"]) == (tool, step)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("WAYPOST_LEASE_SECONDS", value) for value in ("0", "-1", "nan", "inf", "15s", "1e30")],
        ("WAYPOST_TOOL_TIMEOUT_SECONDS", "15"),
        ("WAYPOST_STEP_TIMEOUT_SECONDS", "29"),
        ("WAYPOST_HUMAN_TIMEOUT_SECONDS", "15"),
        ("WAYPOST_RUN_TIMEOUT_SECONDS", "1"),
        ("WAYPOST_ALLOW_SELF_APPROVAL", "maybe"),
        ("DATABASE_URL", "sqlite:///hunter2"),
        ("DATABASE_URL", "postgres://user:hunter2@db.invalid"),
        ("DATABASE_URL", "postgres://user:hunter2/x@db.invalid/name"),
        ("REDIS_URL", "amqp://:hunter2@broker.invalid"),
        ("EMAIL_URL", "mail.invalid:25"),
    ],
)
def test_a_bad_value_is_refused_by_name_without_showing_a_password(load, name, value):
    with pytest.raises(ImproperlyConfigured, match=name) as refusal:
        load(**{name: value})
    assert "hunter2" not in str(refusal.value)


def test_an_env_file_as_windows_saves_it_is_read_and_the_environment_wins(load, tmp_path):
    text = "WAYPOST_AGENTS=billing, support.agents,\r\n# A note\r\nWAYPOST_LEASE_SECONDS=3\r\n"
    (tmp_path / ".env").write_bytes(text.encode("utf-8-sig"))
    settings = load(WAYPOST_LEASE_SECONDS="4")
    assert (settings["WAYPOST_AGENTS"], settings["WAYPOST_LEASE_SECONDS"]) == (["billing", "support.agents"], 4)


def test_an_env_file_that_cannot_be_used_is_named(load, tmp_path):
    with pytest.raises(ImproperlyConfigured, match="missing.env cannot be read"):
        load(WAYPOST_ENV_FILE="missing.env")
    (tmp_path / ".env").write_text("WAYPOST_AGENTS=billing", encoding="utf-16")
    with pytest.raises(ImproperlyConfigured, match="not UTF-8"):
        load()


def test_database_options_in_the_url_are_kept(load):
    url = "postgresql://user:p%40ss@db.invalid/name?sslmode=require&connect_timeout=9"
    database = load(DATABASE_URL=url)["DATABASES"]["default"]
    assert database["PASSWORD"] == "p@ss"
    options = database["OPTIONS"]
    assert (options["sslmode"], options["connect_timeout"], options["tcp_user_timeout"]) == ("require", 9, 30_000)


def test_email_url_chooses_smtp(load):
    settings = load(EMAIL_URL="smtp+tls://user:secret@mail.invalid:587")
    assert settings["EMAIL_BACKEND"] == "django.core.mail.backends.smtp.EmailBackend"
    assert (settings["EMAIL_HOST"], settings["EMAIL_PORT"], settings["EMAIL_USE_TLS"]) == ("mail.invalid", 587, True)


@pytest.mark.parametrize(
    ("line", "value"),
    [
        ("SECRET_KEY = a=b", "a=b"),
        ("  export\tSECRET_KEY=a#b  # a note", "a#b"),
        ("SECRET_KEY=#it's", "#it's"),
        (r"SECRET_KEY = 'a # \"b' # it's a note", r"a # \"b"),
        (r'SECRET_KEY="a \"b\" \\ \d $HOME" ', r'a "b" \ \d $HOME'),
        ("SECRET_KEY=first\rSECRET_KEY=a\u2028b", "a\u2028b"),
    ],
)
def test_a_line_of_an_env_file_is_read_as_it_was_meant(load, tmp_path, line, value):
    (tmp_path / ".env").write_bytes(f"{line}\r\n \r\n  # A note\r\nWAYPOST_PRODUCTION = true".encode("utf-8-sig"))
    settings = load()
    assert (settings["SECRET_KEY"], settings["WAYPOST_PRODUCTION"]) == (value, True)


@pytest.mark.parametrize(
    "line",
    ["hunter2", "KEY: hunter2", "MY KEY=hunter2", "=hunter2", 'KEY="hunter2', "KEY='a'hunter2", "K=hunter2\0"],
)
def test_any_other_line_is_refused_by_its_number_and_never_shown(load, tmp_path, line, caplog):
    (tmp_path / ".env").write_text(f"# A note\n\n{line}\n")
    with pytest.raises(ImproperlyConfigured, match="Line 3 of the settings file .env") as refusal:
        load()
    assert "hunter2" not in str(refusal.value) + caplog.text
