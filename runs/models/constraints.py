import re
from typing import Any

from django.db import models

COLUMN = re.compile(r'"\w+"')


class CheckOnChange(models.CheckConstraint):
    """A check that is made on insert, and on an update of the columns that it names.

    PostgreSQL parses every CHECK of a table again for each statement that writes to it. Every step updates its run's
    row, so a run's long checks are constraint triggers, which cost nothing while their columns are left alone. For
    the same reason, the counters of runs, steps and effects are plain integers: a positive one is a CHECK.
    """

    def constraint_sql(self, model: Any, schema_editor: Any) -> Any:
        schema_editor.deferred_sql.append(self.create_sql(model, schema_editor))

    def create_sql(self, model: Any, schema_editor: Any) -> Any:
        condition = str(super().constraint_sql(model, schema_editor)).partition(" CHECK ")[2]
        columns = ", ".join(sorted(set(COLUMN.findall(condition))))
        on_new_row = COLUMN.sub(lambda column: f"NEW.{column[0]}", condition)
        return (
            f"CREATE CONSTRAINT TRIGGER {self.name} AFTER INSERT OR UPDATE OF {columns} ON {model._meta.db_table} "
            f"FOR EACH ROW WHEN (NOT ({on_new_row})) EXECUTE FUNCTION waypost_refuse_row()"
        )

    def remove_sql(self, model: Any, schema_editor: Any) -> Any:
        return f"DROP TRIGGER {self.name} ON {model._meta.db_table}"
