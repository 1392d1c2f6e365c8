"""What ships with Waypost keeps no ordinary name from a user."""

from importlib import import_module

from waypost.runs.declarations import registry


def test_the_steps_and_tools_that_load_unasked_have_a_prefix():
    unasked = ("waypost.checks", "waypost.examples.reconcile", "waypost.examples.showcase", "waypost.patterns")
    for module in unasked:
        import_module(module)
    everything = [one for kind in ("step", "source", "tool") for one in registry.everything(kind)]
    plain = [one.name for one in everything if one.origin.startswith(unasked) and "." not in one.name]
    assert plain == ["memory_recall", "memory_forget", "memory_remember"]


def test_the_example_loads_only_while_no_agents_are_named(installation):
    def loads(modules):
        return "reconcile" in installation.run("agents", WAYPOST_AGENTS=modules).stdout

    assert [loads(modules) for modules in ("", "json", "json,waypost.examples.reconcile")] == [True, False, True]
