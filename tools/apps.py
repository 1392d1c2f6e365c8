from django.apps import AppConfig
from django.db.models.signals import post_save


class ToolsConfig(AppConfig):
    name = "tools"

    def ready(self) -> None:
        from approvals import decisions
        from runs import handlers, history
        from tools import approval, ledger, resuming, undoing
        from tools.llm import catalog
        from tools.providers import queue

        handlers.run_stopping.append(ledger.abandon_proposals)
        handlers.run_ended.append((ledger.HELD, ledger.abandon_proposals))
        handlers.run_ended.append((ledger.UNDOING, ledger.release_what_was_not_undone))
        handlers.has_open_intents.append(ledger.has_open_intents)
        handlers.recheck.append(resuming.recheck_all)
        handlers.settle_intents.append(resuming.settle_all)
        handlers.wind_down += [resuming.settle_before_ending, undoing.undo_all]
        history.ledgers.append(ledger.LEDGER)
        decisions.describe_edit.append(approval.describe_edit)
        handlers.sweeps.append(queue.keep_moving)
        post_save.connect(queue.limits_changed, sender=self.get_model("Provider"))
        post_save.connect(catalog.model_changed, sender=self.get_model("LanguageModel"))
