"""Generated programs meet generated faults. WAYPOST_TEST_PROGRAMS=FIRST:END runs other seeds than the first 200."""

import os

import pytest

from tests.oracle.family import FamilyLife
from tests.oracle.life import Life
from tests.oracle.tenants import TenantsLife
from waypost.forks.writes import Writes
from waypost.runs.engine import branching, children, divergence, loops
from waypost.runs.engine.live_step import LiveStep
from waypost.runs.engine.scope import Scope
from waypost.tools.effects import ledger, once, renaming
from waypost.tools.effects.step_writes import StepWrites

FIRST, END = map(int, os.environ.get("WAYPOST_TEST_PROGRAMS", "0:200").split(":"))
BATCH = 50


@pytest.mark.slow
@pytest.mark.parametrize("first", range(FIRST, END, BATCH))
def test_every_program_is_right_or_stopped(faults_in, first):
    found = list(faults_in(range(first, min(first + BATCH, END))))
    assert not found, "\n\n".join(found)


@pytest.mark.slow
@pytest.mark.parametrize("first", range(FIRST, END, BATCH))
def test_no_family_of_forks_acts_twice_unless_a_person_approved_that(faults_in, first):
    found = list(faults_in(range(first, min(first + BATCH, END), 8), FamilyLife))
    assert not found, "\n\n".join(found)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rule", "reverted"),
    [("_unmatched", lambda *_: ()), ("_take", lambda self, call, _: not self._spent.add(call.effect))],
)
@pytest.mark.exhaustive
def test_it_catches_a_fork_that_breaks_a_rule(faults_in, monkeypatch, rule, reverted):
    monkeypatch.setattr(Writes, rule, reverted)
    assert any("nobody approved" in fault for fault in faults_in(range(300), FamilyLife))


def with_bills(receiver, seeds):
    return (seed for seed in seeds if "bill" in Life(seed, receiver, None).kinds)


@pytest.mark.slow
@pytest.mark.parametrize("first", range(FIRST, END, BATCH))
def test_two_tenants_with_the_same_keys_and_identities_share_no_effect(faults_in, receiver, first):
    seeds = list(with_bills(receiver, range(first, min(first + BATCH, END))))
    found = list(faults_in(seeds[::6], TenantsLife))
    assert not found, "\n\n".join(found)


@pytest.mark.exhaustive
def test_it_catches_an_identity_that_tenants_share(faults_in, receiver, monkeypatch):
    def anybodys(action, forms):
        return renaming.holders().filter(once__in=forms).exclude(id=action.key).first()

    monkeypatch.setattr(once, "holder", anybodys)
    monkeypatch.setattr(once, "is_stranger", nothing)
    assert any("share an effect" in fault for fault in faults_in(with_bills(receiver, range(300)), TenantsLife))


def nothing(*_):
    pass


def every_error(branches, errors):
    if errors == "raise" and (raised := [branch.error for branch in branches if branch.error]):
        raise raised[0]
    return [branch.error or branch.result for branch in branches]


@pytest.mark.parametrize(
    ("owner", "fix", "reverted", "needs"),
    [
        (LiveStep, "_require_plain_surroundings", nothing, "transaction"),
        (Scope, "on_write", None, "post"),
        (StepWrites, "on_write", nothing, "in a step"),
        (divergence, "note_passed_over", nothing, "limit"),
        (loops, "digest", lambda *_: b"the same", "outside"),
        (branching, "results", every_error, "typo"),
        (children, "await_unasked", nothing, "forgotten"),
        (ledger, "predecessors", lambda _: [], "hand over"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.exhaustive
def test_it_catches_a_fault_whose_fix_is_taken_out(faults_in, receiver, monkeypatch, owner, fix, reverted, needs):
    seeds = (seed for seed in range(1000) if repr(needs) in str(Life(seed, receiver, None).program))
    with monkeypatch.context() as patch:
        patch.setattr(owner, fix, reverted)
        seed = next(seed for seed in seeds if list(faults_in([seed])))
    assert list(faults_in([seed])) == []
