import sys
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from waypost.management.base import WaypostCommand
from waypost.runs.declarations import registry

RUN_HEADINGS = {
    "would_block": "Runs that this code would block",
    "already_blocked": "Runs that are blocked already",
    "narrower": "Runs that may call fewer tools than this code allows",
    "oversleeping": "Runs that sleep past their deadline",
    "partly_checked": "Runs that could be checked only in part",
}


class Command(WaypostCommand):
    help = (
        "Replay every open run against this code, with no effects. "
        "Exits 1 if a run would block, a policy is missing, or a tool with a rule or with once= identities is gone."
    )

    def handle(self, **options: Any) -> None:
        from waypost.checks import deploy

        registry.load()
        report = deploy.check()
        data = {"ok": report.ok} | asdict(report)
        self.emit(data, lambda: _lines(data))
        if not report.ok:
            sys.exit(1)


def _lines(report: dict[str, Any]) -> Iterator[str]:
    for name, heading in RUN_HEADINGS.items():
        if report[name]:
            yield f"{heading} ({len(report[name])})"
            for run in report[name]:
                yield f"  {run['id']}  {run['agent']} v{run['version']}  {run['reason'] or ''}".rstrip()
                yield f"    {run['detail']}"
            yield ""
    for rule in report["rules"]:
        yield f"Rule {rule['rule']}: {rule['detail']}"
    for tool in report["identities"]:
        yield f"Tool {tool['tool']}: {tool['detail']}"
    for policy in report["policies"]:
        yield f"Policy {policy['policy']}: {policy['detail']}"
    for warning in report["warnings"]:
        yield f"Warning: {warning}"
    replayed = f"Open runs checked: {report['checked']}. Nothing was changed."
    yield f"{'PASSED: this code strands no run.' if report['ok'] else 'FAILED.'} {replayed}"
