from django.apps import AppConfig


class ToolsConfig(AppConfig):
    name = "tools"

    def ready(self) -> None:
        from approvals import decisions
        from runs import handlers, history
        from tools import approval, ledger, resuming, undoing

        handlers.run_stopping.append(ledger.abandon_proposals)
        handlers.run_ended.append(ledger.abandon_proposals)
        handlers.has_open_intents.append(ledger.has_open_intents)
        handlers.recheck.append(resuming.recheck_all)
        handlers.settle_intents.append(resuming.settle_all)
        handlers.wind_down += [resuming.settle_before_ending, undoing.undo_all]
        history.ledgers.append(ledger.LEDGER)
        decisions.describe_edit.append(approval.describe_edit)
