import json

import pytest
from django.test import Client

from tests.support.in_process import make_user
from waypost.api import tokens


class Caller:
    """A program with a token of a user who is named for their role."""

    def __init__(self, name, *groups):
        self.user = make_user(name, *groups)
        self.token, self.secret = tokens.add(self.user, "tests")
        self.client = Client(enforce_csrf_checks=True, headers={"Authorization": f"Bearer {self.secret}"})

    def get(self, path, **query):
        return self.client.get(f"/api/v1{path}", query)

    def post(self, path, body=None, **extra):
        text = "" if body is None else body if isinstance(body, str | bytes) else json.dumps(body)
        return self.client.post(f"/api/v1{path}", text, content_type="application/json", **extra)

    def pages(self, path, **query):
        while True:
            page = self.get(path, **query).json()
            yield page["items"]
            if page["next"] is None:
                return
            query["cursor"] = page["next"]

    def everything(self, path, **query):
        return [item for page in self.pages(path, **query) for item in page]


@pytest.fixture
def caller(db):
    return Caller


@pytest.fixture
def operator(caller):
    return caller("operator", "operator")


@pytest.fixture
def reviewer(caller):
    return caller("reviewer", "reviewer")
