from django.apps import AppConfig


class NotifyConfig(AppConfig):
    name = "waypost.notify"

    def ready(self) -> None:
        from runs import handlers
        from waypost.notify.dispatch import Dispatcher

        handlers.sweeps.append(Dispatcher().sweep)
