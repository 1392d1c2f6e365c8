import io
import json
import re
from datetime import timedelta

import pytest
from django.core.management import CommandError, call_command

from waypost.api import gate, tokens
from waypost.api.models import Token
from waypost.api.urls import api
from waypost.approvals.roles import ROLES
from waypost.runs.database import clock
from waypost.runs.models import Event, Run

NOBODY = "00000000-0000-4000-8000-000000000000"

# Each route, the role that it needs, and a body that gets past the check of its form.
ROUTES = {
    "GET /agents": ("viewer", None),
    "GET /runs": ("viewer", None),
    "GET /runs/{id}": ("viewer", None),
    "GET /runs/{id}/steps": ("viewer", None),
    "GET /runs/{id}/waits": ("viewer", None),
    "GET /runs/{id}/effects": ("viewer", None),
    "GET /runs/{id}/unreached": ("viewer", None),
    "GET /runs/{id}/charges": ("viewer", None),
    "GET /runs/{id}/stream": ("viewer", None),
    "GET /artifacts/{digest}": ("viewer", None),
    "GET /approvals": ("viewer", None),
    "GET /approvals/{id}": ("viewer", None),
    "GET /approvals/{id}/diff": ("viewer", None),
    "POST /artifacts": ("operator reviewer", {}),
    "POST /runs": ("operator", {"agent": "none"}),
    "POST /runs/{id}/signals": ("operator", {"name": "go"}),
    "POST /runs/{id}/cancel": ("operator", {}),
    "POST /runs/{id}/fork": ("operator", {}),
    "POST /runs/{id}/undo": ("operator", {}),
    "POST /runs/{id}/pause": ("operator", {}),
    "POST /runs/{id}/resume": ("operator", {}),
    "POST /effects/{key}/complete": ("operator", {"result": 1}),
    "POST /approvals/{id}/approve": ("reviewer", {}),
    "POST /approvals/{id}/reject": ("reviewer", {"reason": "no"}),
    "POST /approvals/{id}/answer": ("reviewer", {"value": 1}),
}


def address(route):
    return re.sub(r"\{\w+\}", NOBODY, route.partition(" ")[2])


def token(*arguments):
    output = io.StringIO()
    call_command("token", *arguments, "--json", stdout=output, stderr=io.StringIO())
    return json.loads(output.getvalue())


def test_the_table_of_routes_is_complete():
    paths = api.get_openapi_schema(path_prefix="/")["paths"]
    assert {f"{method.upper()} {path}" for path in paths for method in paths[path]} == set(ROUTES)


@pytest.mark.parametrize("role", [*ROLES, None])
def test_each_route_lets_in_only_its_role(caller, role):
    program = caller("someone", role or "viewer")
    if role is None:
        program.user.groups.clear()
    for route, (needed, body) in ROUTES.items():
        response = program.get(address(route)) if body is None else program.post(address(route), body)
        allowed = role in (*needed.split(), "admin") or (role and needed == "viewer")
        assert response.status_code in ((200, 201, 404, 422) if allowed else (403,)), route


def test_nothing_answers_without_a_token_not_even_to_a_signed_in_admin(client, caller):
    client.force_login(caller("admin", "admin").user)
    for path in [*map(address, ROUTES), "/openapi.json", "/docs", "/", "/nothing"]:
        for method in ("GET", "POST", "OPTIONS"):
            response = client.generic(method, f"/api/v1{path}")
            assert (response.status_code, response["WWW-Authenticate"]) == (401, "Bearer"), (method, path)


def test_a_token_works_until_it_is_revoked_and_is_stored_nowhere(operator, client):
    made = token("add", "operator", "--name", "billing")
    headers = {"Authorization": f"Bearer {made['token']}"}
    assert client.get("/api/v1/openapi.json", headers=headers).json()["info"]["title"] == "Waypost"
    assert token("list", "operator")[1]["used_at"]
    stored = str([list(Token.objects.values()), list(Event.objects.values()), token("list")])
    assert made["id"] in stored and made["token"].rpartition("_")[2] not in stored

    assert token("revoke", made["token"])["status"] == "revoked"
    assert client.get("/api/v1/runs", headers=headers).json() == {"detail": "This token is revoked."}
    assert operator.get("/runs").status_code == 200


def test_a_token_stops_when_it_expires_or_its_user_is_deactivated(sandbox, operator, client):
    _, secret = tokens.add(operator.user, "brief", lifetime=timedelta(days=1))
    assert client.get("/api/v1/runs", headers={"Authorization": f"Bearer {secret}"}).status_code == 200
    clock.offset += timedelta(days=1)
    assert client.get("/api/v1/runs", headers={"Authorization": f"Bearer {secret}"}).status_code == 401

    operator.user.is_active = False
    operator.user.save()
    assert operator.get("/runs").json() == {"detail": "This token's user is deactivated."}
    operator.user.is_active = True
    operator.user.save()
    assert operator.get("/runs").json() == {"detail": "This token is revoked."}


def test_a_token_that_is_nearly_right_is_refused(operator, client):
    for guess in (operator.token.prefix, operator.token.digest, operator.secret[:-1], "", "é\x00"):
        assert client.get("/api/v1/runs", headers={"Authorization": f"Bearer {guess}"}).status_code == 401


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["add", "operator"], "--name"),
        (["add", "nobody", "--name=x"], "no user named"),
        (["add", "operator", "--name=x", "--days=0"], "--days"),
        (["list", "--days=3"], "go with `token add`"),
        (["revoke"], "which token"),
        (["revoke", "wp_0"], "no token 'wp_0'"),
    ],
)
def test_the_token_command_names_a_mistake(operator, arguments, cause):
    with pytest.raises(CommandError, match=cause):
        token(*arguments)


def test_a_body_is_taken_up_to_the_limit_and_only_whole(operator):
    body = '{"agent": "reconcile", "x": 1}'.ljust(gate.BODY_BYTES)
    assert operator.post("/runs", body).status_code == 422
    assert operator.post("/runs", body + " ").status_code == 413
    assert operator.post("/runs", "{}", headers={"Transfer-Encoding": "chunked"}).status_code == 411
    assert not Run.objects.exists()
