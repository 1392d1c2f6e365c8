import uuid
from typing import Any

from django.conf import settings
from django.contrib.postgres.indexes import GinIndex
from django.contrib.postgres.search import SearchVectorField
from django.db import models
from django.db.models import F, Q

from waypost.runs.declarations.parameters import masked
from waypost.runs.models import Run
from waypost.runs.models.scoping import Scoped
from waypost.runs.models.tenant import tenant_name
from waypost.runs.state import blobs
from waypost.runs.workspace.trees import EMPTY, Change


class Request(models.Model):
    """What one call asks of a person: approval of exact arguments, or an answer. What it asks never changes."""

    class Kind(models.TextChoices):
        APPROVAL = "approval"
        QUESTION = "question"

    class Status(models.TextChoices):
        PENDING = "pending"
        APPROVED = "approved"
        ANSWERED = "answered"
        REJECTED = "rejected"
        EXPIRED = "expired"
        WITHDRAWN = "withdrawn"
        EDITED = "edited"

    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    run = models.ForeignKey(Run, models.PROTECT, related_name="requests")
    # Its run's, so that a tenant's inbox needs no join.
    tenant = tenant_name()
    step_key = models.TextField()
    kind = models.TextField(choices=Kind, default=Kind.APPROVAL)
    status = models.TextField(choices=Status, default=Status.PENDING)
    replaces = models.OneToOneField("self", models.PROTECT, null=True, blank=True, related_name="replacement")

    tool = models.TextField()
    arguments = models.BinaryField()
    # Of the tool's name and the arguments, checked again before the call is made.
    digest = models.TextField()
    secret = models.JSONField(default=list, blank=True)
    # The tool's parameters, or a question's answer.
    schema = models.JSONField(default=dict, blank=True)
    answer = models.BinaryField(null=True)

    summary = models.TextField(blank=True, default="")
    amount = models.DecimalField(max_digits=40, decimal_places=10, null=True, blank=True)
    currency = models.TextField(blank=True, default="")
    # [[title, [[label, value], ...]], ...]: lists, because JSONB reorders keys.
    evidence = models.JSONField(default=list, blank=True)
    # For a tool that is given the workspace: its tree `after`, and the tree `before` that the step `since` left.
    workspace = models.JSONField(null=True, blank=True)
    # What a search finds it by, as `approvals.search` writes it.
    words = SearchVectorField(default="", db_default="", editable=False)

    # Every one must be met: [{"why", "rule", "group", "approvers"}]. With no group, any reviewer counts.
    requirements = models.JSONField(default=list)
    # Those still ahead, soonest first: [{"at", "action", "group"}].
    deadlines = models.JSONField(default=list, blank=True)
    # Names of the groups that were called in at a deadline.
    escalated_to = models.JSONField(default=list, blank=True)

    created_at = models.DateTimeField()
    due_at = models.DateTimeField()
    expires_at = models.DateTimeField(null=True, blank=True)
    closed_at = models.DateTimeField(null=True, blank=True)

    objects = Scoped()

    class Meta:
        constraints = (
            models.UniqueConstraint(
                fields=["run", "step_key"],
                condition=~Q(status__in=["edited", "withdrawn"]),
                name="wp_request_one_per_call",
            ),
            models.CheckConstraint(
                condition=Q(status="pending", closed_at__isnull=True)
                | (~Q(status="pending") & Q(closed_at__isnull=False)),
                name="request_closed_unless_pending",
            ),
        )
        indexes = (
            # One for each order of the inbox, and two for a reviewer's few requests among many for other groups.
            models.Index(fields=["due_at", "created_at"], condition=Q(status="pending"), name="wp_request_inbox"),
            models.Index(fields=["created_at"], condition=Q(status="pending"), name="wp_request_oldest"),
            models.Index(fields=["amount", "created_at"], condition=Q(status="pending"), name="wp_request_smallest"),
            models.Index(
                F("amount").desc(nulls_last=True),
                "created_at",
                condition=Q(status="pending"),
                name="wp_request_largest",
            ),
            GinIndex(
                fields=["requirements"], condition=Q(status="pending"), fastupdate=False, name="wp_request_groups"
            ),
            GinIndex(
                fields=["escalated_to"], condition=Q(status="pending"), fastupdate=False, name="wp_request_called_in"
            ),
            models.Index(
                fields=["tenant", "due_at", "created_at"],
                condition=Q(status="pending") & ~Q(tenant=""),
                name="wp_request_tenant_inbox",
            ),
            models.Index(
                fields=["tenant", "-closed_at"],
                condition=Q(closed_at__isnull=False) & ~Q(tenant=""),
                name="wp_request_tenant_decided",
            ),
            models.Index(fields=["-closed_at"], condition=Q(closed_at__isnull=False), name="wp_request_decided"),
            # Apart, since a decider's name is common in the one and absent from the other.
            GinIndex(
                fields=["words"], condition=Q(status="pending"), gin_pending_list_limit=128, name="wp_request_words"
            ),
            GinIndex(
                fields=["words"],
                condition=Q(closed_at__isnull=False),
                gin_pending_list_limit=128,
                name="wp_request_decided_words",
            ),
        )

    def __str__(self) -> str:
        return f"{self.tool} {str(self.id)[:8]}"

    def change_of_files(self, *, whole: bool = False) -> Change | None:
        files = self.workspace
        return Change(EMPTY if whole else files["before"], files["after"]) if files else None

    @property
    def shown_arguments(self) -> Any:
        return masked(blobs.readable(self.arguments), self.secret)


class Decision(models.Model):
    """One person's vote on one request."""

    class Verdict(models.TextChoices):
        APPROVE = "approve"
        REJECT = "reject"
        EDIT = "edit"
        ANSWER = "answer"

    request = models.ForeignKey(Request, models.CASCADE, related_name="decisions", db_index=False)
    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.PROTECT, related_name="waypost_decisions")
    verdict = models.TextField(choices=Verdict)
    reason = models.TextField(blank=True, default="")
    # The places, in the request's requirements, of those that this vote counts towards.
    counts_for = models.JSONField(default=list, blank=True)
    at = models.DateTimeField()

    class Meta:
        ordering = ("id",)
        constraints = (
            models.UniqueConstraint(fields=["request", "user", "verdict"], name="wp_decision_once_per_person"),
            models.CheckConstraint(condition=~Q(verdict="reject", reason=""), name="decision_rejection_has_reason"),
        )

    def __str__(self) -> str:
        return f"{self.user}: {self.verdict}"
