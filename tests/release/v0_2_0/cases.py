"""The cases of the release before, and those of what this one added."""

from tests.release.v0_1_0 import cases as before
from tests.release.v0_1_0.cases import APPROVE, GO

CASES = before.CASES | {
    "tasks": ("waiting approval", APPROVE, "succeeded", ["tasks in time", "gave up"]),
    "openai": ("waiting approval", APPROVE, "succeeded", "Done."),
    "langchain": ("waiting approval", APPROVE, "succeeded", "Done."),
    "async langchain": ("waiting approval", APPROVE, "succeeded", "Done."),
    "chat": ("waiting approval", APPROVE, "waiting", None),
    "tenant": ("waiting signal", GO, "succeeded", ["tenant", "acme", {"customer": "17"}]),
    "files": ("waiting approval", APPROVE, "succeeded", ["Dear 750 empty letter link", "Dear"]),
    "chain": ("waiting signal", GO, "succeeded", "2 links"),
    "chain, earlier": ("handed_over", None, "handed_over", None),
    "original": ("cancelled", None, "cancelled", None),
    "fork": ("waiting approval", APPROVE, "succeeded", "original after 1"),
}

STILL_TO_DO = [
    *before.STILL_TO_DO,
    *("tasks in time", "order of the openai", "order of the langchain", "order of the async langchain"),
    *("order of the chat", "said Done.", "Dear 750 empty letter link", "chain 2", "original after 1"),
]
MODEL_CALLS_TO_COME = before.MODEL_CALLS_TO_COME + 4
