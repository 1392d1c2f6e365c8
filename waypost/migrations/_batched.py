"""Django builds all related models anew after each operation, which takes far longer than the operation's SQL."""

from itertools import groupby
from typing import Any

from django.db import migrations
from django.db.migrations.state import ProjectState

# Operations that follow each other form a batch if they are of one kind. Each needs only its own model, as it was
# before the batch or as it is after it.
KINDS: dict[type, str] = {
    migrations.CreateModel: "table",
    migrations.AddField: "part",
    migrations.AddIndex: "part",
    migrations.AddConstraint: "part",
    migrations.RemoveIndex: "part",
    migrations.RemoveConstraint: "part",
}


class BatchedMigration(migrations.Migration):
    """Sends the same statements in the same order. It must not add something and remove it again."""

    def apply(self, project_state: Any, schema_editor: Any, collect_sql: bool = False) -> Any:
        for kind, operations in groupby(self.operations, lambda operation: KINDS.get(type(operation))):
            if kind and not collect_sql:
                self._apply_together(list(operations), project_state, schema_editor)
            else:
                singly: Any = migrations.Migration(self.name, self.app_label)
                singly.operations, singly.atomic = list(operations), self.atomic
                singly.apply(project_state, schema_editor, collect_sql)
        return project_state

    def _apply_together(self, operations: list[Any], state: Any, schema_editor: Any) -> None:
        before, unbuilt = state.clone(), ProjectState(state.models, state.real_apps)
        for operation in operations:
            operation.state_forwards(self.app_label, unbuilt)
        names = {(getattr(operation, "model_name", "") or operation.name).lower() for operation in operations}
        state.reload_models([(self.app_label, name) for name in names], delay=False)
        for operation in operations:
            operation.database_forwards(self.app_label, schema_editor, before, state)
