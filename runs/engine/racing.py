"""`first`: branches of which one must end. The others stay open, and a later turn of the loop takes them up."""

from collections.abc import Callable, Mapping
from typing import Any

from waypost.runs import codec
from waypost.runs.engine import branches, branching, divergence
from waypost.runs.engine.branching import Branch
from waypost.runs.engine.live_step import LiveStep
from waypost.runs.engine.scope import OpenBranches, Scope
from waypost.runs.errors import UsageError


def first(scope: Scope, functions: Mapping[str, Callable[[], Any]]) -> tuple[str, Any]:
    if not functions or not all(isinstance(name, str) and callable(one) for name, one in functions.items()):
        raise UsageError(f"first takes one function or more by name, not {functions!r:.60}.")
    kept = _open_branches(scope)
    step = LiveStep(scope, "first", "first", {"names": list(functions)})
    for name in functions:
        kept.prefixes.setdefault(name, f"{step.key}[{branching.label(name)}]/")
    set_apart(scope, kept)
    # One that this pass has found waiting may be able to go on by now, which takes a new pass.
    if scope.session.journal.woken and not step.finished and kept.entered & {kept.prefixes[name] for name in functions}:
        scope.suspend()
    for name in [step.outcome()] if step.finished else functions:
        # A pass keeps no result that it has handed over, so it enters a branch once.
        if name not in functions or (prefix := kept.prefixes[name]) in kept.entered:
            continue
        kept.entered.add(prefix)
        inner = Scope(scope.session, prefix, scope)
        inner.waits_alone, inner.unvisited = True, divergence.to_visit(scope.session, prefix)
        branches.run(branch := Branch(name, functions[name]), inner)
        scope.session.check()
        if branch.waiting:
            continue
        if not step.finished:
            step.go_live()
            step.finish(codec.encode(name))
            step.conclude()
        kept.entered.remove(kept.prefixes.pop(name))
        kept.ended.append(prefix)
        return name, branching.results([branch], "raise")[0]
    if step.finished and step.outcome() not in functions and not scope.session.divergences:
        raise UsageError(f"{step.key} was recorded with the branch {step.outcome()!r}, which the code no longer gives.")
    scope.suspend()


def set_apart(scope: Scope, kept: OpenBranches) -> None:
    """An action in an open branch is not one that the code has passed over."""
    if prefixes := tuple(kept.prefixes.values()):
        for one in scope.lineage():
            one.unvisited -= {key for key in list(one.unvisited) if key.startswith(prefixes)}


def require_none_begun(scope: Scope, kept: OpenBranches, loop: str) -> None:
    """Nothing would take such a branch up again, so its request could be approved and never carried out."""
    for name, prefix in kept.prefixes.items():
        if any(key.startswith(prefix) for key in list(scope.session.saved)):
            raise UsageError(f"{loop} is done while its branch {name!r} is open. Give that to first until it ends.")


def _open_branches(scope: Scope) -> OpenBranches:
    for one in scope.lineage():
        if one.open_branches:
            return one.open_branches
        if one.waits_alone:
            break
    raise UsageError("first belongs in a turn of a loop, and not inside a branch of another first.")
