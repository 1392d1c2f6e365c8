import pytest


@pytest.fixture
def model(sandbox, model_server):
    model_server.add_model(input_price=1, output_price=1)
    return model_server
