import re
import uuid
from datetime import timedelta

from django.core.exceptions import ValidationError
from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models
from django.db.models import Q

from waypost.runs.errors import DoNotRetry
from waypost.runs.models.tenant import tenant_choice
from waypost.tools.connectors import addresses, urls
from waypost.tools.secrets import VARIABLE


class Channel(models.Model):
    """Where notifications go. It names its secret's environment variable, and never holds the secret."""

    class Kind(models.TextChoices):
        MAIL = "mail", "Mail"
        APPRISE = "apprise", "Apprise (Slack, Teams and others)"
        WEBHOOK = "webhook", "Signed webhook"

    name = models.SlugField(max_length=100, unique=True)
    enabled = models.BooleanField(default=True)
    kind = models.TextField(choices=Kind, default=Kind.MAIL)

    # The triggers on the event log read these.
    tenant = tenant_choice("channels", "It hears of this tenant’s runs only. Empty means the runs that have no tenant.")
    all_tenants = models.BooleanField(default=False, db_default=False, help_text="It hears of every run.")
    on_request = models.BooleanField("approval or answer needed", default=True)
    on_escalation = models.BooleanField("request escalated", default=True)
    on_block = models.BooleanField("run blocked", default=True)
    on_failure = models.BooleanField("run failed", default=True)
    on_budget = models.BooleanField("budget at 80%", default=True)
    on_duplicate = models.BooleanField("duplicate effect", default=True)
    quiet_time = models.DurationField(
        default=timedelta(seconds=15),
        validators=[MinValueValidator(timedelta(0)), MaxValueValidator(timedelta(hours=1))],
        help_text="News is gathered into one message until none has come for this long, 20 times as long at most.",
    )

    to_people = models.BooleanField(
        "mail the people who can act",
        default=False,
        help_text="Reviewers who may decide a request, admins for a budget, operators for the rest.",
    )
    addresses = models.TextField(blank=True, default="", help_text="Separated by commas. Each gets everything.")
    url = models.TextField("webhook URL", blank=True, default="")
    variable = models.TextField(
        "environment variable",
        blank=True,
        default="",
        help_text="Its name, on the workers. It holds the Apprise URL, or the webhook's signing secret (whsec_…).",
    )

    # While a courier works on it. This only saves starting a second one: messages are claimed one by one.
    busy_until = models.DateTimeField(null=True, editable=False)

    class Meta:
        verbose_name = "notification channel"

    def __str__(self) -> str:
        return self.name

    @property
    def recipients(self) -> list[str]:
        return [one for one in re.split(r"[,;\s]+", self.addresses) if one]

    def hears_of(self, tenant: str) -> bool:
        return self.all_tenants or (self.tenant_id or "") == tenant

    def clean(self) -> None:
        problems = self._mail_problems() if self.kind == self.Kind.MAIL else {}
        if self.kind != self.Kind.MAIL and (
            not VARIABLE.fullmatch(self.variable) or self.variable.startswith("whsec_")
        ):
            problems["variable"] = "Give the name of an environment variable, such as FINANCE_SLACK, and not its value."
        if self.kind == self.Kind.WEBHOOK and not urls.is_web_address(self.url):
            problems["url"] = "Give an address like https://HOST/PATH, with no credentials in it."
        uses = {"mail": ("to_people", "addresses"), "apprise": ("variable",), "webhook": ("url", "variable")}
        for name in ("to_people", "addresses", "url", "variable"):
            if getattr(self, name) and self.kind in uses and name not in uses[self.kind]:
                problems[name] = f"A channel of the kind {self.kind} has no use for this. Clear it."
        if self.tenant_id and self.all_tenants:
            problems["all_tenants"] = "A channel is for one tenant or for all. Clear one of the two."
        if self.pk and self.messages.exclude(status="sent").exclude(channel__kind=self.kind).exists():
            problems["kind"] = "It has undelivered messages of its present kind. Add another channel instead."
        if self.pk and not self.all_tenants:
            same = Q(channel__all_tenants=False, channel__tenant=self.tenant_id)
            if self.messages.exclude(status="sent").exclude(same).exists():
                problems["tenant"] = "It has undelivered messages about other runs. Add another channel instead."
        if problems:
            raise ValidationError(problems)

    def _mail_problems(self) -> dict[str, str]:
        if not self.recipients and not self.to_people:
            return {"addresses": "Give an address, or mail the people who can act."}
        try:
            for one in self.recipients:
                addresses.parse(one)
        except DoNotRetry:
            return {"addresses": f"{one!r:.80} is not a mail address such as ap@example.com."}
        return {}


class Notice(models.Model):
    """An event that a channel has yet to hear of. A trigger adds it in the event's own transaction.

    Neither reference is a constraint: deleting a channel must not fail a run's write, nor a notice hold up pruning.
    """

    channel = models.ForeignKey(Channel, models.CASCADE, related_name="notices", db_constraint=False, db_index=False)
    event_id = models.BigIntegerField()
    at = models.DateTimeField()

    class Meta:
        indexes = (models.Index(fields=["channel", "at"], name="wp_notice_by_channel"),)


class Message(models.Model):
    """One delivery. Its id and content are fixed, so that every attempt is recognisably the same."""

    class Status(models.TextChoices):
        PENDING = "pending"
        SENT = "sent"
        FAILED = "failed"

    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    channel = models.ForeignKey(Channel, models.CASCADE, related_name="messages", db_index=False)
    # Mail only.
    recipient = models.TextField(blank=True, default="")
    subject = models.TextField()
    body = models.TextField()
    created_at = models.DateTimeField()

    status = models.TextField(choices=Status, default=Status.PENDING)
    attempts = models.PositiveIntegerField(default=0)
    due_at = models.DateTimeField()
    error = models.TextField(blank=True, default="")

    class Meta:
        indexes = (
            models.Index(fields=["channel", "due_at"], condition=Q(status="pending"), name="wp_message_due"),
            models.Index(fields=["channel", "-created_at"], name="wp_message_by_channel"),
        )
