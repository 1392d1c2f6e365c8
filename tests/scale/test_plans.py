"""What PostgreSQL does for the sweep, the claim and the busiest pages while many runs wait. No time is measured."""

from collections import Counter

import pytest
from django.db import connection, transaction

from benchmarks import crowd
from benchmarks.cloning import clone
from waypost import submit
from waypost.approvals import roles, tenant_grants
from waypost.approvals.models import Request
from waypost.console.counting import COUNT_CAP
from waypost.runs.database import clock, sql
from waypost.runs.models import Run, Tenant
from waypost.runs.state import broker, lifecycle

WAITING = 20_000
GROWING = ("waypost_run", "waypost_wait", "waypost_step", "waypost_event", "waypost_effect", "waypost_request")
PAGES = [
    *crowd.PAGES.values(),
    *(f"/inbox/?tab={tab}" for tab in ("overdue", "all", "decided")),
    *(f"/inbox/?sort={order}" for order in ("amount", "-amount", "asked", "-asked")),
    *(f"/inbox/?q={words}" for words in ("crowd", "absent", "one&tab=decided")),
    "/runs/?status=blocked",
    "/runs/?status=waiting&reason=signal",
    "/runs/?agent=decision",
    "/runs/?agent=parked&status=failed",
    "/runs/?q=nightly",
    "/runs/?label=customer=17",
    "/inbox/?label=customer=17",
    "/audit/",
]


def scans(node):
    if node.get("Relation Name") in GROWING and "Scan" in node["Node Type"]:
        yield node
    for child in node.get("Plans", ()):
        yield from scans(child)


def faults(work):
    """Each scan in its plans that walks a growing table, or reads more rows than a capped count does."""
    statements = []

    def note(execute, statement, values, many, context):
        statements.append(connection.ops.compose_sql(statement, values))
        return execute(statement, values, many, context)

    with connection.execute_wrapper(note):
        work()
    found, seen = [], Counter()
    for statement in statements:
        if statement.split()[0] in ("SELECT", "WITH", "UPDATE"):
            with transaction.atomic():
                plan = sql.rows(f"EXPLAIN (ANALYZE, FORMAT JSON) {statement}")[0][0][0]["Plan"]
                transaction.set_rollback(True)
            for scan in scans(plan):
                seen[scan["Relation Name"]] += 1
                rows = (scan["Actual Rows"] + scan.get("Rows Removed by Filter", 0)) * scan["Actual Loops"]
                if rows > 4 * COUNT_CAP:
                    found.append(f"{scan['Node Type']} of {rows} rows in {scan['Relation Name']}: {statement}")
    assert seen
    return found


@pytest.mark.slow
def test_no_plan_reads_more_as_more_runs_wait(db, monkeypatch):
    monkeypatch.setattr(broker, "muted", True)
    crowd.gather(WAITING)
    late = Request.objects.filter(status="pending").order_by("-due_at")[100].id
    pages = [*PAGES, *(f"/inbox/?{view}={late}" for view in ("after", "before", "q=crowd&after", "sort=-amount&after"))]
    work = crowd.work({url: url for url in pages})
    assert Run.objects.filter(status="waiting").count() == WAITING
    assert faults(lambda: Run.objects.filter(detail="no index has this").exists())

    found = [f"{name}: {fault}" for name, one in work.items() for fault in faults(one)]
    assert not found, "\n".join(found)

    # A reviewer whose few requests lie behind thousands for another group.
    Request.objects.update(requirements=[{"why": "", "rule": None, "group": "treasury", "approvers": 1}])
    sql.rows("ANALYZE waypost_request")
    assert faults(work["/inbox/"]) == []

    # A small tenant beside a large one.
    Tenant.objects.bulk_create([Tenant(name="large"), Tenant(name="small", max_running=5)])
    ended = submit("steps", {"tag": "large", "count": 1}, tenant="large").id
    Run.objects.filter(id=ended).update(status="cancelled", ended_at=clock.now())
    clone(ended, 5 * COUNT_CAP)
    submit("steps", {"tag": "small", "count": 1}, key="nightly", tenant="small", labels={"customer": "17"})
    tenant_grants.store(roles.user_named("reviewer"), ["small"])
    monkeypatch.setattr(lifecycle, "_last_tenant", "")
    assert faults(work["claim"]) == []  # While the statistics know of no tenant.
    sql.rows("ANALYZE waypost_run")
    found = [f"{name}: {fault}" for name in ("claim", *PAGES) for fault in faults(work[name])]
    assert not found, "\n".join(found)

    sql.rows("UPDATE waypost_run SET tenant = id::text, status = 'queued', ended_at = NULL WHERE tenant = 'large'")
    assert faults(work["claim"]) == []  # Among thousands of tenants that have a queued run.
