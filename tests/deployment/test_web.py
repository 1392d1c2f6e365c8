import json
import re
import socket

import pytest
import yaml
from django.core.management import CommandError, call_command, load_command_class

from tests.support.cluster import ROOT
from tests.support.in_process import make_user
from tests.support.web import serving
from waypost.api import tokens


def test_web_serves_a_production_installation_behind_a_proxy(waypost_env, tmp_path):
    _, secret = tokens.add(make_user("admin", "admin"), "tests")
    settings = {
        "WAYPOST_PRODUCTION": "true",
        "ALLOWED_HOSTS": "waypost.example.com",
        "WAYPOST_LOG_FORMAT": "json",
        "WAYPOST_SSO_HEADER": "X-Forwarded-User",
        "WAYPOST_SSO_PROXIES": "127.0.0.1",
    }
    with serving(waypost_env, tmp_path / "log", **settings) as web:
        assert web.get("/").status_code == 400
        web.headers["Host"] = "waypost.example.com"
        assert web.get("/").headers["Location"] == "https://waypost.example.com/"
        web.headers["X-Forwarded-Proto"] = "https"
        assert web.get("/assets/waypost.css").status_code == 200
        # A proxy that strips the header would let this spelling through.
        assert web.get("/admin/", headers={"X_Forwarded_User": "admin"}).status_code == 302
        signed_in = web.get("/admin/", headers={"X-Forwarded-User": "admin"})
        assert signed_in.status_code == 200 and all(cookie.secure for cookie in signed_in.cookies.jar)

        web.headers["Authorization"] = f"Bearer {secret}"
        assert web.post("/api/v1/runs", content=iter([b"{}"])).status_code == 411
        assert web.post("/api/v1/runs", json={"agent": "reconcile"}).status_code == 422
        assert web.get("/api/v1/runs").json() == {"items": [], "next": None}
    lines = [json.loads(line) for line in (tmp_path / "log").read_text().splitlines() if "listening" not in line]
    assert any("Invalid HTTP_HOST" in line["message"] for line in lines)


def test_web_names_what_it_lacks(settings, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        arguments = ("web", f"--port={taken.getsockname()[1]}")
        with pytest.raises(CommandError, match="cannot be listened on"):
            call_command(*arguments)
        monkeypatch.delenv("SECRET_KEY")
        with pytest.raises(CommandError, match="SECRET_KEY"):
            call_command(*arguments)
        settings.DATABASE_IS_PRIVATE = True
        with pytest.raises(CommandError, match="DATABASE_URL"):
            call_command(*arguments)


def test_the_image_and_the_compose_file_run_commands_that_exist():
    services = yaml.safe_load((ROOT / "compose.yaml").read_text())["services"]
    default = json.loads(re.search("^CMD (.*)", (ROOT / "Dockerfile").read_text(), re.MULTILINE)[1])
    commands = [service.get("command", default) for service in services.values() if "build" in service]
    assert [name for name, *_ in commands] == ["migrate", "web", "worker"]
    for name, *arguments in commands:
        app = "django.core" if name == "migrate" else "waypost"
        load_command_class(app, name).create_parser("waypost", name).parse_args(arguments)
