"""Leaves a worker only Celery to learn of work from."""

from runs import timing

timing.sweep_seconds = lambda: 3600
