from typing import Any

from django.apps import AppConfig
from django.db.models.signals import post_migrate


class ApprovalsConfig(AppConfig):
    name = "approvals"

    def ready(self) -> None:
        from approvals import requests
        from runs import handlers, history

        handlers.wait_due["approval"] = requests.reach_deadline
        handlers.run_stopping.append(requests.withdraw_all)
        handlers.run_ended.append((requests.PENDING, requests.withdraw_all))
        handlers.calls_left_behind.append(requests.withdraw_left_behind)
        history.ledgers.append(requests.LEDGER)
        post_migrate.connect(_add_roles, sender=self)


def _add_roles(using: str, **_: Any) -> None:
    from django.contrib.auth.models import Group
    from django.db import connections

    from approvals.roles import ROLES

    if Group._meta.db_table in connections[using].introspection.table_names():
        for role in ROLES:
            Group.objects.using(using).get_or_create(name=role)
