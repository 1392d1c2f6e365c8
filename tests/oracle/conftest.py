from datetime import timedelta

import pytest
from django.db import transaction

from tests.oracle.life import Life
from tests.support.in_process import make_user
from waypost.runs.database import clock, sql


@pytest.fixture
def faults_in(sandbox, receiver):
    # Rows that earlier tests rolled back would slow every query.
    sql.rows("SET CONSTRAINTS ALL IMMEDIATE; TRUNCATE waypost_run CASCADE; SET CONSTRAINTS ALL DEFERRED")
    reviewer = make_user("reviewer", "reviewer")

    def faults_in(seeds, kind=Life):
        for seed in seeds:
            life, clock.offset = kind(seed, receiver, reviewer), timedelta(0)
            with transaction.atomic():
                try:
                    life.live()
                except Exception as error:
                    yield f"{error!r} in {life}"
                transaction.set_rollback(True)

    return faults_in
