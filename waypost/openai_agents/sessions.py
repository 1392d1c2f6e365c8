"""A session's history as steps. Otherwise replay would read its own turns back, and add them again."""

from typing import Any

from waypost.frameworks.places import as_step
from waypost.runs import context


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

    async def get_items(self, limit: int | None = None) -> list[Any]:
        items = await self._history()
        return items[0 if limit is None else max(0, len(items) - limit) :]

    async def add_items(self, items: list[Any]) -> None:
        async def add() -> None:
            # A worker may have died between the write and its record.
            if await self._session.get_items(len(items)) != items:
                await self._session.add_items(items)

        if items:
            history = await self._history()
            await self._write("session.add_items", add)
            history += items

    async def pop_item(self) -> Any:
        async def pop() -> None:
            if await self._session.get_items(1) == history[-1:]:
                await self._session.pop_item()

        if not (history := await self._history()):
            return None
        await self._write("session.pop_item", pop)
        return history.pop()

    async def clear_session(self) -> None:
        await self._write("session.clear", self._session.clear_session)
        self._items = []

    async def _history(self) -> list[Any]:
        if self._items is None:
            self._items = await as_step("session.get_items", self._session.get_items, read_only=True)
        return self._items

    async def _write(self, name: str, write: Any) -> None:
        if not context.session().run.observe:
            await as_step(name, write, read_only=False)
