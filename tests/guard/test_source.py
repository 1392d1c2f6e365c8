import random
import time as clock
from datetime import datetime
from uuid import uuid4

import pytest
from django.core.management import call_command
from django.utils import timezone

import waypost
from waypost import agent, step, unchecked
from waypost.runs.declarations.definitions import definition_of
from waypost.runs.guard.source import unrecorded


def reference():
    return uuid4().hex


@step
def drawn():
    return random.random()


def test_the_clock_and_chance_are_named_in_an_agents_own_code_and_nowhere_else():
    @agent
    def forgetful():
        @step
        def inner():
            return datetime.now()

        with unchecked():
            clock.monotonic()
        waypost.now(), drawn(), inner(), random.Random(7), datetime(2020, 1, 1)
        return datetime.now(), timezone.now(), random.choice("ab"), clock.time(), reference()

    found = unrecorded(definition_of(forgetful))
    names = ["datetime.datetime.now", "django.utils.timezone.now", "random.choice", "time.time", "uuid.uuid4"]
    assert [line.split(": ")[1].partition("(")[0] for line in found] == names
    assert found[-1].startswith(f"{__file__}, line {reference.__code__.co_firstlineno + 1}:")


def test_the_sandbox_fails_a_run_whose_replay_gives_another_result(sandbox):
    @agent
    def forgetful():
        return reference()

    with pytest.raises(AssertionError, match=r"does not do the same on replay: result.*uuid4"):
        sandbox.run(forgetful)


def test_check_names_such_a_line_and_other_commands_stay_quiet(db, capsys):
    @agent
    def careless():
        return reference()

    call_command("runs", skip_checks=False)
    assert "W102" not in capsys.readouterr().err
    call_command("check")
    assert f"(waypost.W102) {__file__}, line {reference.__code__.co_firstlineno + 1}" in capsys.readouterr().err
