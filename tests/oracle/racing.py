"""Generated asyncio programs, whose tasks race, time out and cancel each other while all the rest befalls them."""

import asyncio

from asgiref.sync import sync_to_async

from tests.oracle import agents, programs
from tests.oracle.life import Died, Life
from waypost import Rejected, aio, each, step, tool
from waypost.runs import context
from waypost.runs.state import blobs
from waypost.runs.worker import recovery

FATES = [(), (), ("pause",), ("add step",), ("cancel",), ("undo",)]


def awaitable(kind, **options):
    plain = agents.PAY[kind].__wrapped__

    async def pay(what: str, amount: int):
        return await sync_to_async(plain)(what, amount)

    pay.__qualname__ = kind
    needs = {"approval": lambda amount: amount >= programs.NEEDS_APPROVAL}
    name = f"oracle.async_{kind.replace(' ', '_')}"
    return step(name=name)(pay) if kind == "in a step" else tool(name=name, **needs, **options)(pay)


PAY = {
    "blind": awaitable("blind"),
    "keyed": awaitable("keyed", idempotent_for=86400 * 30),
    "searchable": awaitable("searchable", lookup=agents.look_up),
    "atomic": awaitable("atomic", atomic=True),
    "later": awaitable("later"),
    "in a step": awaitable("in a step"),
}


@step(name="oracle.async_step")
async def work(seconds: float) -> None:
    await asyncio.sleep(seconds)


def generate(chance):
    ids = iter(range(1, 10**6))

    def block(depth):
        return [node(depth) for _ in range(chance.choice([1, 1, 2]))]

    def node(depth):
        kinds = {"pay": 6, "step": 2, "sleep": 1, "signal": 1} if depth else {}
        kinds |= dict.fromkeys(["gather", "group", "race", "timeout"], [1, 0.7, 0][depth])
        kind, id = chance.choices(list(kinds), list(kinds.values()))[0], next(ids)
        match kind:
            case "pay":
                tool_kind, way = chance.choice(list(PAY)), chance.choice(["await", "await", "plain", "thread"])
                return [kind, id, tool_kind, 10 if tool_kind == "in a step" else chance.choice([10, 900]), way]
            case "step" | "sleep":
                return [kind, id, chance.choice([0, 0.002, 0.01] if kind == "step" else [0.002, 90])]
            case "signal":
                return [kind, id]
            case "timeout":
                return [kind, id, [block(depth + 1)], chance.choice([0.001, 0.005, 60])]
            case _:
                return [kind, id, [block(depth + 1) for _ in range(2)]]

    return block(0)


def nodes_of(block):
    for node in block:
        yield node
        for inner in node[2] if node[0] in ("gather", "group", "race", "timeout") else ():
            yield from nodes_of(inner)


def run(at, block, way):
    lines = []
    asyncio.run(run_block(block, at, lines)) if way == "asyncio.run" else each(
        [0], lambda _: run_block(block, at, lines)
    )
    return sorted(lines)


async def run_block(block, at, lines):
    for node in block:
        await run_node(at, lines, *node)


async def run_node(at, lines, kind, id, *details):
    here = f"{at}/{id}"
    if id == agents.world.added_task:
        await asyncio.create_task(asyncio.sleep(0))
    match kind, *details:
        case "pay", tool_kind, amount, way:
            lines.append(await pay(tool_kind, here, amount, way))
        case "step", seconds:
            await work(seconds)
        case "sleep", seconds:
            await asyncio.sleep(seconds)
        case ("signal",):
            await aio.wait_for(here)
        case "gather", blocks:
            await asyncio.gather(*(run_block(block, at, lines) for block in blocks), return_exceptions=True)
        case "group", blocks:
            async with asyncio.TaskGroup() as group:
                for block in blocks:
                    group.create_task(run_block(block, at, lines))
        case "race", blocks:
            tasks = [asyncio.create_task(run_block(block, at, lines)) for block in blocks]
            try:
                done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            finally:
                for task in tasks:
                    task.cancel()
                await asyncio.gather(*tasks, return_exceptions=True)
            # Another winner on replay would make another payment.
            lines.append(await pay("blind", f"{here} won by {min(map(tasks.index, done))}", 10, "await"))
        case "timeout", [block], seconds:
            try:
                await asyncio.wait_for(run_block(block, at, lines), seconds)
            except TimeoutError:
                lines.append(await pay("blind", f"{here} timed out", 10, "await"))


