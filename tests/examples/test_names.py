"""What ships with Waypost keeps no ordinary name from a user."""

from importlib import import_module

import pytest

import waypost
from waypost.examples import demo
from waypost.examples.reconcile import reconcile
from waypost.patterns import remember
from waypost.patterns.memory import forget
from waypost.runs.declarations import registry
from waypost.runs.declarations.definitions import definition_of
from waypost.runs.errors import Refused


def mine():
    return "mine"


@pytest.fixture(autouse=True)
def registry_of_its_own(monkeypatch):
    import_module("waypost.examples.showcase")
    monkeypatch.setattr(registry, "_definitions", {key: dict(one) for key, one in registry._definitions.items()})
    for function in (reconcile, remember, forget):
        monkeypatch.setattr(definition_of(function), "displaced_by", "")


def test_the_steps_and_tools_that_load_unasked_have_a_prefix():
    unasked = ("waypost.checks", "waypost.examples.reconcile", "waypost.examples.showcase", "waypost.patterns")
    everything = [one for kind in ("step", "source", "tool") for one in registry.everything(kind)]
    plain = [one.name for one in everything if one.origin.startswith(unasked) and "." not in one.name]
    assert plain == ["memory_recall", "memory_forget", "memory_remember"]


@pytest.mark.parametrize("version", [1, 2])
def test_a_users_agent_takes_the_place_of_the_example(sandbox, tmp_path, version):
    waypost.agent(name="reconcile", version=version)(mine)
    assert sandbox.run("reconcile").result == "mine"
    assert [one.version for one in registry.agents() if one.name == "reconcile"] == [version]
    with pytest.raises(Refused, match="has taken its name"):
        demo.seed(tmp_path)


def test_a_users_tool_keeps_its_name_whichever_is_loaded_first(sandbox):
    del registry._definitions["tool", "memory_forget"]
    own = [waypost.tool(name=name, read_only=True)(mine) for name in ("memory_remember", "memory_forget")]
    registry.register(definition_of(forget))

    @waypost.agent(memory=["run"])
    def namesakes(both: bool) -> list[str]:
        if both:
            forget("run", "colour")
        return [call() for call in own]

    assert sandbox.run(namesakes, {"both": False}).result == ["mine", "mine"]
    assert "has taken its name" in sandbox.run(namesakes, {"both": True}).explanation
