import pytest
from kombu import Connection

from waypost.runs.state import nudges


@pytest.fixture
def redis(waypost_env):
    from tests.support.sandbox import shared_servers

    return shared_servers().redis


@pytest.mark.parametrize("database", ["0", "3"])
def test_celery_reads_a_nudge_as_its_task(redis, database):
    url = redis.url.removesuffix("0") + database
    nudges.publish(url, "waypost.größe.1")
    with Connection(url) as link:
        message = link.default_channel.basic_get("waypost.größe.1", no_ack=True)
    assert (message.headers["task"], message.decode()) == ("waypost.nudge", [[], {}, {}])


@pytest.mark.parametrize("options", ["", "?socket_timeout=5"])
def test_nudges_never_pile_up(redis, options, monkeypatch):
    monkeypatch.setattr(nudges, "TIMEOUT_SECONDS", 30)
    with redis.client() as client:
        client.lpush("crowded", *["{}"] * (nudges.LONGEST_QUEUE - 1))
        for _ in range(3):
            nudges.publish(redis.url + options, "crowded")
        assert client.llen("crowded") == nudges.LONGEST_QUEUE


def test_a_nudge_gets_through_after_redis_dropped_the_connection(redis):
    nudges.publish(redis.url, "dropped")
    with redis.client() as client:
        assert client.client_kill_filter(_type="normal", skipme=True)
        nudges.publish(redis.url, "dropped")
        assert client.llen("dropped") == 2


def test_a_wrong_password_is_an_error_in_the_words_of_redis(redis):
    with pytest.raises(ConnectionError, match="WRONGPASS"):
        nudges.publish(redis.url.replace("//:", "//:wrong"), "refused")
