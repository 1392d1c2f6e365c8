import base64
from datetime import timedelta

import pytest

from waypost import Description, agent, each, tool
from waypost.notify import courier, dispatch
from waypost.notify.models import Channel
from waypost.runs.database import clock

SIGNING_SECRET = "whsec_" + base64.b64encode(b"only for tests, and long enough").decode()


@pytest.fixture(autouse=True)
def console_address(settings):
    settings.WAYPOST_URL = "https://waypost.example.com"


@pytest.fixture
def deliver(sandbox):
    """Lets time pass, then does what the sweeper and its couriers would."""

    def after(seconds=16):
        clock.offset += timedelta(seconds=seconds)
        for channel_id in dispatch.claim_channels():
            courier.serve(channel_id)

    return after


@pytest.fixture
def hook(db, web, monkeypatch):
    monkeypatch.setenv("HOOK_SECRET", SIGNING_SECRET)
    return Channel.objects.create(name="hook", kind="webhook", url=f"{web.url}/in", variable="HOOK_SECRET")


@pytest.fixture
def team(db, mail_server):
    return Channel.objects.create(name="team", addresses="team@example.com")


@pytest.fixture
def paying():
    @tool(approval=True, secret=["iban"], describe=lambda payee, iban: Description(f"Pay {payee} at {iban}"))
    def pay(payee: str, iban: str) -> str:
        return "paid"

    @agent
    def paying(count: int = 1, payee: str = "Example Bolts"):
        return each(range(count), lambda _: pay(payee, "XX00SECRET"))

    return paying


def heard(web):
    return [item for seen in web.seen for item in seen.json["data"]["items"]]
