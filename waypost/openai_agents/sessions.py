"""A session's history as steps. Otherwise replay would read its own turns back, and add them again."""

import inspect
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

from agents import SessionABC
from wrapt import register_post_import_hook, wrap_function_wrapper

from waypost.frameworks.places import as_step
from waypost.runs import context

METHODS = ("get_items", "add_items", "pop_item", "clear_session")
# The guard does not see all the drivers through which the SDK's own sessions write.
MODULES = (
    "agents.memory.sqlite_session",
    "agents.extensions.memory.encrypt_session",
    *(
        f"agents.extensions.memory.{kind}_session"
        for kind in ("advanced_sqlite", "async_sqlite", "dapr", "mongodb", "redis", "sqlalchemy")
    ),
)


class RecordedSession:
    """It reads the history once and then keeps it, since a session that is only in memory is empty on replay."""

    def __init__(self, session: Any) -> None:
        self.session_id, self.session_settings = session.session_id, getattr(session, "session_settings", None)
        self._session = session
        self._items: list[Any] | None = None

    @classmethod
    def of(cls, session: Any) -> "RecordedSession":
        known = context.session().memo.setdefault("sessions of the OpenAI Agents SDK", {})
        return session if isinstance(session, cls) else known.setdefault(id(session), cls(session))

    async def get_items(self, limit: int | None = None, *, wrapper: Any = None) -> list[Any]:
        items = await self._history(wrapper)
        return items[0 if limit is None else max(0, len(items) - limit) :]

    async def add_items(self, items: list[Any], *, wrapper: Any = None) -> None:
        async def add() -> None:
            # A worker may have died between the write and its record.
            found = await self._own("get_items", wrapper)()
            if found == history or found[-len(items) :] != items:
                await self._own("add_items", wrapper)(items)

        if items:
            history = await self._history(wrapper)
            await self._write("session.add_items", add)
            history += items

    async def pop_item(self, *, wrapper: Any = None) -> Any:
        async def pop() -> None:
            if await self._own("get_items", wrapper)(len(last := history[-2:])) == last:
                await self._own("pop_item", wrapper)()

        if not (history := await self._history(wrapper)):
            return None
        await self._write("session.pop_item", pop)
        return history.pop()

    async def clear_session(self, *, wrapper: Any = None) -> None:
        await self._write("session.clear", self._own("clear_session", wrapper))
        self._items = []

    def _own(self, name: str, wrapper: Any) -> Any:
        """A session may choose its store by the run's context."""
        method = getattr(self._session, name)
        return partial(method, wrapper=wrapper) if "wrapper" in inspect.signature(method).parameters else method

    async def _history(self, wrapper: Any) -> list[Any]:
        if self._items is None:
            self._items = await as_step("session.get_items", self._own("get_items", wrapper), read_only=True)
        return self._items

    async def _write(self, name: str, write: Any) -> None:
        if not context.session().run.observe:
            await as_step(name, write, read_only=False)


def _record_direct_calls(module: ModuleType) -> None:
    """For the agent's own `await session.pop_item()`, which replay would repeat."""
    for _, kind in inspect.getmembers(module, inspect.isclass):
        if issubclass(kind, SessionABC) and kind.__module__ == module.__name__:
            for name in vars(kind).keys() & METHODS:
                wrap_function_wrapper(kind, name, _recorded)


def _recorded(wrapped: Callable[..., Any], session: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    method = getattr(RecordedSession.of(session), wrapped.__name__) if context.own_scope() else wrapped
    return method(*args, **kwargs)


for _module in MODULES:
    register_post_import_hook(_record_direct_calls, _module)
