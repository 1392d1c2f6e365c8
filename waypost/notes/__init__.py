"""The store behind an agent's memory. Importable before Django is set up."""

from typing import Any

from waypost.runs import context
from waypost.runs.awaiting import off_loop
from waypost.runs.errors import DoNotRetry, Refused, UsageError
from waypost.runs.text import clean, require_label

NOTE_CHARACTERS = 2000
NOTES_PER_OWNER = 1000


class Notes:
    """The current run's notes in one scope. They are outside data: read them in a step, and change them in a tool."""

    def __init__(self, scope: str) -> None:
        place = context.place()
        if not isinstance(place, context.InCall) or place.session is None:
            raise UsageError("Notes belong inside a step or tool of a run, so that replay sees the same ones.")
        agent, run = place.session.agent, place.session.run
        if scope not in agent.memory:
            declared = ", ".join(agent.memory) or "none"
            raise DoNotRetry(f"Agent {agent.name} does not declare the memory {scope!r:.60}. It declares: {declared}.")
        self._may_write, self._tenant = place.may_write, run.tenant
        owners = {
            "run": {"run_id": run.known_id},
            "agent": {"agent": run.agent},
            "submitter": {"user_id": run.submitted_by_id},
        }
        self._owner: dict[str, Any] = {"run_id": None, "agent": "", "user_id": None} | owners[scope]

    @off_loop
    def read(self, limit: int | None = None) -> dict[str, str]:
        """The notes by key, the latest written first."""
        return dict(self._rows().order_by("-written_at", "-id").values_list("key", "text")[:limit])

    @off_loop
    def write(self, key: str, text: str) -> None:
        """Adds a note, or replaces the one with that key."""
        from waypost.runs.database import clock

        self._require_tool()
        if not any(self._owner.values()):
            raise DoNotRetry("This run has no submitter to keep a note for.")
        try:
            require_label(key, "A note's key")
        except Refused as error:
            raise DoNotRetry(str(error)) from None
        if len(text) > NOTE_CHARACTERS:
            raise DoNotRetry(f"A note may have {NOTE_CHARACTERS:,} characters, and this one has {len(text):,}.")
        if self._rows().exclude(key=key).count() >= NOTES_PER_OWNER:
            raise DoNotRetry(f"This memory is full, at {NOTES_PER_OWNER:,} notes. Delete one first.")
        written = {"text": clean(text), "written_at": clock.now()}
        self._rows().update_or_create(**self._owner, tenant=self._tenant, key=key, defaults=written)

    @off_loop
    def delete(self, key: str) -> bool:
        """Returns whether there was such a note."""
        self._require_tool()
        return bool(self._rows().filter(key=clean(key)).delete()[0])

    def _rows(self) -> Any:
        from waypost.notes.models import Note

        return Note.objects.filter(**self._owner, tenant=self._tenant)

    def _require_tool(self) -> None:
        if not self._may_write:
            raise UsageError("Notes can only be changed inside a tool that is not read_only.")
