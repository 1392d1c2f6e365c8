import pytest


@pytest.fixture
def model(sandbox, model_server):
    """The loopback server, behind the model `default`."""
    model_server.add_model()
    return model_server
