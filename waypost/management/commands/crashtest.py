import pkgutil
import signal
import sys
from argparse import ArgumentParser
from collections.abc import Callable
from pathlib import Path
from typing import Any

from waypost.json_input import parse_json
from waypost.management import inputs
from waypost.management.base import WaypostCommand
from waypost.runs import codec, labels
from waypost.runs.control import lookup
from waypost.runs.declarations import registry
from waypost.runs.declarations.definitions import AgentDefinition
from waypost.runs.errors import Refused, describe
from waypost.runs.models import Run
from waypost.runs.state import blobs


class Command(WaypostCommand):
    help = (
        "Kill a worker at every step of an agent, and check that nothing changes. "
        "Its tools are called FOR REAL, many times. Exits 1 on a difference."
    )

    def add_arguments(self, parser: ArgumentParser) -> None:
        inputs.add_input_arguments(parser)
        add = parser.add_argument
        add("--from", dest="past_run", metavar="RUN", help="start from that run's input, tenant and labels")
        add("--reset", metavar="MODULE:FUNCTION", help="puts the outside world back, before each run")
        add("--read", metavar="MODULE:FUNCTION", help="returns the outside world, after each run")
        add("--ignore", action="append", default=[], metavar="FIELD", help="a field's name or path; may be repeated")
        add("--sample", type=int, metavar="N", help="try only this many windows")
        add("--seed", type=int, default=0, metavar="N", help="decides which (default 0)")
        add("--signal", action="append", default=[], metavar="NAME=JSON", help="sent whenever the run waits for it")
        add("--answer", metavar="JSON", help="the answer to every question")
        add("--complete", action="append", default=[], metavar="TOOL=JSON", help="the result of a Pending tool")
        add("--policy", metavar="NAME", help="a budget policy, in place of the agent's own")
        add("--tenant", metavar="NAME", help="whose runs these are")
        add("--label", action="append", default=[], metavar="NAME=VALUE", help="may be repeated")
        add("--timeout", type=float, default=600, metavar="SECONDS", help="for each run (default 600)")
        add("--save", metavar="FILE", help="keep what the run with no fault did, if the test passes")
        add("--against", metavar="FILE", help="compare that run with one that an earlier release saved")
        add("--yes", action="store_true", help="do not ask before calling the tools")

    def handle(self, **options: Any) -> None:
        from waypost.testing.crash.responder import NO_ANSWER, Script
        from waypost.testing.crash.session import FOR_REAL, CrashTest

        registry.load()
        agent = registry.agent(options["agent"])
        past = lookup.run(options["past_run"]) if options["past_run"] else None
        answer = NO_ANSWER if options["answer"] is None else parse_json(options["answer"], "--answer")
        arguments, files = inputs.read_input(
            agent, options["pairs"], options["input"], _input_of(past, agent) if past else {}
        )
        test = CrashTest(
            agent=agent,
            arguments=arguments,
            files=files,
            policy=options["policy"],
            tenant=options["tenant"] or (past.tenant if past else ""),
            labels=(past.labels if past else {}) | labels.parsed(options["label"]),
            reset=_hook("--reset", options["reset"]),
            read=_hook("--read", options["read"]),
            ignore=options["ignore"],
            sample=options["sample"],
            seed=options["seed"],
            script=Script(_by_name("--signal", options["signal"]), answer, _by_name("--complete", options["complete"])),
            seconds=options["timeout"],
            save=options["save"] and Path(options["save"]).expanduser(),
            against=options["against"] and Path(options["against"]).expanduser(),
            say=self.note,
        )
        self.note(FOR_REAL.format(agent=agent.name))
        if not options["yes"] and options["input"] != "-" and sys.stdin.isatty() and sys.stderr.isatty():
            self.stderr.write("Go on? [y/N] ", style_func=str, ending="")
            self.stderr.flush()
            if sys.stdin.readline().strip().lower() not in ("y", "yes"):
                raise Refused("Nothing was run.")
        if self.is_from_shell:
            signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # So that the scratch database is dropped.
        report = test.run()
        self.emit(report.as_json(), report.lines)
        if not report.ok:
            sys.exit(1)


def _input_of(run: Run, agent: AgentDefinition) -> dict[str, Any]:
    if run.agent != agent.name:
        raise Refused(f"Run {run.id} is a run of {run.agent}, not of {agent.name}.")
    stored = blobs.unpack(run.input)
    try:
        return agent.parameters.restore(stored)
    except codec.Mismatch:
        return codec.decode_loosely(stored)  # The pairs may put it right.


def _hook(flag: str, name: str | None) -> Callable[..., Any] | None:
    if name is None:
        return None
    try:
        found = pkgutil.resolve_name(name)
    except Exception as error:
        raise Refused(f"{flag} {name} cannot be loaded ({describe(error)}). Name it as MODULE:FUNCTION.") from None
    if not callable(found):
        raise Refused(f"{flag} {name} is not a function. Name it as MODULE:FUNCTION.")
    return found


def _by_name(flag: str, pairs: list[str]) -> dict[str, Any]:
    split = [pair.partition("=") for pair in pairs]
    return {name: parse_json(text, f"{flag} {name}") if equals else None for name, equals, text in split}
