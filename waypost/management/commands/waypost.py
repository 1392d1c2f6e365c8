from typing import Any

from django.core.management import BaseCommand, CommandError, find_commands, load_command_class

from waypost import management


class Command(BaseCommand):
    help = "Run one of Waypost's commands whose name the project has taken, as in `manage.py waypost worker`."
    hidden = True
    prints_data = False

    def run_from_argv(self, argv: list[str]) -> None:
        if argv[2:] and argv[2] in find_commands(management.__path__[0]):
            load_command_class("waypost", argv[2]).run_from_argv([f"{argv[0]} waypost", *argv[2:]])
        else:
            super().run_from_argv(argv[:2])

    def handle(self, **options: Any) -> None:
        raise CommandError(f"Name one of: {', '.join(sorted(find_commands(management.__path__[0])))}.", returncode=2)
