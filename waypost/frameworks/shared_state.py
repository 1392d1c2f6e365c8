"""The object that a framework hands to each tool. Replay runs no tool, so what one changes there is recorded."""

import asyncio
from collections.abc import Callable, MutableMapping
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from typing import Any, get_type_hints

from waypost.frameworks.places import refuse
from waypost.runs import codec, context

CHANGES = "waypost_changes"


class SharedState:
    def __init__(self, state: Any) -> None:
        self._state = state
        self._fields = state if isinstance(state, MutableMapping) else getattr(state, "__dict__", {})

    def turn(self) -> AbstractAsyncContextManager[Any]:
        """Tools that share it take turns, or one's record would hold half of another's changes."""
        if not self._stored():
            return nullcontext()
        locks = context.session().memo.setdefault("turns at shared state", {})
        return locks.setdefault((id(self._state), asyncio.get_running_loop()), asyncio.Lock())

    def recording(self, attempt: Callable[[], Any]) -> Any:
        before, result, after = self._stored(), attempt(), self._stored()
        changed = [[name, codec.load(data)] for name, data in after.items() if before.get(name) != data]
        removed = [name for name in before if name not in self._fields]
        return {"result": result, CHANGES: {"set": changed, "removed": removed}} if changed or removed else result

    def restored(self, recorded: Any) -> Any:
        """The tool's result. On the pass that ran the tool, its changes are there already."""
        if not (isinstance(recorded, dict) and recorded.keys() == {"result", CHANGES}):
            return recorded
        stored = self._stored()
        for name, tree in recorded[CHANGES]["set"]:
            if stored.get(name) != (data := codec.dump(tree)):
                self._set(name, data)
        for name in recorded[CHANGES]["removed"]:
            self._fields.pop(name, None)
        return recorded["result"]

    def _stored(self) -> dict[Any, bytes]:
        """Leaves out clients, connections and the like."""
        stored = {}
        for name, value in list(self._fields.items()):
            with suppress(codec.Unstorable):
                stored[name] = codec.encode(value)
        return stored

    def _set(self, name: Any, data: bytes) -> None:
        annotation = Any
        with suppress(NameError, TypeError):
            annotation = get_type_hints(type(self._state)).get(name, Any)
        old, new = self._fields.get(name), codec.decode_loosely(data, annotation)
        if codec.encode(new) != data:
            refuse(f"A tool changed {name} of its context to a value that cannot be restored. Annotate that field")
        # In place where it can be, since the agent's code may hold the field's value by another name.
        if isinstance(old, list | dict | set) and type(old) is type(new):
            old.clear()
            old.extend(new) if isinstance(old, list) else old.update(new)
        else:
            self._fields[name] = new