async def pay(kind, what, amount, way):
    if way != "await":
        return (
            agents.pay(kind, what, amount)
            if way == "plain"
            else await asyncio.to_thread(agents.pay, kind, what, amount)
        )
    try:
        return f"paid {await PAY[kind](what, amount)}"
    except Rejected:
        return f"refused {what}"


class RacingLife(Life):
    def __init__(self, seed, receiver, reviewer):
        super().__init__(seed, receiver, reviewer)
        chance = self.chance
        self.fate, self.names, self.block = chance.choice(FATES), ["A"], generate(chance)
        self.program, self.kinds = [["async", 0, self.block, chance.choice(["asyncio.run", "async def"])]], set()
        self.calendar = {chance.randint(1, 4): event for event in self.fate}
        self.dead = None

    def _maybe_die(self, point, run_id, key):
        try:
            super()._maybe_die(point, run_id, key)
        except Died:
            if session := context.session():
                # The run's other threads die too: the fence refuses whatever they still write.
                with session.journal.lock:
                    self.dead = self.dead or (session.run.id, session.run.epoch)
                    session.run.epoch, session.interrupt = 0, session.interrupt or Died()
                raise

    def _work(self):
        worked = super()._work()
        if dead := self.dead:
            self.dead = None
            recovery.revoke(*dead, recovery.Loss.PROCESS_DIED)
        return worked

    def _help(self):
        """People are sometimes slower than a timeout."""
        return (self.chance.random() < 0.3 and self._let_time_pass()) or super()._help()

    def _judge_run(self, name, run, standing):
        assert run.status in (("succeeded", "cancelled") if {"cancel", "undo"} & set(self.fate) else ("succeeded",))
        if run.status == "cancelled":
            return
        result, model = blobs.readable(run.result), programs.Model(self.seed)
        claimed = {line[5:] for line in result if line.startswith("paid ")}
        assert claimed == standing, f"It reports {claimed}, and the receiver has {standing}."
        nodes = list(nodes_of(self.block))
        if not any(node[0] in ("race", "timeout") for node in nodes):
            assert result == sorted(model.result([node[:4] for node in nodes if node[0] == "pay"], f"{name}/0"))


class ShiftedLife(RacingLife):
    """Most of its calls are plain and many wait, so tasks get ahead of replay. A deploy may renumber some of them."""

    def __init__(self, seed, receiver, reviewer):
        super().__init__(seed, receiver, reviewer)
        chance, nodes = self.chance, list(nodes_of(self.block))
        self.fate, self.calendar = (), {chance.randint(1, 6): "add task"} if seed % 3 else {}
        for node in nodes:
            if node[0] in ("pay", "step", "sleep") and chance.random() < 0.6:
                node[:] = ["pay", node[1], chance.choice(["later", "keyed"]), chance.choice([10, 900]), "plain"]
        branches = [block for node in nodes if node[0] in ("gather", "group", "race") for block in node[2]]
        for id, block in enumerate(branches, 1000):
            block.append(["pay", id, chance.choice(["blind", "in a step", "atomic"]), 10, "plain"])

    def _befall(self, event):
        self.worker = "deployed"
        agents.world.added_task = self.chance.choice([node[1] for node in nodes_of(self.block) if node[0] != "pay"])

    def _judge(self):
        self._standing() if agents.world.added_task else super()._judge()


agents.OTHER_KINDS["async"] = run
