import logging

import pytest

from waypost.telemetry import logs


@pytest.mark.parametrize("is_configured", [False, True])
def test_a_hosts_worker_logs_no_secret(settings, monkeypatch, capsys, is_configured):
    settings.WAYPOST_STANDALONE = False
    monkeypatch.setenv("OPENAI_API_KEY", "c0ffee-from-a-variable")
    with monkeypatch.context() as patch:
        patch.setattr(logging.getLogger(), "handlers", [logging.StreamHandler()] * is_configured)
        patch.setattr(logging.getLogger("waypost"), "handlers", [])
        logs.dedicate_logging()
        error = ValueError("c0ffee-from-a-variable")
        logging.getLogger("waypost.runs").error("Failed at 100%%: %s", error, exc_info=error)
    lines = capsys.readouterr().err.splitlines()
    assert len(lines) == 2 and lines[0].endswith("Failed at 100%: [hidden]") and lines[1] == "ValueError: [hidden]"
