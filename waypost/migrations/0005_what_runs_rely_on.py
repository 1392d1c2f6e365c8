"""Release 0.1.0 kept reuses only as events, and did not keep what `tools=` had allowed."""

from django.db import migrations

REUSES = """
INSERT INTO waypost_reuse (effect_id, run_id, at)
SELECT effect.id, event.run_id, min(event.at)
FROM waypost_event AS event JOIN waypost_effect AS effect ON effect.id = (event.data ->> 'effect')::uuid
WHERE event.kind = 'effect.reused' AND effect.run_id IS NOT NULL GROUP BY effect.id, event.run_id
"""

# Pruning keeps an effect that holds an identity, so one that is gone had been undone.
ALREADY_UNDONE = """
WITH undone AS (
    SELECT DISTINCT coalesce(run.root_id, run.id) AS tree, event.data ->> 'effect' AS effect
    FROM waypost_event AS event JOIN waypost_run AS run ON run.id = event.run_id
    LEFT JOIN waypost_effect AS effect ON effect.id = (event.data ->> 'effect')::uuid
    LEFT JOIN waypost_effect AS undo ON undo.undoes_id = effect.id
    WHERE event.kind = 'effect.reused' AND (effect.id IS NULL OR effect.status = 'undone' OR undo.status = 'pending')
), wait AS (
    INSERT INTO waypost_wait (run_id, key, reason, topic, detail, data, opened_at, outcome)
    SELECT id, '!undone ' || effect, 'effect_conflict', '',
           'Through once=, it or a run of its tree relies on effect ' || effect || ', which has been undone. '
           'An operator can cancel this run, or let it go on as if the action still stood: `resume --accept`.',
           '{"needs_acceptance": true}', now(), ''
    FROM waypost_run JOIN undone ON tree = coalesce(root_id, id) WHERE ended_at IS NULL AND stop = ''
    RETURNING run_id, key, reason, detail
), stopped AS (
    UPDATE waypost_run SET paused = true, changed_at = now(),
        status = CASE WHEN status = 'running' THEN status ELSE 'blocked' END,
        reason = CASE WHEN status = 'running' OR reason = 'effect_unknown' THEN reason ELSE 'effect_conflict' END
    WHERE id IN (SELECT run_id FROM wait) RETURNING id, status, reason
)
INSERT INTO waypost_event (run_id, at, kind, key, data)
SELECT run_id, now(), 'wait.opened', key, jsonb_build_object('reason', reason, 'detail', detail) FROM wait
UNION ALL
SELECT id, now(), 'run.status', '', jsonb_build_object('status', status, 'reason', reason) FROM stopped
WHERE status = 'blocked'
"""

# A tool that some run of the agent has called, itself or through a descendant, was allowed before the upgrade.
TOOLS = """
WITH RECURSIVE called(run_id, tool) AS (
    SELECT run_id, name FROM waypost_step WHERE kind = 'tool' AND NOT key ^@ 'undo:'
    UNION
    SELECT parent_id, tool FROM called JOIN waypost_run ON id = run_id WHERE parent_id IS NOT NULL
), in_use AS MATERIALIZED (
    SELECT agent, array_agg(DISTINCT tool) AS tools FROM called JOIN waypost_run ON id = run_id GROUP BY agent
)
UPDATE waypost_run AS run
SET tools_inferred = true, tools = coalesce((SELECT tools FROM in_use WHERE agent = run.agent), '{}')
WHERE ended_at IS NULL
"""


class Migration(migrations.Migration):
    dependencies = [("waypost", "0004_once_grants_and_failures")]

    operations = [migrations.RunSQL([sql], migrations.RunSQL.noop) for sql in (REUSES, ALREADY_UNDONE, TOOLS)]
