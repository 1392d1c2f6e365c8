"""Finds the clock, randomness and ids in an agent's own source, where replay would see other values."""

import ast
import inspect
import re
import textwrap
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

from waypost.runs import blame
from waypost.runs.declarations.definitions import AgentDefinition, StepDefinition, definition_of

CLOCK = re.compile(
    r"time\.(time|monotonic|perf_counter)(_ns)?|datetime\.(datetime\.(now|utcnow|today)|date\.today)"
    r"|django\.utils\.timezone\.(now|localdate)"
)
CHANCE = re.compile(
    r"(numpy\.)?random\.(?!Random$|seed$|default_rng$)\w+|secrets\.(?!compare_digest)\w+|uuid\.uuid[1467]|os\.urandom"
)
RECORDED = ("waypost.step", "waypost.source", "waypost.tool", "waypost.unchecked")


def unrecorded(agent: AgentDefinition) -> list[str]:
    """A sentence for each such line, in the agent and in the plain functions of the user's that it names."""
    seen, todo, found = set[object](), [agent.function], list[str]()
    while todo:
        function = inspect.unwrap(todo.pop())
        if function not in seen and inspect.isfunction(function):
            seen.add(function)
            if blame.is_users(function.__code__.co_filename, agent.function):
                found += _scan(function, todo)
    return list(dict.fromkeys(found))


def _scan(function: Any, todo: list[Callable[..., Any]]) -> Iterator[str]:
    try:
        lines, first = inspect.getsourcelines(function)
        body = ast.parse(textwrap.dedent("".join(lines))).body[0]
        imported = _imported(inspect.getsource(inspect.getmodule(function) or function))
    except (OSError, TypeError, SyntaxError):
        return
    variables = dict(function.__globals__)
    with suppress(ValueError):  # A variable that is not assigned yet.
        variables |= inspect.getclosurevars(function).nonlocals

    def full_name(node: ast.AST) -> str:
        start, dot, rest = ast.unparse(node.func if isinstance(node, ast.Call) else node).partition(".")
        return imported[start] + dot + rest if start in imported else ""

    for node in _own_code(body, lambda node: full_name(node) in RECORDED):
        if isinstance(node, ast.Call) and (CLOCK.fullmatch(name := full_name(node)) or CHANCE.fullmatch(name)):
            yield (
                f"{function.__code__.co_filename}, line {first + node.lineno - 1}: {name}() gives another value on "
                f"replay. {'Use waypost.now()' if CLOCK.fullmatch(name) else 'Call it in a @step'}."
            )
        elif isinstance(node, ast.Name) and inspect.isfunction(named := variables.get(node.id)):
            todo += [] if isinstance(definition_of(named), StepDefinition) else [named]


@lru_cache
def _imported(module_source: str) -> dict[str, str]:
    return dict(_imports(ast.parse(module_source)))


def _imports(module: ast.AST) -> Iterator[tuple[str, str]]:
    for node in ast.walk(module):
        if isinstance(node, ast.Import):
            yield from (
                (one.asname, one.name) if one.asname else (one.name.partition(".")[0],) * 2 for one in node.names
            )
        elif isinstance(node, ast.ImportFrom):
            yield from ((one.asname or one.name, f"{node.module}.{one.name}") for one in node.names)


def _own_code(node: ast.AST, is_exempt: Callable[[ast.AST], bool]) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(node):
        marks = (
            [item.context_expr for item in child.items]
            if isinstance(child, ast.With)
            else getattr(child, "decorator_list", ())
        )
        if not any(map(is_exempt, marks)):
            yield child
            yield from _own_code(child, is_exempt)
