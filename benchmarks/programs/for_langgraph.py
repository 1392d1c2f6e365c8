"""LangGraph has no queue of its own, so its graphs run as Celery tasks, on one pool of connections."""

import os
from functools import cache
from typing import Any, TypedDict

from celery import Celery
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.graph import END, START, StateGraph
from langgraph.types import Command, interrupt
from psycopg.rows import dict_row
from psycopg_pool import ConnectionPool

from benchmarks.marks import mark, work
from benchmarks.programs import CONCURRENCY

app = Celery("langgraph", broker=os.environ["REDIS_URL"], set_as_current=False, fixups=[])
app.conf.update(task_default_queue="langgraph", task_ignore_result=True, task_acks_late=True)


class State(TypedDict, total=False):
    tag: str
    count: int
    size: int
    number: int
    # Only the latest. A state that kept them all would be stored whole at every step.
    result: str


def nothing(state: State) -> State:
    number = state.get("number", 0)
    return {"result": work(state["tag"], number, state.get("size", 0)), "number": number + 1}


def ask(state: State) -> State:
    return {"result": interrupt("May it go on?")}


def approved(state: State) -> None:
    mark(state["tag"], "next")


@cache
def graphs() -> dict[str, Any]:
    options = {"autocommit": True, "prepare_threshold": 0, "row_factory": dict_row}
    pool: Any = ConnectionPool(os.environ["DATABASE_URL"], max_size=CONCURRENCY, kwargs=options, open=True)
    saver = PostgresSaver(pool)
    saver.setup()
    steps = StateGraph(State).add_node(nothing).add_edge(START, "nothing")
    steps.add_conditional_edges("nothing", lambda state: "nothing" if state["number"] < state["count"] else END)
    decision = StateGraph(State).add_sequence([ask, approved]).add_edge(START, "ask")
    return {"steps": steps.compile(saver), "decision": decision.compile(saver)}


@app.task(name="invoke")
def invoke(program: str, tag: str, arguments: dict[str, Any] | None) -> None:
    """With no arguments, it resumes. Only "sync" commits each step before the next starts, as the others do."""
    graph, config = graphs()[program], {"configurable": {"thread_id": tag}, "recursion_limit": 1_000_000}
    mark(tag, "start")
    graph.invoke(Command(resume="yes") if arguments is None else {"tag": tag, **arguments}, config, durability="sync")
    mark(tag, "end")


if __name__ == "__main__":
    graphs()
    flags = ["--without-gossip", "--without-mingle", "--without-heartbeat"]
    app.worker_main(["worker", "--pool=threads", f"--concurrency={CONCURRENCY}", "--prefetch-multiplier=0", *flags])
