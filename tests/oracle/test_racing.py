"""WAYPOST_TEST_PROGRAMS=FIRST:END runs other seeds than the first 60. Threads race, so a seed's run may vary."""

import os

import pytest

from tests.oracle.family import RacingFamilyLife
from tests.oracle.racing import RacingLife, ShiftedLife
from waypost.runs.engine.coroutines.calls import Call

FIRST, END = map(int, os.environ.get("WAYPOST_TEST_PROGRAMS", "0:60").split(":"))
BATCH = 30


@pytest.mark.slow
@pytest.mark.parametrize("first", range(FIRST, END, BATCH))
def test_every_async_program_is_right(faults_in, first):
    found = list(faults_in(range(first, min(first + BATCH, END)), RacingLife))
    assert not found, "\n\n".join(found)


@pytest.mark.slow
@pytest.mark.parametrize("first", range(FIRST, END, BATCH))
def test_no_family_of_async_forks_acts_twice_unless_a_person_approved_that(faults_in, first):
    found = list(faults_in(range(first, min(first + BATCH, END), 6), RacingFamilyLife))
    assert not found, "\n\n".join(found)


@pytest.mark.slow
@pytest.mark.parametrize("first", range(FIRST, END, BATCH))
def test_no_write_is_repeated_when_a_deploy_renumbers_tasks(faults_in, first):
    found = list(faults_in(range(first, min(first + BATCH, END), 2), ShiftedLife))
    assert not found, "\n\n".join(found)


@pytest.mark.slow
def test_a_step_that_writes_again_with_accepted_arguments_has_those_in_the_ledger(faults_in):
    assert list(faults_in([136], RacingFamilyLife)) == []


@pytest.mark.slow
@pytest.mark.exhaustive
def test_it_catches_a_replay_that_ignores_the_order_of_commits(faults_in, monkeypatch):
    monkeypatch.setattr(Call, "place", lambda call, position: None)
    assert next(faults_in(range(500), RacingLife))
