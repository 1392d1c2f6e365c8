"""What agents remember between runs."""

from django import forms
from django.contrib import admin
from django.db import models

from waypost.console.admin.audited import Audited
from waypost.console.tags import ago
from waypost.notes.models import Note
from waypost.runs import codec
from waypost.runs.text import shortened


class NoteAdmin(Audited):
    purpose = "What agents remember between runs. A wrong note misleads every later run, so it can be put right."
    reach = "A run in flight sees a change when it next reads its notes. What it has already read stays recorded."

    can_add = False
    ordering = ("-written_at",)
    list_display = ("key", "excerpt", "tenant", "kept_for", "written")
    list_select_related = ("user",)
    search_fields = ("key", "text", "agent", "tenant")
    fieldsets = ((None, {"fields": ("text",)}),)
    formfield_overrides = {models.TextField: {"widget": forms.Textarea}}

    @admin.display(description="Text")
    def excerpt(self, note: Note) -> str:
        return shortened(note.text, 140)

    def kept_for(self, note: Note) -> str:
        return f"Run {str(note.run_id)[:8]}" if note.run_id else f"Agent {note.agent}" if note.agent else str(note.user)

    def written(self, note: Note) -> str:
        return ago(note.written_at)

    def snapshot(self, row: Note) -> dict[str, str]:
        """Not the text itself: a note may be deleted for what it says, and the audit trail cannot forget."""
        return {"text": f"{len(row.text):,} characters, hash {codec.fingerprint(row.text)[2:10]}"}
