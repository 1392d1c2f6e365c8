import pytest

from tests.console.tour import make_tour
from tests.support.in_process import make_user


@pytest.fixture
def reviewer(db):
    return make_user("reviewer", "reviewer")


@pytest.fixture
def as_reviewer(client, reviewer):
    client.force_login(reviewer)
    return client


@pytest.fixture
def tour(troubles):
    return make_tour(troubles)
