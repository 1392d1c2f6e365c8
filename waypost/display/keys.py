"""The keys of calls, in words."""

import re

ID = re.compile(r"\b([0-9a-f]{8})(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b")
# A task or thread that a library started. It tells nothing to the author, who never asked for it.
LIBRARYS_SCOPE = re.compile(r"(?<![^/])(?:(?:task|thread):\w+|graph)#0\[\w+\]/")
SCOPE = re.compile(r"(?:(?<![^/])(?:(task|thread)#0|(loop)(?::[\w.-]+)?#\d+))?\[!?([^\]]*)\]/")


def branch_of(key: str) -> str:
    """Where in the run a call was made: the labels of its branches and turns, and "task 0.2" for a task in a task."""
    labels: list[str] = []
    outer = ""
    for kind, loop, label in SCOPE.findall(LIBRARYS_SCOPE.sub("", key)):
        if kind == outer == "task":
            labels[-1] += f".{label}"
        else:
            labels.append(f"{kind or 'turn'} {label}" if kind or loop else label)
        outer = kind
    return " / ".join(labels)


def call_in_words(key: str) -> str:
    """Such as "pay #2 (north)" for the key "each#0[north]/pay#2"."""
    last = key.rpartition("]/")[2]
    name, _, rest = last.rpartition("#") if "#" in last else (last, "", "")
    count, _, turn = rest.partition("@")
    words = ID.sub(r"\1", name.replace("undo:", "undo of ")) + (f" #{count}" if count.strip("0") else "")
    return words + (f", turn {turn}" if turn else "") + (f" ({branch})" if (branch := branch_of(key)) else "")
