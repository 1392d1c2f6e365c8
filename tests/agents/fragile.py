"""Agents for crashtest: sound ones, and one for each planted fault. Their outside world is a folder."""

import time
import urllib.request
import uuid
from datetime import date, timedelta
from pathlib import Path

from django.contrib.auth.models import Group

from tests.support.receiver import post, search
from waypost import (
    ABSENT,
    Artifact,
    Done,
    Pending,
    agent,
    ask,
    each,
    idempotency_key,
    loop,
    now,
    sleep,
    spawn,
    step,
    tool,
    wait_for,
)


def append(folder, line):
    with Path(folder, "ledger").open("a") as file:
        file.write(f"{line}\n")
    return f"row-{len(read(folder))}"


def read(folder):
    ledger = Path(folder, "ledger")
    return ledger.read_text().splitlines() if ledger.exists() else []


def reset(folder):
    Path(folder, "ledger").unlink(missing_ok=True)


def find(call):
    rows = enumerate(read(call.arguments["folder"]), 1)
    return next((f"row-{number}" for number, line in rows if call.key in line), ABSENT)


@step
def make_ready(what: str) -> str:
    return what.upper()


@tool(lookup=find, approval=lambda folder, what: what == "RENT", once=lambda folder, what: what)
def book_row(folder: str, what: str) -> str:
    return append(folder, f"{what} {idempotency_key()}")


@agent
def sound(folder: str, what: list[str] = ["rent"]) -> dict:  # noqa: B006
    return {"rows": each(what, lambda one: book_row(folder, make_ready(one)), key=str), "at": now()}


@tool
def book_blind(folder: str, what: str) -> str:
    return append(folder, what)


@agent
def blind(folder: str) -> str:
    return book_blind(folder, "rent")


@step
def book_in_a_step(folder: str) -> None:
    append(folder, "rent")


@agent
def writes_in_a_step(folder: str, files: tuple[Artifact, ...] = ()) -> None:
    for file in files:
        file.read()
    book_in_a_step(folder)


@step
def post_in_a_step(url: str) -> str:
    with urllib.request.urlopen(url, b'{"key": null, "what": "rent"}', timeout=30) as answer:
        return answer.read().decode()


@agent
def posts_in_a_step(url: str) -> str:
    return post_in_a_step(url)


@tool(repeatable=True)
def pay_again(url: str) -> str:
    return post(url, "rent")


@agent
def wrongly_repeatable(url: str) -> str:
    return pay_again(url)


@tool(lookup=lambda call: ABSENT, settle=0.2)
def book_unfindable(folder: str) -> None:
    append(folder, "rent")


@agent
def looks_in_the_wrong_place(folder: str) -> None:
    book_unfindable(folder)


@agent
def reads_the_clock() -> None:
    make_ready(str(time.time()))


@agent
def reads_the_date() -> str:
    make_ready("rent")
    return str(date.today())


@agent
def walks_a_set() -> None:
    for name in {"rent", "power", "water", "wages", "tax", "post"}:
        make_ready(name)


@tool(lookup=search)
def pay(url: str, what: str) -> str:
    return post(url, what)


@agent
def pays(url: str) -> list[str]:
    return each(["a", "b", "c"], lambda what: pay(url, what), key=str)


@step
def draw() -> str:
    return uuid.uuid4().hex


@tool(atomic=True)
def enrol(name: str) -> int:
    return Group.objects.create(name=name).id


@tool(repeatable=True)
def order() -> str | Pending:
    return Pending()


@agent
def clerk(name: str) -> int:
    return enrol(name)


@agent
def patient() -> dict:
    sleep(timedelta(days=3))
    name = wait_for("name", schema=str) + ask("Which suffix?", schema=str)
    return {
        "group": spawn(clerk, {"name": name}).result(),
        "order": order(),
        "turns": loop(lambda turn: Done(turn) if turn else 1, 0),
        "drawn": draw(),
    }


@tool(repeatable=True)
def stamp(folder: str) -> None:
    Path(folder, "stamp").write_text(uuid.uuid4().hex)


@agent
def stamps(folder: str) -> None:
    stamp(folder)


@step(timeout=0.3, fallback=lambda: "gave up", retry="once")
def hang_once() -> str:
    time.sleep(600)
    return "finished"


@agent
def hangs_once() -> str:
    return hang_once()


@step
def dawdle_beside(number: int) -> None:
    time.sleep(0.3)


@agent
def dawdles_in_two_branches() -> None:
    each(range(2), dawdle_beside, concurrency=2)


@tool(repeatable=True)
def note_card(folder: str, card: str) -> None:
    append(folder, card)


@agent(secret="card")
def notes_a_card(folder: str, card: str) -> None:
    each([card], lambda one: note_card(folder, one), key=str)
