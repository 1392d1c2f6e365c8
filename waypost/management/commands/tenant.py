from argparse import ArgumentParser
from collections.abc import Iterator
from typing import Any

from django.core.exceptions import ValidationError
from django.db import transaction

from waypost import reports
from waypost.approvals import roles
from waypost.display import text
from waypost.management.base import WaypostCommand, add_operator_arguments, operator_name
from waypost.runs import conf
from waypost.runs.errors import Refused
from waypost.runs.models import BudgetPolicy, Tenant
from waypost.runs.state import events, policies
from waypost.runs.text import clean

AFTER_THE_FIRST = (
    "Users who are not admins, their tokens and notification channels stay with the runs that have no tenant, until an "
    "admin gives them more. /metrics and the audit trail of settings now need a grant to all tenants."
)


class Command(WaypostCommand):
    help = "Add or list tenants. Admins change a tenant's limits in the console."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("action", choices=("add", "list"))
        parser.add_argument("name", nargs="?", metavar="NAME", help="with add: small letters, digits, - and _")
        parser.add_argument("--policy", metavar="NAME", help="with add: the budget policy that caps its day and month")
        parser.add_argument(
            "--max-running", type=int, metavar="N", help="with add: how many of its runs execute at once"
        )
        add_operator_arguments(parser)

    def handle(
        self, *, action: str, name: str | None, policy: str | None, max_running: int | None, **options: Any
    ) -> None:
        if action == "list":
            if (name, policy, max_running) != (None, None, None):
                raise Refused("A name, --policy and --max-running go with `tenant add`.")
            listed = [_report(tenant) for tenant in Tenant.objects.select_related("policy")]
            self.emit(listed, lambda: _lines(listed))
            return
        if not name:
            raise Refused("Say what the tenant is called: `tenant add NAME`.")
        actor, is_first = operator_name(options["user"], roles.ADMIN), not Tenant.objects.exists()
        budget = policies.named(BudgetPolicy, policy) if policy else None
        tenant = Tenant(name=clean(name), policy=budget, max_running=max_running)
        try:
            tenant.full_clean()
        except ValidationError as error:
            causes = " ".join(f"{field}: {' '.join(said)}" for field, said in error.message_dict.items())
            raise Refused(f"The tenant {name!r:.60} was not added. {causes}") from None
        with transaction.atomic():
            tenant.save()
            given = {"name": name, "budget policy": policy, "runs at once": max_running}
            changes = [[label, "", str(value)] for label, value in given.items() if value]
            facts = {"what": "tenant", "name": name, "changes": changes, "note": options["reason"]}
            events.log(None, "setting.added", f"tenant:{tenant.id}", actor=actor, **facts)
        self.emit(_report(tenant), lambda: [f"Added the tenant {name}."])
        if is_first:
            self.note(AFTER_THE_FIRST)


def _report(tenant: Tenant) -> reports.Report:
    return {"name": tenant.name, "policy": tenant.policy and tenant.policy.name, "max_running": tenant.max_running}


def _lines(listed: list[reports.Report]) -> Iterator[str]:
    if not listed:
        return iter([f"There are no tenants. `{conf.program()} tenant add NAME` makes one."])
    return text.table(("NAME", "POLICY", "RUNS AT ONCE"), [list(one.values()) for one in listed])
