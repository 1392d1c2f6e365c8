"""The object that a framework hands to each tool. Replay runs no tool, so what one changes there is recorded."""

import asyncio
import inspect
from collections.abc import Callable, MutableMapping
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from functools import reduce
from hashlib import sha256
from typing import Any, get_type_hints

from waypost.frameworks.places import refuse
from waypost.runs import codec, context

CHANGES = "waypost_changes"
DEPTH = 4

# The names that lead from the state to a field.
Path = tuple[Any, ...]


class SharedState:
    def __init__(self, state: Any) -> None:
        self._identity = id(state)
        self._state = {"items": state} if isinstance(state, list | set) else state

    @property
    def holds_clients(self) -> bool:
        """Or anything else that is not data, and so may belong to the run's event loop."""
        return _data(self._state) is None

    def turn(self) -> AbstractAsyncContextManager[Any]:
        """Tools that share it take turns, or one's record would hold half of another's changes."""
        if not self._stored():
            return nullcontext()
        locks = context.session().memo.setdefault("turns at shared state", {})
        return locks.setdefault((self._identity, asyncio.get_running_loop()), asyncio.Lock())

    def recording(self, attempt: Callable[[], Any]) -> Any:
        before, result, after = self._stored(), attempt(), self._stored()
        changed = [
            [list(path), codec.load(data), _digest(before.get(path))]
            for path, data in after.items()
            if before.get(path) != data
        ]
        removed = [name for name, *inner in before if not inner and name not in _fields(self._state)]
        return {"result": result, CHANGES: {"set": changed, "removed": removed}} if changed or removed else result

    def restored(self, recorded: Any) -> Any:
        """The tool's result. On the pass that ran the tool, its changes are there already."""
        if not (isinstance(recorded, dict) and recorded.keys() == {"result", CHANGES}):
            return recorded
        stored = self._stored()
        for path, tree, before in recorded[CHANGES]["set"]:
            now = stored.get(tuple(path))
            # An inner object that is not as the tool found it has outlived the pass, and other runs may share it.
            if now != (data := codec.dump(tree)) and (len(path) == 1 or _digest(now) == before):
                self._set(path, data)
        for name in _fields(self._state).keys() & recorded[CHANGES]["removed"]:
            self._state.pop(name) if isinstance(self._state, MutableMapping) else delattr(self._state, name)
        return recorded["result"]

    def _stored(self) -> dict[Path, bytes]:
        """Leaves out clients, connections and the like."""
        found = {name: _data(value) for name, value in _fields(self._state).items()}
        return {(name, *path): data for name, inner in found.items() for path, data in (inner or {}).items()}

    def _set(self, path: list[Any], data: bytes) -> None:
        *outer, name = path
        holder = reduce(lambda one, step: _fields(one).get(step), outer, self._state)
        annotation = Any
        with suppress(NameError, TypeError):
            annotation = get_type_hints(type(holder)).get(name, Any)
        old, new = _fields(holder).get(name), codec.decode_loosely(data, annotation)
        if codec.encode(new) != data or (not _fields(holder) and outer):
            refuse(f"A tool changed {path[0]} of its context to a value that cannot be restored. Annotate that field")
        # In place where it can be, since the agent's code may hold the field's value by another name.
        if isinstance(old, list | dict | set) and type(old) is type(new):
            old.clear()
            old.extend(new) if isinstance(old, list) else old.update(new)
        elif isinstance(holder, MutableMapping):
            holder[name] = new
        else:
            object.__setattr__(holder, name, new)


def _fields(value: Any) -> dict[Any, Any]:
    if isinstance(value, MutableMapping):
        return dict(value)
    slots = (name for name, _ in inspect.getmembers_static(type(value), inspect.ismemberdescriptor))
    own = {name: getattr(value, name) for name in slots if not name.startswith("__") and hasattr(value, name)}
    return own | dict(getattr(value, "__dict__", {}))


def _data(value: Any, depth: int = DEPTH) -> dict[Path, bytes] | None:
    """The value, or each field of an object that holds nothing but data."""
    with suppress(codec.Unstorable):
        return {(): codec.encode(value)}
    found: dict[Path, bytes] = {}
    for name, part in _fields(value).items() if depth and not callable(value) else ():
        if (inner := _data(part, depth - 1)) is None:
            return None
        found |= {(name, *path): data for path, data in inner.items()}
    return found or None


def _digest(data: bytes | None) -> str:
    return sha256(data or b"").hexdigest()[:16]
