import json

from waypost import stream


def said(run, after=0):
    return [(one.kind, one.step, one.attempt, one.data) for one in stream(run, after).so_far()]


def events(text):
    return [json.loads(line.removeprefix("data: ")) for line in text.splitlines() if line.startswith("data: ")]


def shown(run):
    """What a reader who follows the rules has, by step."""
    texts = {}
    for kind, step, _, data in said(run):
        if kind == "reset":
            texts.pop(step, None)
        elif kind == "text":
            texts[step] = texts.get(step, "") + data
    return texts
