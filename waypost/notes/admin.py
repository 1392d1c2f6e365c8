from django.contrib import admin
from django.http import HttpRequest

from waypost.notes.models import Note


@admin.register(Note)
class NoteAdmin(admin.ModelAdmin):
    """A wrong note misleads every later run, so admins can correct and delete them."""

    list_display = ("key", "text", "agent", "user", "run", "written_at")
    list_filter = ("agent",)
    list_select_related = ("user", "run")
    search_fields = ("key", "text")
    readonly_fields = ("key", "agent", "user", "run", "written_at")
    ordering = ("-written_at",)

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False
