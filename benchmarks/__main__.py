"""Runs the same workloads on Waypost, DBOS, LangGraph and a bare INSERT. docs/performance.md has the method."""

import argparse
import json
import os
import signal
import sys
import time
from contextlib import ExitStack
from importlib.metadata import PackageNotFoundError, version
from typing import Any

from benchmarks import site, table
from benchmarks.sizes import FULL, TINY, Sizes
from benchmarks.systems import System, milliseconds_each
from benchmarks.workloads import WORKLOADS
from waypost.local import SetupError

PEER_PACKAGES = ("dbos", "langgraph", "langgraph-checkpoint-postgres")
INSTALL_PEERS = ".venv/bin/uv pip install --python .venv/bin/python -c constraints.txt --group peers"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", help=f"of {', '.join(WORKLOADS)} (default: all)")
    parser.add_argument("--json", action="store_true", help="print JSON, with every sample, in place of Markdown")
    parser.add_argument("--no-peers", action="store_true", help="leave out DBOS and LangGraph")
    parser.add_argument("--smoke", action="store_true", help="one tiny round, which shows only that everything runs")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in WORKLOADS]:
        parser.error(f"there is no workload {unknown[0]!r}; there are {', '.join(WORKLOADS)}")
    # So that the servers and workers are stopped on the way out.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    try:
        names = [name for name in WORKLOADS if name in options.names or not options.names]
        report = run(names, _kinds(peers=not options.no_peers), smoke=options.smoke)
    except SetupError as error:
        parser.exit(2, f"{error}\n")
    except KeyboardInterrupt:
        sys.exit(130)
    print(json.dumps(report, indent=2) if options.json else table.markdown(report))


def _kinds(*, peers: bool) -> list[type[System]]:
    from benchmarks.systems.on_floor import Floor
    from benchmarks.systems.on_waypost import Waypost

    if not peers:
        return [Waypost, Floor]
    try:
        for package in PEER_PACKAGES:
            version(package)
    except PackageNotFoundError as error:
        raise SetupError(f"{error.name} is not installed. Pass --no-peers, or run: {INSTALL_PEERS}") from None
    from benchmarks.systems.on_dbos import Dbos, PollingDbos
    from benchmarks.systems.on_langgraph import LangGraph

    return [Waypost, Dbos, PollingDbos, LangGraph, Floor]


def run(names: list[str], kinds: list[type[System]], *, smoke: bool) -> dict[str, Any]:
    sizes = TINY if smoke else FULL
    started, loads = time.monotonic(), [os.getloadavg()[0]]
    samples: table.Samples = {}
    with site.temporary() as here, ExitStack() as stack:
        wanted = {system for name in names for system in WORKLOADS[name].systems}
        systems = [_started(kind(here), stack, sizes) for kind in kinds if kind.name in wanted]
        for name in names:
            print(f"{time.monotonic() - started:4.0f} s  {name}", file=sys.stderr)
            workload = WORKLOADS[name]
            taking_part = [system for system in systems if system.name in workload.systems]
            for number in range(1 if smoke else workload.rounds):
                # Each round starts with another system.
                first = number % len(taking_part)
                for system in taking_part[first:] + taking_part[:first]:
                    with system.turn():
                        for figure, value in workload.measure(system, sizes).items():
                            samples.setdefault(figure, {}).setdefault(system.name, []).append(value)
                loads.append(os.getloadavg()[0])
        return {
            "rows": table.summarise(samples, sizes),
            "machine": here.describe(),
            "versions": {package: version(package) for system in systems for package in system.packages},
            "load_average": {"before": loads[0], "highest": max(loads)},
            "seconds": time.monotonic() - started,
        }


def _started(system: System, stack: ExitStack, sizes: Sizes) -> System:
    stack.callback(system.stop)
    system.start()
    with system.turn():
        for count in (1, sizes.steps // 3):
            milliseconds_each(system, "steps", count)
    return system


if __name__ == "__main__":
    main()
