import logging
from logging.handlers import BufferingHandler

import pytest

from waypost.telemetry import logs


@pytest.fixture(autouse=True)
def handlers_as_before(monkeypatch):
    monkeypatch.setattr(logging.Handler, "handle", vars(logging.Handler)["handle"])


@pytest.mark.parametrize("is_configured", [False, True])
def test_a_hosts_worker_logs_no_secret(monkeypatch, capsys, is_configured):
    monkeypatch.setenv("OPENAI_API_KEY", "c0ffee-from-a-variable")
    with monkeypatch.context() as patch:
        patch.setattr(logging.getLogger(), "handlers", [logging.StreamHandler()] * is_configured)
        patch.setattr(logging.getLogger("waypost"), "handlers", [])
        logs.dedicate_logging()
        error = ValueError("c0ffee-from-a-variable")
        logging.getLogger("waypost.runs").error("Failed at 100%%: %s", error, exc_info=error)
    lines = capsys.readouterr().err.splitlines()
    assert len(lines) == 2 and lines[0].endswith("Failed at 100%: [hidden]") and lines[1] == "ValueError: [hidden]"


def test_a_handler_that_an_agents_module_adds_gets_no_secret_and_its_other_records_whole(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "c0ffee-from-a-variable")
    logs.dedicate_logging()
    billing, kept = logging.Logger("billing"), BufferingHandler(10)
    billing.addHandler(kept)
    billing.error("Refused: %s", "c0ffee-from-a-variable")
    billing.error({"event": "paid"})
    assert [(one.msg, one.args) for one in kept.buffer] == [("Refused: [hidden]", ()), ({"event": "paid"}, ())]


@pytest.mark.parametrize("formatter", [logging.Formatter, logs.Plain, logs.Json])
def test_arguments_that_do_not_fit_their_message_are_masked_too(monkeypatch, capsys, formatter):
    monkeypatch.setenv("OPENAI_API_KEY", key := "c0ffee-from-a-variable")
    logs.dedicate_logging()
    billing, handler = logging.Logger("billing"), logging.StreamHandler()
    handler.setFormatter(formatter())
    billing.addHandler(handler)
    billing.error("Refused", key, exc_info=ValueError(key))
    printed = capsys.readouterr().err
    assert "c0ffee" not in printed and "'Refused': ('[hidden]',)" in printed and "ValueError: [hidden]" in printed
