"""Waypost's Celery app, where Celery's own tools look for it. Only `waypost worker` executes its task."""

import os

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "waypost.config.settings")

from waypost.runs.state.celery_app import app

__all__ = ["app"]
