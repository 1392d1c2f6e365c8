"""The settings of a host project's Celery app. Waypost's could take no message with them."""

task_serializer = "pickle"
