import pytest


@pytest.fixture
def model(sandbox, model_server):
    model_server.add_model()
    return model_server
