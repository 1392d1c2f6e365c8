import pytest
from django.core.management import call_command
from django.db import connection

from waypost.migrations._batched import BatchedMigration
from waypost.testing.scratch import empty_database


def changes_to_the_schema():
    sent = []

    def record(execute, statement, values, many, context):
        if statement.lstrip().startswith(("CREATE", "ALTER", "DROP", "SET")):
            sent.append((statement, values))
        return execute(statement, values, many, context)

    with empty_database(), connection.execute_wrapper(record):
        call_command("migrate", verbosity=0, skip_checks=True)
    return sent


@pytest.mark.exhaustive
def test_batches_send_what_django_sends_one_operation_at_a_time(db, monkeypatch):
    batched = changes_to_the_schema()
    monkeypatch.delattr(BatchedMigration, "apply")
    assert batched == changes_to_the_schema() and len(batched) > 200
