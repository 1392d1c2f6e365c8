"""Submits the showcase's runs. Each has a key, so a second call changes nothing."""

from datetime import timedelta

from django.contrib.auth.models import Group

import waypost
from waypost.approvals.models import Rule
from waypost.examples import showcase
from waypost.runs.models import BudgetPolicy, RetryPolicy
from waypost.tools.models import LanguageModel, Provider

PAYMENTS = [
    {"payee": "Imaginary Robotics", "amount": "48000.00", "currency": "EUR", "memo": "two packing arms"},
    {"payee": "Sample Freight", "amount": "2310.50", "currency": "USD", "memo": "November's shipments"},
    # With a zero-width space, which the console shows.
    {"payee": "Example\u200b Bolts", "amount": "864.20", "currency": "EUR", "memo": "fasteners"},
]


def seed(model_url: str) -> None:
    _add_settings()
    _add_model(model_url)
    waypost.submit(showcase.demo_help_desk, {"complaint": "Example Bakery: our mixer arrived broken."}, key="mixer")
    waypost.submit(showcase.demo_refund_plan, {"customer": "Sample Garage"}, key="Sample Garage")
    waypost.submit(showcase.demo_geocoding, {"depots": 6}, key="depots")
    waypost.submit(showcase.demo_month_end, {"month": "2026-11"}, key="november")
    waypost.submit(showcase.demo_refund, {"order": "SO-20417"}, key="SO-20417")
    for supplier in ("Example Bolts", "Placeholder Paper", "Imaginary Robotics"):
        waypost.submit(showcase.demo_price_sync, {"supplier": supplier}, key=supplier)
    waypost.submit(showcase.demo_shipment, {"parcel": "P-7731"}, key="P-7731")
    waypost.submit(showcase.demo_renewal, {"customer": "Fictional Catering"}, key="Fictional Catering")
    waypost.submit(showcase.demo_payments, {"payments": PAYMENTS}, key="week 48")
    waypost.submit(showcase.demo_translation, {"page": "the catalogue"}, key="catalogue")


def _add_settings() -> None:
    RetryPolicy.objects.get_or_create(
        name="impatient", defaults={"max_attempts": 3, "first_delay": timedelta(seconds=1)}
    )
    BudgetPolicy.objects.get_or_create(name="frugal", defaults={"max_cost_per_run": 1, "max_cost_per_day": 5})
    payments = {"tool": "demo.pay_supplier", "deadline": timedelta(days=2), "on_deadline": Rule.OnDeadline.WAIT}
    large = payments | {
        "argument": "payment.amount",
        "operator": ">=",
        "value": "10000",
        "approvers": 2,
        "deadline": timedelta(seconds=20),
        "on_deadline": Rule.OnDeadline.ESCALATE,
        "escalate_to": Group.objects.get_or_create(name="treasury")[0],
    }
    Rule.objects.get_or_create(name="payments", defaults=payments)
    Rule.objects.get_or_create(name="large payments", defaults=large)


def _add_model(url: str) -> None:
    """Its port differs at each start. Its prices are make-believe too."""
    fields = {
        "provider": LanguageModel.Api.COMPATIBLE,
        "model_id": "scripted-not-a-real-model",
        "base_url": url,
        "context_size": 32_000,
        "input_price": 1,
        "output_price": 4,
        "service": Provider.objects.get_or_create(name="demo-scripted-model")[0],
    }
    model, is_new = LanguageModel.objects.get_or_create(name=showcase.MODEL, defaults=fields)
    # An admin may have pointed the name at a real model since.
    if not is_new and model.model_id == fields["model_id"]:
        model.base_url = url
        model.save()
