from django.db import migrations

# WHEN keeps every other event, and so every step, from calling the function at all.
TRIGGER = """
CREATE FUNCTION notify_add_notices() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF NEW.kind = 'wait.opened' AND NEW.data ->> 'reason' NOT IN (
        'effect_unknown', 'effect_conflict', 'retries_exhausted', 'crash_loop', 'error', 'verification',
        'budget_exceeded', 'source_changed', 'code_changed', 'version_missing', 'checkpoint_corrupt'
    ) THEN
        RETURN NULL;
    END IF;
    INSERT INTO notify_notice (channel_id, event_id, at)
    SELECT id, NEW.id, NEW.at FROM notify_channel WHERE enabled AND CASE NEW.kind
        WHEN 'approval.requested' THEN on_request
        WHEN 'approval.escalated' THEN on_escalation
        WHEN 'wait.opened' THEN on_block
        WHEN 'budget.warning' THEN on_budget
        WHEN 'effect.duplicate' THEN on_duplicate
    END;
    RETURN NULL;
END $$;
CREATE TRIGGER add_notices AFTER INSERT ON runs_event FOR EACH ROW
WHEN (NEW.kind = ANY ('{approval.requested,approval.escalated,wait.opened,budget.warning,effect.duplicate}'::text[]))
EXECUTE FUNCTION notify_add_notices();
"""


class Migration(migrations.Migration):
    dependencies = [("notify", "0001_initial"), ("runs", "0001_initial")]

    operations = [migrations.RunSQL([TRIGGER], ["DROP FUNCTION notify_add_notices() CASCADE"])]
