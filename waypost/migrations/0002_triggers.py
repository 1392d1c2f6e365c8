from django.db import migrations

GUARD = """
CREATE FUNCTION waypost_event_guard() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF TG_OP = 'DELETE' AND current_setting('waypost.pruning', true) = 'on' THEN
        RETURN OLD;
    END IF;
    RAISE EXCEPTION 'The event log is append-only.' USING ERRCODE = 'restrict_violation';
END $$;
CREATE TRIGGER append_only BEFORE UPDATE OR DELETE ON waypost_event FOR EACH ROW EXECUTE FUNCTION waypost_event_guard();
"""

# WHEN keeps every other event, and so every step, from calling the function at all.
NOTICES = """
CREATE FUNCTION waypost_add_notices() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF NEW.kind = 'wait.opened' AND NEW.data ->> 'reason' NOT IN (
        'effect_unknown', 'effect_conflict', 'retries_exhausted', 'crash_loop', 'error', 'verification',
        'budget_exceeded', 'source_changed', 'code_changed', 'version_missing', 'checkpoint_corrupt'
    ) THEN
        RETURN NULL;
    END IF;
    INSERT INTO waypost_notice (channel_id, event_id, at)
    SELECT id, NEW.id, NEW.at FROM waypost_channel WHERE enabled AND CASE NEW.kind
        WHEN 'approval.requested' THEN on_request
        WHEN 'approval.escalated' THEN on_escalation
        WHEN 'wait.opened' THEN on_block
        WHEN 'budget.warning' THEN on_budget
        WHEN 'effect.duplicate' THEN on_duplicate
    END;
    RETURN NULL;
END $$;
CREATE TRIGGER add_notices AFTER INSERT ON waypost_event FOR EACH ROW
WHEN (NEW.kind = ANY ('{approval.requested,approval.escalated,wait.opened,budget.warning,effect.duplicate}'::text[]))
EXECUTE FUNCTION waypost_add_notices();
"""


class Migration(migrations.Migration):
    dependencies = [("waypost", "0001_initial")]

    operations = [
        migrations.RunSQL([GUARD], ["DROP FUNCTION waypost_event_guard() CASCADE"]),
        migrations.RunSQL([NOTICES], ["DROP FUNCTION waypost_add_notices() CASCADE"]),
    ]
