"""Agents that hang, crash or dawdle. Each notes its starts in a file, since it may never get to report them."""

import math
import os
import signal
import subprocess
import threading
import time
from pathlib import Path

from tests.agents.payments import pay_searchable
from tests.support.receiver import post, search
from waypost import StepFailed, agent, each, now, step, tool, wait_for
from waypost.local.process import identity_of


def note(folder, name):
    with (Path(folder) / name).open("a") as file:
        file.write("x")


def hold_the_gil(seconds):
    import ctypes

    ctypes.PyDLL(None).sleep(seconds)


WAYS = {
    "sleep": time.sleep,
    "gil": hold_the_gil,
    "kill": lambda _: os.kill(os.getpid(), signal.SIGKILL),
    "exit": lambda _: os._exit(0),
}


@step(timeout=2)
def hang(folder: str, how: str):
    note(folder, how)
    if how == "program":
        program = subprocess.Popen(["sleep", "600"])
        Path(folder, "pid").write_text(str(program.pid))
        program.wait()
    else:
        WAYS[how](600)


@agent
def hangs(folder: str, how: str):
    try:
        hang(folder, how)
    except StepFailed as error:
        return str(error)


@step
def dawdle(folder: str, how: str, seconds: int):
    note(folder, how)
    WAYS[how](seconds)


@agent
def dawdles(folder: str, how: str, seconds: int = 0):
    dawdle(folder, how, seconds)


@step
def stand_by(folder: str, name: str):
    note(folder, name)
    while not (Path(folder) / "go").exists():
        time.sleep(0.02)


@agent
def stands_by(folder: str, name: str = "neighbour"):
    stand_by(folder, name)
    stand_by(folder, "afterwards")


@agent
def stands_by_twice(folder: str):
    now()
    each(["one", "two"], lambda name: stand_by(folder, name), concurrency=2)


@tool(timeout=6, lookup=search, settle=0.5)
def pay_slowly(url: str, folder: str) -> str:
    """Its first attempt sends only when told to, long after its timeout."""
    note(folder, "slow")
    while (Path(folder) / "slow").read_text() == "x" and not (Path(folder) / "send").exists():
        time.sleep(0.02)
    return post(url, "rent")


@agent
def pays_slowly(url: str, folder: str):
    return pay_slowly(url, folder)


ODD_RESULTS = {"nul": "a\0b", "surrogate": "\udc80", "nan": math.nan, "large": "x" * 5_000_000, "object": object()}


@tool
def pay_oddly(url: str, what: str):
    post(url, what)
    return ODD_RESULTS[what]


@agent
def odd_results(url: str):
    results = each(ODD_RESULTS, lambda what: pay_oddly(url, what), key=str)
    wait_for("replay")
    return results


@agent
def pays_from_a_thread(url: str):
    errors = []

    def pay():
        try:
            pay_searchable(url, "rent")
        except Exception as error:
            errors.append(str(error))

    thread = threading.Thread(target=pay)
    thread.start()
    thread.join()
    return errors


@agent
def listens():
    return wait_for("paid"), wait_for("closed")


@agent
def spins():
    time.sleep(600)


@tool(repeatable=True, settle=0.1)
def start_programs(folder: str, then: str) -> list[int]:
    """A child, a grandchild and an orphan, in sessions of their own. Returns which of them and their starter live."""
    pids = Path(folder) / "pids"
    if not pids.exists():
        script = "sleep 60 & echo $!; (sleep 60 & echo $!); echo; exec sleep 60"
        shell = subprocess.Popen(["sh", "-c", script], stdout=subprocess.PIPE, start_new_session=True, env={})
        below = [int(line) for line in iter(shell.stdout.readline, b"\n")]
        pids.write_text(" ".join(map(str, [os.getpid(), shell.pid, *below])))
        if then:
            WAYS[then](60)
    return [pid for pid in map(int, pids.read_text().split()) if identity_of(pid)]


@agent
def starts_programs(folder: str, then: str) -> list[int]:
    return start_programs(folder, then)
