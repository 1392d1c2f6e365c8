"""Seeded agent programs, and a model of what each should do. Nothing here knows Waypost.

A program is a list of nodes, each `[kind, id, *details]`. Its result is a list of what it paid and was refused.
"""

import random
from dataclasses import dataclass, field

TOOLS = ("blind", "keyed", "searchable", "atomic", "repeatable", "later", "in a step")
QUIET = ("step", "read", "source", "now", "sleep", "signal", "question", "enum")
# Each must block its run.
MISTAKES = ("transaction", "post", "thread", "typo")
NEEDS_APPROVAL = 500
EDITED = 555


def generate(chance, *, mistakes):
    ids = iter(range(10**6))

    def block(depth, sizes=(4, 1, 0)):
        # Small, since a fault needs only two or three features to meet.
        return [node(depth) for _ in range(chance.choices([1, 2, 3], sizes)[0])]

    def node(depth):
        id = next(ids)
        kinds = {"pay": 8, "bill": 3, "quiet": 5, "mistake": 0.5 * mistakes, "limit": 0.5 * mistakes}
        kinds |= dict.fromkeys(["each", "loop", "child"], [1.7, 0.7, 0][depth])
        match chance.choices(list(kinds), list(kinds.values()))[0]:
            case "pay":
                tool = chance.choice(TOOLS)
                return ["pay", id, tool, 10 if tool == "in a step" else chance.choice([10, 10, 900])]
            case "bill":
                return ["bill", id, chance.randrange(3)]
            case "each":
                return ["each", id, [block(depth + 1) for _ in range(2)]]
            case "loop":
                return ["loop", id, block(depth + 1), chance.choice(["in its state", "outside"])]
            case "child":
                return ["child", id, block(depth + 1), chance.choice(["awaited", "forgotten", "cancelled"])]
            case "limit":
                return ["limit", id]
            case kind:
                return [chance.choice(QUIET if kind == "quiet" else MISTAKES), id]

    return block(0, (5, 4, 1))


def add_hand_overs(chance, block):
    """At the top of the program and of its children, where alone one may stand."""
    for own in [block, *(node[2] for node in nodes_of(block) if node[0] == "child")]:
        while chance.random() < 0.2:
            own.insert(chance.randint(0, len(own)), ["hand over", -2])


def nodes_of(block):
    for node in block:
        yield node
        inner = node[2] if node[0] == "each" else [node[2]] if node[0] in ("loop", "child") else []
        for one in inner:
            yield from nodes_of(one)


def bill_amount(number):
    return 900 if number else 10


def verdict(seed, what):
    """A reviewer says the same whenever they are asked."""
    return random.Random(f"{seed} {what}").choice(["approve", "approve", "reject", "edit"])


@dataclass
class Model:
    """A program's outcome with no faults. `paid` holds what children that are never asked for pay, too."""

    seed: int
    paid: set = field(default_factory=set)
    must_block: bool = False

    def result(self, block, at):
        return [line for node in block for line in self._node(at, *node)]

    def _node(self, at, kind, id, *details):
        here = f"{at}/{id}"
        match kind, *details:
            case "pay", _, amount:
                return [self._pay(here, amount)]
            case "bill", number:
                return [self._pay(f"bill {number}", bill_amount(number))]
            case "each", blocks:
                return [line for block in blocks for line in self.result(block, here)]
            case "loop", block, _:
                return [line for turn in range(2) for line in self.result(block, f"{here}.{turn}")]
            case "child", block, "awaited":
                return self.result(block, here)
            case "child", block, "forgotten":
                self.result(block, f"{here}~")
        self.must_block |= kind in MISTAKES
        return [f"{kind} {here}"] if kind in QUIET else []

    def _pay(self, what, amount):
        said = verdict(self.seed, what) if amount >= NEEDS_APPROVAL else "approve"
        if said == "reject":
            return f"refused {what}"
        self.paid.add(booking := f"{what}={EDITED if said == 'edit' else amount}")
        return f"paid {booking}"
