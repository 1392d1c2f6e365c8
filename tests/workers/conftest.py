import pytest


@pytest.fixture
def cluster(cluster):
    return cluster.load("tests.agents.payments", "tests.agents.troubles")


@pytest.fixture
def starts(tmp_path):
    """How often the troubled step of that name has started."""
    return lambda name: len((tmp_path / name).read_text()) if (tmp_path / name).exists() else 0
