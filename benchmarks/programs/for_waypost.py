import asyncio

from benchmarks import marks
from benchmarks import workspace as sample
from benchmarks.marks import work
from benchmarks.programs import QUESTION
from benchmarks.programs.unguarded import unguarded
from waypost import Done, agent, generate, loop, sleep, spawn, step, tool, unchecked, wait_for, workspace
from waypost.patterns import tool_loop


def mark(tag: str, point: str) -> None:
    with unchecked():  # The guard takes opening the pipe for a write to a file.
        marks.mark(tag, point)


@step
def nothing(tag: str, number: int, size: int) -> str:
    return work(tag, number, size)


@step
async def nothing_async(tag: str, number: int, seconds: float = 0) -> str:
    if seconds:
        await asyncio.sleep(seconds)
    return work(tag, number, 0)


@tool
def write(tag: str, number: int) -> str:
    return work(tag, number, 0)


@tool(approval=True)
def approved(tag: str) -> None:
    mark(tag, "next")


@tool
def count_on(number: int) -> int:
    return number + 1


@agent
def steps(tag: str, count: int, size: int = 0) -> None:
    mark(tag, "start")
    for number in range(count):
        nothing(tag, number, size)
    mark(tag, "end")


@agent
def steps_unguarded(tag: str, count: int) -> None:
    with unguarded():
        steps(tag, count)


@agent
async def async_steps(tag: str, count: int) -> None:
    mark(tag, "start")
    for number in range(count):
        await nothing_async(tag, number)
    mark(tag, "end")


@agent
async def gathered(tag: str, count: int) -> None:
    await asyncio.gather(*(nothing_async(tag, number, 0.05) for number in range(count)))


@agent
def tools(tag: str, count: int) -> None:
    mark(tag, "start")
    for number in range(count):
        write(tag, number)
    mark(tag, "end")


@agent
def decision(tag: str) -> None:
    approved(tag)


@agent
def long(tag: str, count: int) -> None:
    for number in range(count):
        nothing(tag, number, 0)
    mark(tag, "end")
    while True:
        wait_for("again")


@agent
def one_step() -> None:
    nothing("", 1, 0)


@agent
def asks_once() -> str:
    return generate(QUESTION, max_tokens=100)


@agent
def parked(tag: str) -> None:
    wait_for("go", timeout=24 * 60 * 60)
    mark(tag, "next")


@step(workspace=True)
def fill(tag: str, files: int) -> None:
    sample.fill(workspace(), files)
    mark(tag, "written")


@step(workspace=True)
def change(files: int, number: int) -> None:
    sample.change(workspace(), files, number)


@step
def passed(tag: str, point: str) -> None:
    mark(tag, point)


@agent
def edits(tag: str, files: int, count: int) -> None:
    fill(tag, files)
    passed(tag, "filled")
    for turn in range(4):
        wait_for("edit")
        for number in range(count + 1):
            change(files, turn * (count + 1) + number)
            if number == 0:
                passed(tag, f"start-{turn}")
        passed(tag, f"end-{turn}")


@agent(policy="daily")
def asks(tag: str, count: int, model: str = "instant") -> None:
    mark(tag, "start")
    for _ in range(count):
        generate(QUESTION, model=model, max_tokens=100)
    mark(tag, "end")


@agent(policy="daily")
def turns(tag: str, count: int) -> None:
    passed(tag, "start")
    tool_loop(f"Count to {count}.", [count_on], model="instant", max_turns=count, max_tokens=100)
    mark(tag, "end")


@agent
def children(tag: str, count: int) -> None:
    passed(tag, "start")
    for child in [spawn(one_step) for _ in range(count)]:
        child.result()
    mark(tag, "end")


@agent
def sleeps(tag: str, count: int) -> None:
    passed(tag, "start")
    for _ in range(count):
        sleep(0.001)
    mark(tag, "end")


@agent
def looped_sleeps(tag: str, count: int) -> None:
    def turn(done: int) -> int | Done[None]:
        sleep(0.001)
        return done + 1 if done + 1 < count else Done(None)

    passed(tag, "start")
    loop(turn, 0)
    mark(tag, "end")


@agent
def speaks(tokens: int) -> None:
    wait_for("go")
    generate(str(tokens), model="clock", stream=True)
