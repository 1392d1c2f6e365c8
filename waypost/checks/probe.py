"""The agent that `doctor` submits, to see a worker take work."""

from waypost import agent, step


@step(name="waypost.echo")
def echo(token: str) -> str:
    return token


@agent(name="waypost.probe")
def probe(token: str) -> str:
    return echo(token)
