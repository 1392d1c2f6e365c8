"""One attempt of a tool that makes several requests, from its own thread or from others."""

import asyncio
from datetime import timedelta
from decimal import Decimal

from waypost import agent, tool
from waypost.connectors import Http, HttpRefused
from waypost.runs.models import Charge


def test_a_write_after_a_caught_refusal_has_its_own_key(sandbox, web):
    api = Http(web.url)

    @tool(idempotent_for=timedelta(days=1))
    def pay() -> int:
        try:
            return api.post("charges", json={"card": "first"}).status
        except HttpRefused:
            return api.post("charges", json={"card": "second"}).status

    @agent
    def work():
        return pay()

    web.script += [402, 201]
    sandbox.run(work)
    first, second = (seen.headers["Idempotency-Key"] for seen in web.seen)
    assert second == f"{first}-2"


def two_writes(api, **options):
    @tool(**options)
    def pay() -> None:
        async def both():
            await asyncio.to_thread(api.post, "payments", json={"to": "alice"})
            await asyncio.to_thread(api.post, "payments", json={"to": "bob"})

        asyncio.run(both())

    @agent
    def work():
        return pay()

    return work


def test_writes_through_to_thread_have_their_own_keys(sandbox, web):
    sandbox.run(two_writes(Http(web.url), idempotent_for=timedelta(days=1)))
    assert len({seen.headers["Idempotency-Key"] for seen in web.seen}) == 2


def test_a_write_through_to_thread_is_not_repeated_when_the_next_is_throttled(sandbox, web):
    web.script += [201, 429]
    sandbox.run(two_writes(Http(web.url)))
    sandbox.advance(60)
    assert [seen.json["to"] for seen in web.seen].count("alice") == 1


def test_a_paid_read_that_times_out_stays_charged(sandbox, web):
    api = Http(web.url, timeout=3)

    @tool(read_only=True, cost="2")
    def check() -> int:
        return api.get("addresses").status

    @agent
    def work():
        return check()

    web.script += ["hang", "hang"]
    sandbox.run(work)
    sandbox.advance(60)
    assert len(web.seen) == 3
    assert [one.cost for one in Charge.objects.order_by("at")] == [Decimal(2)] * 3
