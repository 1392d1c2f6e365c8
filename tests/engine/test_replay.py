from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal

from waypost import agent, now, sleep, step


@dataclass
class Invoice:
    number: str
    amount: Decimal


def test_a_finished_step_never_runs_again_and_comes_back_as_itself(sandbox):
    calls, seen = [], []

    @step
    def extract(number: str) -> Invoice:
        calls.append(number)
        return Invoice(number, Decimal("10.50"))

    @agent
    def work() -> Invoice:
        seen.append((extract("a"), now()))
        sleep(timedelta(days=2))
        return extract("b")

    run = sandbox.run(work)
    assert (run.status, run.reason) == ("waiting", "timer")
    sandbox.advance(timedelta(days=1))
    assert run.status == "waiting"
    sandbox.advance(timedelta(days=1))

    assert run.result == Invoice("b", Decimal("10.50"))
    assert calls == ["a", "b"]
    assert len(seen) == 2 and seen[0] == seen[1]
