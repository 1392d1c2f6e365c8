import json
import logging

import pytest

from waypost.runs.context import logged
from waypost.runs.models import Run
from waypost.telemetry import logs


def record(message, error=None, **extra):
    return logging.makeLogRecord({"msg": message, "levelname": "ERROR", "exc_info": error} | extra)


@pytest.mark.parametrize("formatter", [logs.Plain, logs.Json])
@pytest.mark.parametrize(
    "text",
    [
        "the key is {hush}-from-a-variable",
        "password authentication failed: {hush}@encoded",
        "GET https://user:{hush}@example.com/",
        "GET https://example.com/?page=2&api_key={hush}",
        "Authorization: Bearer {hush}.0123456789",
        "wp_0123456789_{hush}",
    ],
)
def test_a_secret_is_struck_from_a_message_and_from_a_traceback(monkeypatch, formatter, text):
    monkeypatch.setenv("OPENAI_API_KEY", "c0ffee-from-a-variable")
    monkeypatch.setenv("EMAIL_URL", "smtp://user:c0ffee%40encoded@mail.example")
    text = text.format(hush="c0ffee")
    line = formatter().format(record(text, (ValueError, ValueError(text), None)))
    assert "c0ffee" not in line and line.count(logs.HIDDEN) == 2


def test_a_json_line_is_one_line_names_its_run_and_leaves_ordinary_words_alone():
    run, message = Run(agent="squares"), 'Basic understanding of a "key"\nat https://example.com:8000/a@b \ud800'
    line = logs.Json().format(record(message, password="unchecked", **logged(run)))
    assert "\n" not in line and "unchecked" not in line
    assert json.loads(line).items() >= {"message": message, "run": str(run.id), "level": "error"}.items()
