"""The overview and the run list must not read more as more runs wait. Rows read are counted, never time."""

from runs import sql
from runs.models import Run
from tests.support.troubles import Troubles, queries, signed_in
from waypost.testing import Sandbox

PAGES = [
    "/overview/",
    "/runs/",
    "/runs/?status=blocked",
    "/runs/?status=waiting&reason=timer",
    "/runs/?agent=syncing",
    "/runs/?agent=charging&status=failed",
    "/runs/?q=nightly",
    "/audit/",
]


def multiply(run, count):
    """Copies of a waiting run, each with its open wait and two events."""
    columns = [field.column for field in Run._meta.concrete_fields]
    fresh = {"id": "gen_random_uuid()", "created_at": "created_at + n * interval '1 ms'"}
    sql.rows(
        f"""WITH copies AS (
            INSERT INTO runs_run ({", ".join(columns)}) SELECT {", ".join(fresh.get(name, name) for name in columns)}
            FROM runs_run, generate_series(1, %s) AS n WHERE id = %s RETURNING id, created_at
        ), waits AS (
            INSERT INTO runs_wait (run_id, key, reason, topic, detail, data, opened_at, outcome)
            SELECT id, 'sleep#0', 'timer', '', 'It sleeps.', '{{}}', created_at, '' FROM copies
        )
        INSERT INTO runs_event (run_id, at, kind, data)
        SELECT id, created_at, 'step.finished', '{{"status": "verified"}}' FROM copies, generate_series(1, 2)""",
        [count, run.id],
    )
    sql.rows("ANALYZE runs_run, runs_wait, runs_event")


def rows_read(client, url):
    def walk(node):
        here = node["Actual Rows"] + node.get("Rows Removed by Filter", 0) if "Relation Name" in node else 0
        return here * node["Actual Loops"] + sum(map(walk, node.get("Plans", ())))

    return sum(walk(sql.rows(f"EXPLAIN (ANALYZE, FORMAT JSON) {one}")[0][0][0]["Plan"]) for one in queries(client, url))


def test_pages_read_a_bounded_number_of_rows_however_many_runs_wait(db):
    # Not the fixture, which would check the copies against their events.
    with Sandbox() as sandbox:
        troubles, viewer = Troubles(sandbox), signed_in("viewer")
        troubles.exhausted(key="nightly"), troubles.unknown(), troubles.crashed()
        multiply(troubles.resting(), 10_000)
        read = {url: rows_read(viewer, url) for url in PAGES}
    assert all(0 < rows < 1500 for rows in read.values()), read
