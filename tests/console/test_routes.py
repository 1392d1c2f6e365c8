"""Every route, as a stranger and as each role. A new route needs a row here."""

import re
import uuid

import pytest
from django.test import Client
from django.urls import URLResolver, get_resolver, reverse

from tests.support.in_process import make_user
from waypost.runs.database import clock
from waypost.tools.models import Effect

ANYONE = {"stranger", "roleless", "viewer", "reviewer", "operator", "admin"}
SIGNED_IN = ANYONE - {"stranger"}
VIEWERS = SIGNED_IN - {"roleless"}
REVIEWERS = {"reviewer", "admin"}
OPERATORS = {"operator", "admin"}
ADMINS = {"admin"}
NO_SESSION = set()

# By route name: who is let in, or that for each method. Each model of the Django admin has one row.
ACCESS = {
    "login": ANYONE,
    "asset": ANYONE,
    "logout": SIGNED_IN,
    "password": SIGNED_IN,
    "home": VIEWERS,
    "inbox": VIEWERS,
    "approval": VIEWERS,
    "approve": REVIEWERS,
    "reject": REVIEWERS,
    "answer": REVIEWERS,
    "edit": REVIEWERS,
    "selection": REVIEWERS,
    "decide_selection": REVIEWERS,
    "overview": VIEWERS,
    "runs": VIEWERS,
    "run": VIEWERS,
    "stream": VIEWERS,
    "step": VIEWERS,
    "artifact": VIEWERS,
    "effects": {"GET": VIEWERS, "POST": OPERATORS},
    "effect": {"GET": VIEWERS, "POST": OPERATORS},
    "spend": VIEWERS,
    "spend_export": VIEWERS,
    "audit": VIEWERS,
    "audit_export": VIEWERS,
    "fork": OPERATORS,
    "undo": OPERATORS,
    "compare": VIEWERS,
    "act": OPERATORS,
    "duplicate_checked": OPERATORS,
    "resume_provider": OPERATORS,
    "raise_cap": ADMINS,
    "hold": ADMINS,
    # Only a token opens these. tests/api/test_access.py has their table by role.
    "api": NO_SESSION,
    "metrics": NO_SESSION,
    "admin:index": ADMINS,
    "admin:auth_group": ADMINS,
    "admin:auth_user": ADMINS,
    "admin:waypost_rule": ADMINS,
    "admin:waypost_channel": ADMINS,
    "admin:waypost_schedule": ADMINS,
    "admin:waypost_token": ADMINS,
    "admin:waypost_note": ADMINS,
    "admin:waypost_budgetpolicy": ADMINS,
    "admin:waypost_retrypolicy": ADMINS,
    "admin:waypost_route": ADMINS,
    "admin:waypost_tenant": ADMINS,
    "admin:waypost_languagemodel": ADMINS,
    "admin:waypost_mcptool": ADMINS,
    "admin:waypost_provider": ADMINS,
}

EXAMPLE_ID = uuid.UUID(int=1)
PLACEHOLDER = re.compile(r"\(\?P<(\w+)>([^)]*)\)|<(?:(\w+):)?\w+>")


def routes(patterns=None, prefix="", namespace=""):
    """Pairs of a row's name and an address that reaches the route."""
    for pattern in get_resolver().url_patterns if patterns is None else patterns:
        address = prefix + PLACEHOLDER.sub(example, str(pattern.pattern)).strip("^$")
        if isinstance(pattern, URLResolver):
            yield from routes(
                pattern.url_patterns,
                address,
                f"{pattern.namespace}:" if pattern.namespace in ("api", "admin") else namespace,
            )
        elif namespace == "api:":
            yield "api", f"/{address}"
        elif model := re.match(r"admin/([a-z]+)/([a-z]+)/", address):
            yield f"admin:{'auth' if model[1] == 'auth' else 'waypost'}_{model[2]}", f"/{address}"
        else:
            yield f"{namespace}{pattern.name or 'unnamed'}", f"/{address}"


def example(match):
    if match[1]:
        return match[2].split("|")[0] if match[2][0].isalpha() else "1"
    return str(EXAMPLE_ID) if match[3] == "uuid" else "999999"


def sent_to_sign_in(response):
    return response.status_code == 302 and response.url.startswith(reverse("waypost:login"))


def test_every_route_has_a_row_and_every_row_a_route():
    assert {name for name, _ in routes()} == set(ACCESS)


@pytest.mark.parametrize("person", sorted(ANYONE))
@pytest.mark.slow
def test_each_person_is_let_in_exactly_where_the_table_says(client, db, person):
    user = None if person == "stranger" else make_user(person, *{person} - {"roleless"})
    if user:
        client.force_login(user)
    # This page looks for its effect before it asks who may resolve it.
    Effect.objects.create(id=EXAMPLE_ID, tool="pay", status="abandoned", arguments=b"{}", created_at=clock.now())
    wrong = []
    for name, address in routes():
        answers = {method: visit(client, user, method, address) for method in ("GET", "POST")}
        assert any(answer.status_code != 405 for answer in answers.values()), address
        for method, answer in answers.items():
            row = ACCESS[name]
            expected = person in (row[method] if isinstance(row, dict) else row)
            if answer.status_code != 405 and was_let_in(person, name, address, answer) != expected:
                wrong.append(f"{method} {address} ({name}): {answer.status_code}")
    assert wrong == []


def visit(client, user, method, address):
    answer = client.generic(method, address)
    answer.signed_out = bool(user) and "_auth_user_id" not in client.session
    if answer.signed_out:
        client.force_login(user)
    return answer


def was_let_in(person, name, address, answer):
    if answer.signed_out:
        return True
    if answer.status_code == 403:
        # Inside the admin, a model refuses even an admin what nobody may do to it. Its list must open.
        is_list = answer.request["REQUEST_METHOD"] == "GET" and re.fullmatch(r"/admin/(\w+/\w+/)?", address)
        return person == "admin" and name.startswith("admin:") and not is_list
    return answer.status_code != 401 and not sent_to_sign_in(answer)


@pytest.mark.slow
def test_no_route_takes_a_post_without_its_csrf_token(db):
    client = Client(enforce_csrf_checks=True)
    client.force_login(make_user("admin", "admin"))
    addresses = [address for name, address in routes() if ACCESS[name] is not NO_SESSION]
    assert [address for address in addresses if "Nothing was done" not in client.post(address).text] == []


@pytest.mark.slow
def test_every_answer_carries_the_strict_policy(client, db):
    client.force_login(make_user("admin", "admin"))
    for policy in {client.get(address).headers.get("Content-Security-Policy") for _, address in routes()}:
        assert "default-src 'none'" in policy
        assert not re.search(r"unsafe|\*|http", policy)
