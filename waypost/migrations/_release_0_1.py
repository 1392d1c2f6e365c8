"""Release 0.1.0 was eight apps, whose labels and table names a host project may want. This takes its tables over."""

from typing import Any

MODELS = {
    "runs": "blob blobuse budgetpolicy charge checkpoint event meter retrypolicy route run signal step wait worker",
    "approvals": "decision request rule",
    "tools": "effect hold languagemodel mcptool provider",
    "api": "token",
    "notes": "note",
    "notify": "channel message notice",
    "schedules": "schedule tick",
    "telemetry": "bookmark",
}

# A host's own app may be called runs, but it has neither this migration nor this function.
IS_THERE = """
SELECT FROM django_migrations
WHERE app = 'runs' AND name = '0008_plain_counters' AND to_regproc('runs_event_guard') IS NOT NULL
"""
# The next migration makes the two triggers anew.
FUNCTIONS = """
DROP FUNCTION runs_event_guard, notify_add_notices CASCADE;
ALTER FUNCTION runs_refuse_row RENAME TO waypost_refuse_row
"""
# Indexes and sequences share their names with all tables of the schema.
PARTS = """
SELECT 'INDEX', relname::text FROM pg_index JOIN pg_class ON oid = indexrelid WHERE indrelid = %(table)s::regclass
UNION ALL SELECT 'SEQUENCE', relname::text FROM pg_depend JOIN pg_class ON oid = objid
WHERE refobjid = %(table)s::regclass AND classid = 'pg_class'::regclass AND relkind = 'S'
"""
CONSTRAINTS = "SELECT conname::text FROM pg_constraint WHERE conrelid = %(table)s::regclass AND conname ^@ %(table)s"
# A role was the group of its bare name. That group stays as it is, since a host project may use it too.
ROLES = """
CREATE TEMPORARY TABLE roles AS
SELECT id AS old, 0 AS new, name FROM auth_group WHERE name IN ('viewer', 'reviewer', 'operator', 'admin');
INSERT INTO auth_group (name) SELECT 'waypost:' || name FROM roles ON CONFLICT DO NOTHING;
UPDATE roles SET new = id FROM auth_group WHERE auth_group.name = 'waypost:' || roles.name;
INSERT INTO auth_user_groups (user_id, group_id)
SELECT user_id, new FROM auth_user_groups JOIN roles ON group_id = old ON CONFLICT DO NOTHING;
UPDATE waypost_rule SET group_id = new FROM roles WHERE group_id = old;
UPDATE waypost_rule SET escalate_to_id = new FROM roles WHERE escalate_to_id = old;
DROP TABLE roles
"""
MEMBERS = """
SELECT name, string_agg(username, ', ' ORDER BY username) FROM auth_group
JOIN auth_user_groups ON group_id = auth_group.id JOIN auth_user ON user_id = auth_user.id
WHERE name ^@ 'waypost:' GROUP BY name ORDER BY name
"""


def is_there(connection: Any) -> bool:
    with connection.cursor() as cursor:
        return cursor.execute(IS_THERE).rowcount > 0


def take_over(connection: Any) -> None:
    """No run is rewritten, so it takes a moment however many runs there are."""
    with connection.cursor() as cursor:
        cursor.execute(FUNCTIONS)
        for label, models in MODELS.items():
            for model in models.split():
                _rename(cursor, f"{label}_{model}", f"waypost_{model}")
            cursor.execute(
                "UPDATE django_content_type SET app_label = 'waypost' WHERE app_label = %s AND model = ANY(%s)",
                [label, models.split()],
            )
        cursor.execute("DELETE FROM django_migrations WHERE app = ANY(%s)", [list(MODELS)])
        cursor.execute(ROLES)
        print("\n  Roles are now groups of their own. Take out whoever should not have one:")
        for group, members in cursor.execute(MEMBERS).fetchall():
            print(f"    {group}: {members}")


def _rename(cursor: Any, old: str, new: str) -> None:
    # Renaming an index does not lock its table. Autovacuum could then hold the table while it waits for the index.
    cursor.execute(f"LOCK TABLE {old}")
    for kind, name in cursor.execute(PARTS, {"table": old}).fetchall():
        renamed = new + name.removeprefix(old) if name.startswith(old) else f"wp_{name}"
        cursor.execute(f'ALTER {kind} "{name}" RENAME TO "{renamed}"')
    for (name,) in cursor.execute(CONSTRAINTS, {"table": old}).fetchall():
        cursor.execute(f'ALTER TABLE {old} RENAME CONSTRAINT "{name}" TO "{new}{name.removeprefix(old)}"')
    cursor.execute(f"ALTER TABLE {old} RENAME TO {new}")
