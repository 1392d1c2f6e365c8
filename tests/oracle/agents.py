"""One agent that interprets the generated programs, with a tool of each kind."""

import enum
import itertools
import threading
from types import SimpleNamespace

from django.contrib.auth.models import Group
from django.db import transaction

from tests.guard.clients import with_urllib
from tests.oracle.programs import NEEDS_APPROVAL, bill_amount
from waypost import (
    ABSENT,
    Done,
    Pending,
    Rejected,
    ToolCall,
    agent,
    ask,
    each,
    hand_over,
    idempotency_key,
    loop,
    now,
    sleep,
    source,
    spawn,
    step,
    tool,
    wait_for,
)

# The receiver, and what deploys have done to the code.
world = SimpleNamespace(receiver=None, removed=set(), added_step=False, added_task=None)
# Nodes that other modules interpret.
OTHER_KINDS = {}
_requests = itertools.count()


def send(booking, key, *, honoured=False):
    """The receiver books a key once, so only the tools that say so may send theirs where it looks."""
    own = key if honoured else f"request {next(_requests)}"
    with_urllib(world.receiver.url, {"what": booking, "key": own, "sent_by": key})
    return booking


def look_up(call):
    return next((one["what"] for one in world.receiver.bookings if one["sent_by"] == call.key), ABSENT)


@tool(name="oracle.reverse", lookup=look_up)
def reverse(call: ToolCall, result: str) -> str:
    return send(f"undo {result}", idempotency_key())


def paying(kind, **options):
    def pay(what: str, amount: int) -> str | Pending:
        booking = f"{what}={amount}"
        if kind == "atomic":
            return Group.objects.create(name=f"booked {booking} {Group.objects.count()}") and booking
        send(booking, idempotency_key(), honoured=kind in ("keyed", "repeatable"))
        return Pending() if kind == "later" else booking

    # As at the top of a module, where an undo can find it.
    pay.__qualname__ = kind
    return tool(name=f"oracle.{kind}", approval=lambda amount: amount >= NEEDS_APPROVAL, **options)(pay)


@step(name="oracle.careless")
def pay_in_a_step(what: str, amount: int) -> str:
    return send(f"{what}={amount}", "")


PAY = {
    "blind": paying("blind"),
    "keyed": paying("keyed", idempotent_for=86400 * 30, undo=reverse),
    "searchable": paying("searchable", lookup=look_up, undo=reverse),
    "atomic": paying("atomic", atomic=True),
    "repeatable": paying("repeatable", repeatable=True),
    "later": paying("later"),
    "in a step": pay_in_a_step,
    "bill": paying("bill", once=lambda what: what, lookup=look_up, undo=reverse),
}


class Light(enum.Enum):
    GREEN = "green"


ECHO = {
    "step": step(name="oracle.step")(lambda text: text),
    "read": tool(name="oracle.read", read_only=True)(lambda text: text),
    "source": source(name="oracle.source")(lambda text: text),
}
light = step(name="oracle.light")(lambda: Light.GREEN)
added = step(name="oracle.added")(lambda: None)


def pay(kind, what, amount):
    try:
        return f"paid {PAY[kind](what, amount)}"
    except Rejected:
        return f"refused {what}"


@agent(name="oracle.agent")
def interpret(block: list, at: str, so_far: tuple[str, ...] = ()) -> list[str]:
    if world.added_step:
        added()
    own = list(itertools.takewhile(lambda node: node[0] != "hand over", block))
    lines = [*so_far, *run_block(own, at)]
    if own != block:
        hand_over({"block": block[len(own) + 1 :], "at": at, "so_far": lines})
    return lines


def run_block(block, at):
    return [line for node in block if node[1] not in world.removed for line in run_node(at, *node)]


def run_node(at, kind, id, *details):
    here = f"{at}/{id}"
    match kind, *details:
        case "pay", tool_kind, amount:
            return [pay(tool_kind, here, amount)]
        case "bill", number:
            return [pay("bill", f"bill {number}", bill_amount(number))]
        case "each", blocks:
            return [line for lines in each(blocks, lambda block: run_block(block, here)) for line in lines]
        case "loop", block, keeping:
            return run_loop(block, here, keeping)
        case "child", block, "awaited":
            return spawn(interpret, {"block": block, "at": here}).result()
        case "child", block, "forgotten":
            spawn(interpret, {"block": block, "at": f"{here}~"})
        case "child", block, "cancelled":
            spawn(interpret, {"block": [["never", -1], *block], "at": here}).cancel()
        case ("limit",):
            return within_a_shared_limit(here)
        case ("never",):
            wait_for("never")
        case ("transaction",):
            with transaction.atomic():
                pay("blind", here, 10)
                sleep(60)
        case ("post",):
            send(f"{here}=10", "")
        case ("thread",):
            (thread := threading.Thread(target=pay, args=("blind", here, 10))).start()
            thread.join()
        case ("typo",):
            each([here], lambda what: what.uper(), errors="return")
        case _ if kind in OTHER_KINDS:
            return OTHER_KINDS[kind](here, *details)
        case _:
            return [quiet(kind, f"{kind} {here}")]
    return []


def quiet(kind, line):
    match kind:
        case "now":
            now()
        case "sleep":
            sleep(60)
        case "signal":
            return wait_for(line)
        case "question":
            return ask(line)
        case "enum":
            return line if light() is Light.GREEN else "another light"
        case _:
            return ECHO[kind](line)
    return line


def run_loop(block, here, keeping):
    outside = []

    def turn(state: list):
        number, lines = state
        made = run_block(block, f"{here}.{number}")
        (outside if keeping == "outside" else lines).extend(made)
        return Done(lines) if number else [1, lines]

    return loop(turn, [0, []]) + outside


def within_a_shared_limit(here):
    """Which branch finds room depends on the order in which they finish, and replay has another."""
    lines = []
    each(
        [900, 10],
        lambda amount: any("paid" in line for line in lines) or lines.append(pay("blind", f"{here}:{amount}", amount)),
    )
    return lines
