import uuid

from django.contrib.postgres.fields import ArrayField
from django.db import models

from waypost.runs.database import clock


class WorkerQuerySet(models.QuerySet["Worker"]):
    def alive(self) -> "WorkerQuerySet":
        return self.filter(stopped_at=None, expires_at__gt=clock.expression())

    def serving(self, agent: str, version: int) -> "WorkerQuerySet":
        return self.alive().filter(serves__contains=[f"{agent}@{version}"])


class Worker(models.Model):
    """One `worker` command, as its heartbeat reports it."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    host = models.TextField()
    pid = models.IntegerField()
    concurrency = models.PositiveIntegerField()
    pools = ArrayField(models.TextField(), default=list)
    # What it has loaded and is routed to its pools, each as "agent@version".
    serves = ArrayField(models.TextField())
    # By lease, the key and start of each call that has taken a while.
    under_way = models.JSONField(default=dict, db_default={}, blank=True)
    started_at = models.DateTimeField()
    heartbeat_at = models.DateTimeField()
    expires_at = models.DateTimeField()
    swept_at = models.DateTimeField(null=True, blank=True)
    stopped_at = models.DateTimeField(null=True, blank=True)

    objects = WorkerQuerySet.as_manager()

    def __str__(self) -> str:
        return f"{self.host}:{self.pid}"
