"""Takes a generated program through all that befalls it on the real engine, and holds the outcome against the model."""

import random
from collections import Counter
from contextlib import suppress
from datetime import timedelta

from django.contrib.auth.models import Group
from django.db import transaction
from django.db.models import Q

from tests.oracle import programs
from tests.oracle.agents import interpret, world
from waypost import Refused, complete, pruning, signal, submit
from waypost.approvals import decisions
from waypost.approvals.models import Request
from waypost.checks import history
from waypost.runs.context import Interrupt
from waypost.runs.control import operating
from waypost.runs.database import clock, prepared, sql
from waypost.runs.engine import faults
from waypost.runs.engine.execution import execute
from waypost.runs.engine.watch import Host
from waypost.runs.models import Run, Wait
from waypost.runs.state import blobs, chains, lifecycle
from waypost.runs.worker import recovery, sweeper
from waypost.tools.effects import resolving, restoring
from waypost.tools.models import Effect

MOST_MOVES = 400
# A restore loses the record of a cancel, a deploy's path or a prune, and nothing can know that. So it comes alone.
FATES = [
    (),
    ("pause",),
    ("add step",),
    ("cancel",),
    ("undo",),
    ("undo", "pause"),
    ("remove",),
    ("restore",),
    ("prune",),
]
UNDOABLE = ("oracle.keyed", "oracle.searchable", "oracle.bill")


class Died(Interrupt):
    """To the journal this is a kill: nothing is written after it."""


