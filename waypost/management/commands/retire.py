from argparse import ArgumentParser
from typing import Any

from waypost.management.base import WaypostCommand, add_operator_arguments, operator_name
from waypost.runs.declarations import registry
from waypost.tools.effects import renaming


class Command(WaypostCommand):
    help = "Say what has become of a tool that holds once= identities and is gone from the code."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("tool", metavar="TOOL", help="the name that it had")
        parser.add_argument("--renamed-to", metavar="NEW", help="the tool that takes over its identities")
        add_operator_arguments(parser)

    def handle(self, *, tool: str, renamed_to: str | None, user: str | None, reason: str, **options: Any) -> None:
        registry.load()
        held = renaming.retire(tool, renamed_to or "", actor=operator_name(user), note=reason)
        fate = f"now count for {renamed_to}" if renamed_to else "count for no other tool"
        self.emit(
            {"tool": tool, "renamed_to": renamed_to, "identities": held},
            lambda: [f"The identities of {tool} ({held:,}) {fate}."],
        )
