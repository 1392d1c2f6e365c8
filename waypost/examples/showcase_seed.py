"""Submits the showcase's runs. Each has a key, so a second call changes nothing."""

from datetime import timedelta

import waypost
from runs.models import BudgetPolicy, RetryPolicy
from waypost.examples import showcase


def seed() -> None:
    RetryPolicy.objects.get_or_create(
        name="impatient", defaults={"max_attempts": 3, "first_delay": timedelta(seconds=1)}
    )
    BudgetPolicy.objects.get_or_create(name="frugal", defaults={"max_cost_per_run": 1, "max_cost_per_day": 5})
    waypost.submit(showcase.demo_geocoding, {"depots": 6}, key="depots")
    waypost.submit(showcase.demo_month_end, {"month": "2026-11"}, key="november")
    waypost.submit(showcase.demo_refund, {"order": "SO-20417"}, key="SO-20417")
    for supplier in ("Example Bolts", "Placeholder Paper", "Imaginary Robotics"):
        waypost.submit(showcase.demo_price_sync, {"supplier": supplier}, key=supplier)
    waypost.submit(showcase.demo_shipment, {"parcel": "P-7731"}, key="P-7731")
    waypost.submit(showcase.demo_renewal, {"customer": "Fictional Catering"}, key="Fictional Catering")
