"""Leaves a worker only Celery to learn of work from."""

from waypost.runs import conf

conf.sweep_seconds = lambda: 3600
