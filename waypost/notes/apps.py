from django.apps import AppConfig


class NotesConfig(AppConfig):
    name = "waypost.notes"
    verbose_name = "Memory"
