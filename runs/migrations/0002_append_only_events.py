from django.db import migrations

GUARD = """
CREATE FUNCTION runs_event_guard() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF TG_OP = 'DELETE' AND current_setting('waypost.pruning', true) = 'on' THEN
        RETURN OLD;
    END IF;
    RAISE EXCEPTION 'The event log is append-only.' USING ERRCODE = 'restrict_violation';
END $$;
CREATE TRIGGER append_only BEFORE UPDATE OR DELETE ON runs_event FOR EACH ROW EXECUTE FUNCTION runs_event_guard();
"""


class Migration(migrations.Migration):
    dependencies = [("runs", "0001_initial")]

    operations = [migrations.RunSQL([GUARD], ["DROP FUNCTION runs_event_guard() CASCADE"])]
