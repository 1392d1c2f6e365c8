"""Calls that go on until they are stopped. Each program leaves its id in a file of the folder."""

import asyncio
import logging
import multiprocessing
import os
import subprocess
import time
from concurrent.futures import ProcessPoolExecutor
from os import system
from pathlib import Path

from waypost import agent, cancelled, hand_over, progress, step, tool

PATIENCE = 120
shared_pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
logger = logging.getLogger(__name__)
logging.getLogger("tests.quiet").setLevel(logging.WARNING)


def script(folder, name, on_term="exit"):
    note = f"trap 'touch {folder}/{name}.term; {on_term}' TERM; echo $$ > {folder}/{name}.new"
    return f"{note}; mv {folder}/{name}.new {folder}/{name}.pid; for i in $(seq {PATIENCE}); do sleep 1 & wait; done"


def begin(folder, name, pid=None):
    Path(folder, f"{name}.new").write_text(str(pid or os.getpid()))
    Path(folder, f"{name}.new").rename(Path(folder, f"{name}.{'pid' if pid else 'began'}"))


def until(condition):
    end = time.monotonic() + PATIENCE
    while not condition() and time.monotonic() < end:
        time.sleep(0.05)


@step
def builds(folder: str, how: str) -> str:
    if how == "run":
        subprocess.run(["sh", "-c", script(folder, how)])
        subprocess.run(["touch", f"{folder}/went-on"])
    elif how == "system":
        system(script(folder, how))
    elif how == "orphan":  # In a session of its own, with its parent gone, and deaf to SIGTERM.
        subprocess.run(["sh", "-c", 'sh -c "$0" &', script(folder, how, ":")], start_new_session=True)
        begin(folder, "shared", shared_pool.submit(os.getpid).result())
        until(cancelled)
    elif how == "pool":
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            pool.submit(os.system, script(folder, how)).result()
    elif how == "clears-up":
        try:
            subprocess.run(["sh", "-c", script(folder, how, "exit 1")], check=True)
        finally:
            subprocess.run(["touch", f"{folder}/cleared-up"])
    elif how == "reports":
        begin(folder, how)
        until(progress)
        Path(folder, "went-on").touch()
    return "half"


@step
async def awaits(folder: str) -> str:
    await asyncio.create_subprocess_exec("sh", "-c", script(folder, "async"))
    await asyncio.sleep(PATIENCE)
    return "half"


@tool(timeout=PATIENCE)
def pushes(folder: str) -> str:
    subprocess.run(["sh", "-c", script(folder, "write")])
    return "pushed"


@tool(timeout=PATIENCE)
async def posts(folder: str) -> str:
    begin(folder, "async-write")
    await asyncio.sleep(PATIENCE)
    return "posted"


@agent
def long_job(folder: str, how: str) -> str:
    return pushes(folder) if how == "write" else builds(folder, how)


@agent
async def long_async_job(folder: str, how: str) -> str:
    return await (posts if how == "async-write" else awaits)(folder)


@step
def stands_beside(folder: str) -> int:
    program = subprocess.Popen(["sh", "-c", script(folder, "neighbour")])
    until(Path(folder, "go").exists)
    code = program.poll()
    program.terminate()
    program.wait()
    return code or 0


@agent
def neighbour(folder: str) -> int:
    return stands_beside(folder)


IDLE_SECONDS = 12


def _reports_until_told(folder: str, name: str) -> None:
    begin(folder, name)
    logging.getLogger("tests.quiet").info("It is not for the page.")
    logging.getLogger("helper").info("A helper's line.")
    logger.info("It %s at last.", name)
    until(lambda: progress() or Path(folder, f"{name}.enough").exists())


@step(idle_timeout=IDLE_SECONDS)
def crawls(folder: str) -> None:
    _reports_until_told(folder, "crawls")
    time.sleep(PATIENCE)


@tool(idle_timeout=IDLE_SECONDS)
async def uploads(folder: str) -> str:
    await asyncio.to_thread(_reports_until_told, folder, "uploads")
    return "uploaded"


@agent
def idle_job(folder: str) -> None:
    crawls(folder)


@agent
async def upload_job(folder: str) -> str:
    return await uploads(folder)


@step
def doubled(number: int) -> int:
    return 2 * number


@agent
def relay(left: int, number: int = 1) -> int:
    number = doubled(number)
    return hand_over({"left": left - 1, "number": number}) if left else number
