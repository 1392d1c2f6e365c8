"""A generated program is forked again and again, at any step and any moment, with deploys and undos in between."""

from collections import Counter
from contextlib import suppress
from datetime import timedelta
from unittest.mock import patch

from tests.oracle import agents, programs, racing
from tests.oracle.life import Life, booking_of
from waypost import Refused, fork, pruning
from waypost.approvals import decisions
from waypost.checks import history
from waypost.forks import family, undoing
from waypost.runs.control import operating
from waypost.runs.models import Run, Step, Wait
from waypost.runs.state import blobs
from waypost.runs.worker import sweeper
from waypost.tools.effects import resolving
from waypost.tools.models import Effect

EVENTS = {"fork": 6, "fork twice": 1, "deploy and fork": 4, "undo and fork": 2, "prune and fork": 1}


class FamilyLife(Life):
    # Whether the model can tell its result.
    is_predictable = True

    def __init__(self, seed, receiver, reviewer):
        super().__init__(seed, receiver, reviewer)
        chance = self.chance
        self.fate, self.names, self.program = (), ["A"], self._generate()
        self.crashes = set(chance.sample(range(1, 40), chance.randrange(3)))
        self.calendar = {
            move: chance.choices(list(EVENTS), list(EVENTS.values()))[0] for move in chance.sample(range(1, 12), 3)
        }
        # Deploys add to the amounts of these nodes. Each booking that a person let go out beside an earlier one.
        self.raised, self.beside, self.has_deployed = Counter(), Counter(), False

    def _generate(self):
        return programs.generate(self.chance, mistakes=False)

    def _nodes(self):
        return list(programs.nodes_of(self.program))

    def live(self):
        pay = agents.pay

        def pay_todays_amount(kind, what, amount):
            return pay(kind, what, amount + self.raised[what.rpartition("/")[2]])

        with patch.object(agents, "pay", pay_todays_amount):
            super().live()

    def _roots(self):
        return list(Run.objects.filter(parent=None, undoes=None).order_by("created_at"))

    def _befall(self, event):
        if not (roots := self._roots()):
            return
        chosen = self.chance.choice([*roots, roots[-1]])
        if event == "deploy and fork":
            self.has_deployed = True
            payments = [str(node[1]) for node in self._nodes() if node[0] == "pay"]
            self.raised.update(self.chance.sample(payments, min(len(payments), 1)))
        if event == "undo and fork":
            with suppress(Refused):
                undoing.undo(chosen) if chosen.is_final else operating.cancel(chosen, undo=True)
            while self._work() or self._help():
                pass
        if event == "prune and fork" and len(roots) > 1:
            list(pruning.prune_runs(roots[-1].created_at + timedelta(microseconds=1)))
        for _ in range(2 if event == "fork twice" else 1):
            steps = Step.objects.filter(run__in=family.tree_ids(chosen.id)).exclude(key__startswith="undo:")
            run, key = self.chance.choice([(chosen.id, None), *steps.order_by("id").values_list("run", "key")])
            self.told.append(f"fork {roots.index(chosen)} from {key}")
            fork(str(run), key)

    def _let_time_pass(self):
        sweeper.sweep()
        return super()._let_time_pass() or Run.objects.filter(status="queued").exists()

    def _help_with(self, wait):
        if wait.reason in ("code_changed", "effect_conflict") and wait.can_be_accepted:
            assert self.has_deployed or wait.reason == "effect_conflict", f"It blocks for no cause: {wait.detail}"
            self.told.append(f"accepted {wait.key}")
            operating.resume(wait.run, accept=True)
            return True
        return super()._help_with(wait)

    def _decide(self, request):
        if request.kind == "question":
            return super()._decide(request)
        why, given = " ".join(need["why"] for need in request.requirements), request.shown_arguments
        is_large = given["amount"] >= programs.NEEDS_APPROVAL
        said = programs.verdict(self.seed, given["what"]) if is_large else "approve"
        if said == "reject" or ("If you reject" in why and self.chance.random() < 0.7):
            return decisions.reject(request, self.reviewer, "No.")
        amount = programs.EDITED if said == "edit" else given["amount"]
        decisions.approve(request, self.reviewer, edit={"amount": amount})
        self.approved.add(booking := f"{given['what']}={amount}")
        self.beside[booking] += "is a fork" in why

    def _resolve(self, effect):
        booking, others = (
            booking_of(effect),
            Effect.objects.filter(undoes=None, status__in=["done", "undone", "pending"]),
        )
        if self._bookings().count(booking) > sum(booking_of(one) == booking for one in others):
            resolving.happened(effect, booking)
        else:
            resolving.did_not_happen(effect, effect.attempt)

    def _standing(self):
        repeatable = {one.shown_arguments["what"] for one in Effect.objects.filter(tool="oracle.repeatable")}
        standing, matters, allowed = Counter(), Counter(), self.beside.copy()
        for booking in self._bookings():
            name = booking.removeprefix("undo ")
            matter, step = name.rpartition("=")[0], 1 if name == booking else -1
            if step > 0 and matters[matter] and not (matter in repeatable and standing[name]):
                allowed[name] -= 1
                assert allowed[name] >= 0, f"The receiver saw {matter} twice, and nobody approved {name} for that."
            standing[name] += step
            matters[matter] += step
            assert standing[name] >= 0, f"{name} was undone twice."
        return +standing

    def _judge(self):
        standing = self._standing()
        for booking in standing:
            assert int(booking.rpartition("=")[2]) < programs.NEEDS_APPROVAL or booking in self.approved, booking
        sent = Counter(map(booking_of, Effect.objects.filter(undoes=None, status__in=["done", "pending"])))
        assert sent == standing, f"The ledger has {sent}, the receiver {standing}."
        stuck = [f"{wait.reason}: {wait.detail}" for wait in Wait.objects.filter(closed_at=None)]
        assert not Run.objects.filter(ended_at=None).exists(), f"It is stuck: {stuck}"
        last = Run.objects.get(id=self._roots()[-1].id)
        if not {"undo and fork"} & set(self.told):
            assert last.status == "succeeded", last.detail
            result, model = blobs.readable(last.result), programs.Model(self.seed)
            assert {line[5:] for line in result if line.startswith("paid ")} <= set(standing), result
            if self.is_predictable and not self.has_deployed:
                assert result == model.result(self.program, "A") and set(standing) == model.paid, (result, standing)
        if self.seed % 5 == 0:
            assert [problem for run in Run.objects.all() for problem in history.discrepancies(run)] == []


class RacingFamilyLife(FamilyLife, racing.RacingLife):
    """Its cuts lie in tasks that race, time out and cancel each other."""

    is_predictable = False

    def _generate(self):
        return self.program

    def _nodes(self):
        return list(racing.nodes_of(self.block))