class Life:
    worker = "oracle"

    def __init__(self, seed, receiver, reviewer):
        self.seed, self.receiver, self.reviewer = seed, receiver, reviewer
        self.chance = chance = random.Random(seed)
        self.fate = chance.choice(FATES)
        self.program = programs.generate(chance, mistakes="restore" not in self.fate)
        programs.add_hand_overs(random.Random(f"{seed} hands over"), self.program)
        self.kinds = {node[0] for node in programs.nodes_of(self.program)}
        self.names = ["A", "B"] if "bill" in self.kinds and chance.random() < 0.6 else ["A"]
        self.crashes = set(chance.sample(range(1, 16), chance.randrange(3)))
        self.calendar = {chance.randint(1, 4) + place: event for place, event in enumerate(self.fate)}
        self.approved, self.points, self.runs, self.told = set(), 0, {}, []
        receiver.requests.clear(), receiver.bookings.clear(), receiver.script.clear()
        receiver.script.extend(chance.choices([None, "drop", "lose", 503], [9, 1, 1, 1], k=6))
        world.receiver, world.removed, receiver.honours_keys = receiver, set(), True
        world.added_step, world.added_task = False, None

    def __str__(self):
        return f"program {self.seed}: {self.program}, with {self.calendar} and crashes at {self.crashes}; {self.told}"

    def live(self):
        faults.hooks.append(self._maybe_die)
        try:
            # A later run finds what the first left behind; otherwise the two compete.
            is_later = self.fate == ("prune",) or self.chance.random() < 0.3
            for names in ([name] for name in self.names) if is_later else [self.names]:
                self.runs |= {name: self._submit(name) for name in names}
                self._until_nothing_moves()
                self._judge()
                self.calendar = {}
                if self.fate == ("prune",) and not Run.objects.filter(ended_at=None).exists():
                    list(pruning.prune_runs(clock.now() + timedelta(seconds=1)))
                    self.runs = {}
        finally:
            faults.hooks.pop()

    def _submit(self, name, **options):
        return submit(interpret, {"block": self.program, "at": name}, **options).id

    def _maybe_die(self, point, run_id, key):
        self.points += 1
        if self.points in self.crashes:
            self.told.append(f"died {point} {key}")
            raise Died

    def _until_nothing_moves(self):
        backup_at = self.chance.randint(0, min(self.calendar, default=1) - 1)
        for move in range(MOST_MOVES):
            if move == backup_at and "restore" in self.calendar.values():
                self.backup = transaction.savepoint(), clock.now()
            if move in self.calendar:
                self.told.append(self.calendar[move])
                with suppress(Refused):
                    self._befall(self.calendar[move])
            moves = [*self.chance.sample([self._work, self._help], 2), self._let_time_pass]
            if not any(one() for one in moves) and move > max(self.calendar, default=0):
                return
        raise AssertionError("It never comes to rest.")

    def _befall(self, event):
        first = Run.objects.get(id=self.runs["A"])
        match event:
            case "pause":
                operating.pause(self.chance.choice(list(Run.objects.order_by("created_at"))))
            case "cancel" | "undo":
                operating.cancel(first, undo=event == "undo")
            case "add step":
                world.added_step = True
            case "remove":
                payments = [node[1] for node in programs.nodes_of(self.program) if node[0] in ("pay", "child", "loop")]
                world.removed = set(self.chance.sample(payments, min(len(payments), 1)))
            case "restore":
                transaction.savepoint_rollback(self.backup[0])
                restoring.mark_open_runs(self.backup[1])

    def _work(self):
        queued = sql.rows("SELECT isolated FROM waypost_run WHERE status = 'queued' LIMIT 1")
        if run := queued and lifecycle.claim(self.worker, [("oracle.agent", 1)], isolated=queued[0][0]):
            try:
                execute(run, Host())
            except Died:
                recovery.revoke(run.id, run.epoch, recovery.Loss.PROCESS_DIED)
        return bool(run)

    def _let_time_pass(self):
        """Up to the next timer, and never as far as a person's timeout."""
        soonest = "SELECT min(due_at) - statement_timestamp() - %s FROM waypost_wait WHERE closed_at IS NULL"
        [(left,)] = sql.rows(soonest, [clock.offset])
        if is_soon := left is not None and left < timedelta(hours=2):
            clock.offset += max(left, timedelta(0))
            sweeper.fire_due_waits()
        return is_soon

    def _help(self):
        """People do what one open wait asks of them, and are truthful."""
        waits = prepared.select(Wait, "closed_at IS NULL ORDER BY id")
        self.chance.shuffle(waits)
        return any(self._help_with(wait) for wait in waits)

    def _help_with(self, wait):
        match wait.reason:
            case "approval":
                self._decide(Request.objects.get(id=wait.topic))
            case "signal" if wait.topic != "never" and not wait.run.stop:
                signal(wait.run, wait.topic, wait.topic)
            case "tool" if (
                wait.topic[:7] != "oracle." and (effect := Effect.objects.get(id=wait.topic)).status == "pending"
            ):
                complete(effect.key, booking_of(effect))
            case "effect_unknown":
                self._resolve(Effect.objects.get(id=wait.topic))
            case "paused" | "retries_exhausted" | "crash_loop":
                operating.resume(wait.run)
            case "effect_conflict" if wait.key == operating.UNDO_QUESTION:
                assert len(self.names) == 2, "Nobody else relies on it."
                operating.resume(wait.run, accept=True) if self.chance.random() < 0.7 else operating.cancel(wait.run)
                self.told.append("asked about the undo")
            case "effect_conflict" if wait.needs_acceptance:
                assert "undo" in self.fate
                operating.cancel(wait.run)
            case "effect_conflict" if wait.can_be_accepted and self._only_open_block(wait):
                edited = [number for number in (1, 2) if programs.verdict(self.seed, f"bill {number}") == "edit"]
                assert edited, f"No reviewer has edited a bill: {wait.detail}"
                operating.resume(wait.run, accept=True)
            case _:
                return False
        self.told.append(f"{wait.reason} {wait.key}")
        return True

    def _only_open_block(self, wait):
        """Accepting would accept the others too."""
        return not wait.run.waits.filter(closed_at=None, reason__in=["code_changed", "error"]).exists()

    def _decide(self, request):
        if request.kind == "question":
            decisions.answer(request, self.reviewer, request.summary)
            return
        what, amount = (request.shown_arguments[name] for name in ("what", "amount"))
        said = programs.verdict(self.seed, what)
        if said == "reject":
            decisions.reject(request, self.reviewer, "No.")
        else:
            edit = {"amount": programs.EDITED} if said == "edit" and amount != programs.EDITED else None
            decisions.approve(request, self.reviewer, edit=edit)
            self.approved.add(f"{what}={programs.EDITED if edit else amount}")

    def _resolve(self, effect):
        if self._standing()[booking := booking_of(effect)]:
            resolving.happened(effect, booking)
        else:
            resolving.did_not_happen(effect, effect.attempt)

    def _bookings(self):
        saved = Group.objects.filter(name__startswith="booked ").values_list("name", flat=True)
        return [one["what"] for one in self.receiver.bookings] + [name[7:].rpartition(" ")[0] for name in saved]

    def _standing(self):
        standing = Counter()
        for booking in self._bookings():
            name = booking.removeprefix("undo ")
            standing[name] += 1 if name == booking else -1
            assert standing[name] in (0, 1), f"The receiver saw {booking} twice."
        return +standing

    def _judge(self):
        standing = self._standing()
        for booking in self._bookings():
            is_large = int(booking.rpartition("=")[2]) >= programs.NEEDS_APPROVAL
            assert not is_large or booking.removeprefix("undo ") in self.approved, f"Nobody approved {booking}."
        self._judge_ledger(standing)
        self._judge_blocks()
        for name, run_id in self.runs.items():
            self._judge_run(name, chains.current(Run.objects.get(id=run_id)), set(standing))
        if self.seed % 5 == 0:
            assert [problem for run in Run.objects.all() for problem in history.discrepancies(run)] == []

    def _judge_ledger(self, standing):
        effects = list(Effect.objects.filter(undoes=None).exclude(run=None))
        sent = Counter(booking_of(one) for one in effects if one.status in ("done", "pending"))
        # A run that is blocked does not get to settle what it had under way.
        doubtful = {booking_of(one) for one in effects if one.status in ("sending", "unknown") and not one.run.is_final}
        pruned = {one for one in standing if self.fate == ("prune",) and one[0] not in self.runs and one not in sent}
        assert sent == Counter(set(standing) - pruned - doubtful), f"The ledger has {sent}, the receiver {standing}."

    def _judge_blocks(self):
        """Whatever is still open must come down to a block whose reason is true."""
        waits = prepared.select(Wait, "closed_at IS NULL")
        blocks = [wait for wait in waits if wait.reason in ("error", "code_changed")]
        for wait in blocks:
            causes = (
                self.kinds & set(programs.MISTAKES)
                if wait.reason == "error"
                else world.removed or self.kinds & {"limit"}
            )
            assert causes and "Waypost could not" not in wait.detail, f"It blocks for no cause: {wait.detail}"
        stuck = [f"{wait.reason}: {wait.detail}" for wait in waits]
        assert blocks or not Run.objects.filter(ended_at=None).exists(), f"It is stuck: {stuck}"

    def _judge_run(self, name, run, standing):
        model = programs.Model(self.seed)
        expected, own = model.result(self.program, name), {one for one in standing if one.startswith(name)}
        assert run.status != "failed", run.detail
        if run.status == "cancelled":
            assert {"cancel", "undo"} & set(self.fate)
            if run.stop == "undo" and "asked about the undo" not in self.told:
                chain = [run, *Run.objects.filter(chain_id=run.chain_id or run.id)]
                left = Effect.objects.filter(
                    Q(run__in=chain) | Q(run__root__in=chain), tool__in=UNDOABLE, status="done"
                )
                assert not left.exists(), "It was not undone."
        if run.status != "succeeded":
            return
        result = blobs.readable(run.result)
        claimed = {line[5:] for line in result if line.startswith("paid ")}
        # An operator was asked before a bill of a run that had ended was reversed.
        reversed_later = claimed - own if "asked about the undo" in self.told else set()
        assert claimed - reversed_later <= standing, f"{name} reports {claimed}, and the receiver has {standing}."
        assert {one for one in own if "~" not in one} <= claimed, f"{name} reports {claimed}, and has paid {own}."
        if not world.removed and "limit" not in self.kinds:
            assert not model.must_block, f"{name} succeeded past a mistake."
            assert result == expected, f"{name} gives {result}, not {expected}."
            assert own == {one for one in model.paid if one.startswith(name)}, f"{name} paid {own}, not {model.paid}."


def booking_of(effect):
    return "{what}={amount}".format(**effect.shown_arguments)
