"""WAYPOST_TEST_PROGRAMS=FIRST:END runs other seeds than the first 60. Threads race, so a seed's run may vary."""

import os
from datetime import timedelta

import pytest
from django.db import transaction

from tests.oracle.family import RacingFamilyLife
from tests.oracle.racing import RacingLife
from tests.support.in_process import make_user
from waypost.runs.database import clock
from waypost.runs.engine.coroutines.calls import Call

FIRST, END = map(int, os.environ.get("WAYPOST_TEST_PROGRAMS", "0:60").split(":"))
BATCH = 30


@pytest.fixture
def faults_in(sandbox, receiver):
    reviewer = make_user("reviewer", "reviewer")

    def faults_in(seeds, kind=RacingLife):
        for seed in seeds:
            life, clock.offset = kind(seed, receiver, reviewer), timedelta(0)
            with transaction.atomic():
                try:
                    life.live()
                except Exception as error:
                    yield f"{error!r} in {life}"
                transaction.set_rollback(True)

    return faults_in


@pytest.mark.slow
@pytest.mark.parametrize("first", range(FIRST, END, BATCH))
def test_every_async_program_is_right(faults_in, first):
    found = list(faults_in(range(first, min(first + BATCH, END))))
    assert not found, "\n\n".join(found)


@pytest.mark.slow
@pytest.mark.parametrize("first", range(FIRST, END, BATCH))
def test_no_family_of_async_forks_acts_twice_unless_a_person_approved_that(faults_in, first):
    found = list(faults_in(range(first, min(first + BATCH, END), 6), RacingFamilyLife))
    assert not found, "\n\n".join(found)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_it_catches_a_replay_that_ignores_the_order_of_commits(faults_in, monkeypatch):
    monkeypatch.setattr(Call, "place", lambda call, position: None)
    assert next(faults_in(range(500)))
