"""Waypost is one Django app. Each package keeps its own models, and Django finds them here."""

import waypost.api.models
import waypost.approvals.models
import waypost.console.models
import waypost.notes.models
import waypost.notify.models
import waypost.runs.models
import waypost.schedules.models
import waypost.telemetry.models
import waypost.tools.models  # noqa: F401
