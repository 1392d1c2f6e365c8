"""Release 0.1.0 kept secret values only inside the arguments of effects and requests."""

import json
from collections.abc import Iterator
from typing import Any

import django.contrib.postgres.fields
import django.db.models.deletion
from django.db import migrations, models

from waypost.runs.codec import readable
from waypost.runs.masking import MASK, SHORTEST

# A large value is `@` and the digest of a blob.
WHOLE = """CASE WHEN substr({0}, 1, 1) <> '@' THEN {0}
    ELSE (SELECT data FROM waypost_blob WHERE digest = encode(substr({0}, 2), 'escape')) END"""
CALLS = f"""
SELECT coalesce(root_id, run.id), {WHOLE.format("arguments")}, call.secret::text FROM (
    SELECT run_id, arguments, secret FROM waypost_effect UNION ALL SELECT run_id, arguments, secret FROM waypost_request
) AS call JOIN waypost_run AS run ON run.id = run_id WHERE call.secret <> '[]'
"""
# A read left no effect. Its value is known only where the run's input has a parameter of the same name.
READS = f"""
SELECT coalesce(root_id, run.id), {WHOLE.format("input")}, inputs FROM waypost_step JOIN waypost_run AS run
ON run.id = run_id WHERE kind = 'tool' AND position(%s IN inputs) > 0
"""
ADD = """
INSERT INTO waypost_secretvalue (tree_id, value, digest)
SELECT tree, value, sha256(convert_to(value, 'UTF8')) FROM unnest(%s::uuid[], %s::text[]) AS found (tree, value)
ON CONFLICT DO NOTHING
"""


def backfill(apps: Any, editor: Any) -> None:
    link = editor.connection
    for query, values in ((CALLS, []), (READS, [MASK.encode()])):
        with link.chunked_cursor() as reader, link.cursor() as writer:
            reader.execute(query, values)
            while rows := reader.fetchmany(200):
                found = [(tree, one) for tree, stored, marks in rows for one in _values(stored, marks)]
                writer.execute(ADD, [[tree for tree, _ in found], [json.dumps(one) for _, one in found]])


def _values(stored: bytes | None, marks: str | bytes) -> list[str]:
    try:
        arguments = readable(bytes(stored or b""))
        if isinstance(marks, str):
            names = json.loads(marks)
        else:
            names = [name for name, value in readable(bytes(marks)).items() if value == MASK]
        return [one for one in _leaves([arguments.get(name) for name in names]) if len(one) >= SHORTEST]
    except (AttributeError, LookupError, TypeError, ValueError):
        return []  # It is damaged, and must not stop the upgrade.


def _leaves(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item)
    else:
        yield str(value)


class Migration(migrations.Migration):
    dependencies = [("waypost", "0005_what_runs_rely_on")]

    operations = [
        migrations.AddField(
            "run",
            "secret",
            django.contrib.postgres.fields.ArrayField(models.TextField(), blank=True, db_default=[], default=list),
        ),
        migrations.CreateModel(
            "SecretValue",
            [
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("value", models.TextField()),
                ("digest", models.BinaryField()),
                (
                    "tree",
                    models.ForeignKey(
                        "waypost.run", django.db.models.deletion.CASCADE, db_index=False, related_name="secret_values"
                    ),
                ),
            ],
            {"constraints": [models.UniqueConstraint(fields=("tree", "digest"), name="wp_secret_once_per_tree")]},
        ),
        migrations.RunPython(backfill, migrations.RunPython.noop),
    ]
