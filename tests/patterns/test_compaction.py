import pytest

from tests.support.model_server import Answer, Failure
from waypost import agent, tool
from waypost.patterns import tool_loop

TURNS = 5
OVERFLOW = Failure(400, "prompt is too long", "invalid_request_error", "context_length_exceeded")


class Worker:
    """A model whose turns have one, two or three calls, and which is told once that its context is too long."""

    def __init__(self, overflow_at=None, summary="So far, so good."):
        self.turn, self.overflow_at, self.summary, self.summaries = 0, overflow_at, summary, 0

    def __call__(self, request):
        if not request.tools:
            self.summaries += 1
            return self.summary
        if self.turn == self.overflow_at:
            self.overflow_at = None
            return OVERFLOW
        self.turn += 1
        asked = [("ship", {"parcel": f"P{self.turn}.{place}"}) for place in range(1 + self.turn % 3)]
        return "Shipped." if self.turn > TURNS else Answer(calls=asked, thinking="Next.")


def shipping(shipped, **options):
    @tool
    def ship(parcel: str) -> str:
        shipped.append(parcel)
        return f"label for {parcel} " + "x" * 900

    @agent
    def work():
        return tool_loop("Ship the parcels.", [ship], constraints=["Never by air."], **options)

    return work


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
@pytest.mark.parametrize("forced_by", ["window", "overflow"])
@pytest.mark.slow
def test_compaction_at_any_position_leaves_a_sound_history_that_lists_every_action(sandbox, model, provider, forced_by):
    """The server refuses a call without its result, and a result without its call."""
    model.add_model(provider=provider)
    for position in range(1, TURNS + (forced_by == "overflow")):
        shipped = []
        model.respond = Worker(overflow_at=position if forced_by == "overflow" else None)
        run = sandbox.run(shipping(shipped, window=position if forced_by == "window" else 20))

        assert run.result == "Shipped." and model.respond.summaries >= 1
        assert len(shipped) == len(set(shipped)) == 11
        last = model.requests[-1]
        assert all(f"label for {parcel}" in last.text for parcel in shipped)
        assert all(part in last.text for part in ("Never by air.", "Ship the parcels.", "So far, so good."))
    assert model.malformed == []


@pytest.mark.slow
def test_a_small_model_gets_a_context_that_fits_it(sandbox, model):
    model.add_model(context_size=3200)
    model.respond = Worker()

    assert sandbox.run(shipping([])).result == "Shipped."
    assert model.respond.summaries >= 1
    assert max(len(request.text) for request in model.requests) < 3200 * 3


@pytest.mark.slow
def test_a_summary_that_frees_nothing_blocks_the_run_until_the_model_is_larger(sandbox, model):
    model.add_model(context_size=3200)
    model.respond = Worker(summary="Words. " * 2000)
    run = sandbox.run(shipping(shipped := []))
    sandbox.advance(3600)
    assert (run.status, run.reason, model.respond.summaries) == ("blocked", "error", 1)
    assert "freed nothing" in run.explanation

    run.resume()
    assert (run.status, model.respond.summaries) == ("blocked", 2)

    model.add_model(context_size=100_000)
    run.resume()
    assert (run.result, len(shipped), model.respond.summaries) == ("Shipped.", 11, 2)


@pytest.mark.parametrize(("turns", "problem"), [(0, "no turns left"), (3, "even one turn is too large")])
def test_a_context_that_cannot_shrink_blocks_the_run(sandbox, model, turns, problem):
    model.script += [Worker()] * turns
    model.respond = lambda request: OVERFLOW

    run = sandbox.run(shipping([]))
    assert run.status == "blocked" and problem in run.explanation
