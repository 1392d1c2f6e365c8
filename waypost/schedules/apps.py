from django.apps import AppConfig


class SchedulesConfig(AppConfig):
    name = "waypost.schedules"

    def ready(self) -> None:
        from runs import handlers
        from waypost.schedules import firing

        handlers.sweeps.append(firing.fire_due)
