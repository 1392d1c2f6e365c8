import pytest
from django.test import Client

from tests.support.in_process import make_user
from waypost.api import tokens
from waypost.approvals import tenant_grants
from waypost.runs.models import Tenant


@pytest.fixture(autouse=True)
def tenants(db):
    return Tenant.objects.bulk_create([Tenant(name="acme"), Tenant(name="globex")])


def member(name, *granted, roles=("reviewer", "operator")):
    """A client with both a session and a token. With None for the grant, the user was never given one."""
    user = make_user(name, *roles, password=None)
    if granted != (None,):
        tenant_grants.store(user, granted)
    client = Client(headers={"Authorization": f"Bearer {tokens.add(user, 'tests')[1]}"})
    client.force_login(user)
    return client


def post(client, path, **body):
    return client.post(f"/api/v1{path}", body, content_type="application/json")
