import json

from waypost import stream


def said(run, after=0):
    return [(one.kind, one.step, one.attempt, one.data) for one in stream(run, after).so_far()]


def events(text):
    return [json.loads(line.removeprefix("data: ")) for line in text.splitlines() if line.startswith("data: ")]
