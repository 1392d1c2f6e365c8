from argparse import ArgumentParser
from typing import Any

from waypost import reports
from waypost.json_input import parse_json
from waypost.management.base import WaypostCommand, add_operator_arguments, operator_name
from waypost.runs.declarations import registry
from waypost.tools.effects import resolving


class Command(WaypostCommand):
    help = "Say whether an effect with an unknown outcome happened, or give a pending one its answer."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("effect", metavar="EFFECT", help="its id, as `show` gives it")
        verdict = parser.add_mutually_exclusive_group(required=True)
        verdict.add_argument("--happened", metavar="JSON", help="it did, and this is the tool's result")
        verdict.add_argument("--did-not-happen", action="store_true", help="it did not, so it may be sent again")
        add_operator_arguments(parser)

    def handle(self, **options: Any) -> None:
        effect, attempt = resolving.find(options["effect"])
        credit = {"actor": operator_name(options["user"]), "note": options["reason"]}
        if options["did_not_happen"]:
            effect = resolving.did_not_happen(effect, attempt, **credit)
            line = f"Effect {effect.handle} did not happen. Its run may send it again."
        else:
            # With the tool's code at hand, the result is checked now and not when the run wakes.
            registry.load_if_possible()
            result = parse_json(options["happened"], "--happened", keep_zeros=True)
            effect = resolving.happened(effect, result, **credit)
            line = f"Effect {effect.handle} happened. Its run goes on with that result."
        self.emit(reports.effect_report(effect), lambda: [line])
