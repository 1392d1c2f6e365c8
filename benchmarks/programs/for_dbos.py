"""A DBOS application with one queue. Its argument is the queue's polling interval, if that is not the default."""

import json
import os
import sys
import threading
from typing import Any

from dbos import DBOS
from openai import OpenAI

from benchmarks.marks import mark, work
from benchmarks.programs import CONCURRENCY, MODEL, MODEL_URL, QUESTION

WEEK = 7 * 24 * 60 * 60
NUMBER = {"type": "object", "properties": {"number": {"type": "integer"}}, "required": ["number"]}
TOOLS = [{"type": "function", "function": {"name": "count_on", "description": "", "parameters": NUMBER}}]

client = OpenAI(base_url=os.environ[MODEL_URL], api_key="none")


@DBOS.step()
def nothing(tag: str, number: int, size: int) -> str:
    return work(tag, number, size)


@DBOS.step()
def approved(tag: str) -> None:
    mark(tag, "next")


@DBOS.workflow(name="steps")
def steps(tag: str, count: int, size: int = 0) -> None:
    mark(tag, "start")
    for number in range(count):
        nothing(tag, number, size)
    mark(tag, "end")


@DBOS.workflow(name="decision")
def decision(tag: str) -> None:
    mark(tag, "waiting")
    DBOS.recv(timeout_seconds=WEEK)
    approved(tag)


@DBOS.step()
def ask(messages: list[Any], **options: Any) -> dict[str, Any]:
    answer = client.chat.completions.create(model=MODEL, messages=messages, max_completion_tokens=100, **options)
    return answer.choices[0].message.model_dump(exclude_none=True)


@DBOS.step()
def count_on(number: int) -> int:
    return number + 1


@DBOS.workflow(name="asks")
def asks(tag: str, count: int) -> None:
    mark(tag, "start")
    for _ in range(count):
        ask([{"role": "user", "content": QUESTION}])
    mark(tag, "end")


@DBOS.workflow(name="turns")
def turns(tag: str, count: int) -> None:
    mark(tag, "start")
    messages: list[Any] = [{"role": "user", "content": f"Count to {count}."}]
    while "tool_calls" in (said := ask(messages, tools=TOOLS)):
        [call] = said["tool_calls"]
        result = count_on(**json.loads(call["function"]["arguments"]))
        messages += [said, {"role": "tool", "tool_call_id": call["id"], "content": str(result)}]
    mark(tag, "end")


@DBOS.workflow(name="one_step")
def one_step() -> None:
    nothing("", 1, 0)


@DBOS.workflow(name="children")
def children(tag: str, count: int) -> None:
    mark(tag, "start")
    for child in [DBOS.start_workflow(one_step) for _ in range(count)]:
        child.get_result()
    mark(tag, "end")


if __name__ == "__main__":
    DBOS(config={"name": "benchmark", "system_database_url": os.environ["DATABASE_URL"], "enable_otlp": False})
    DBOS.launch()
    if sys.argv[1:]:
        DBOS.register_queue("runs", polling_interval_sec=float(sys.argv[1]), worker_concurrency=CONCURRENCY)
    else:
        DBOS.register_queue("runs")
    mark("dbos", "ready")
    threading.Event().wait()
