import uuid
from typing import Any

from django.conf import settings
from django.contrib.postgres.fields import ArrayField
from django.contrib.postgres.indexes import GinIndex
from django.db import models
from django.db.models import Q

from waypost.runs.models.constraints import CheckOnChange
from waypost.runs.models.policies import BudgetPolicy
from waypost.runs.models.scoping import Scoped
from waypost.runs.models.states import BLOCKED_REASONS, FAILED_REASONS, FINAL, WAITING_REASONS, Reason, Status
from waypost.runs.models.tenant import tenant_name


def in_family(first_id: uuid.UUID) -> Q:
    """That run and its forks."""
    return Q(id=first_id) | Q(first_id=first_id)


class Run(models.Model):
    """One execution of an agent. Its row is also the lock that orders everything that happens to it."""

    class Stop(models.TextChoices):
        CANCEL = "cancel"
        UNDO = "undo"
        DEADLINE = "deadline"
        BUDGET = "budget"

    class Cause(models.TextChoices):
        START = "start"
        WAIT = "wait"
        CRASH = "crash"
        HANDBACK = "handback"

    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    agent = models.TextField()
    version = models.IntegerField()
    key = models.TextField(blank=True, default="")
    # How many runs have had that key before it.
    generation = models.IntegerField(default=0, db_default=0)
    tenant = tenant_name()
    labels = models.JSONField(default=dict, db_default={}, blank=True)
    input = models.BinaryField()
    input_fingerprint = models.TextField()
    # The parameters of its input that are never shown.
    secret = ArrayField(models.TextField(), default=list, db_default=[], blank=True)
    submitted_by = models.ForeignKey(
        settings.AUTH_USER_MODEL, models.PROTECT, null=True, blank=True, related_name="waypost_submitted_runs"
    )
    observe = models.BooleanField(default=False)
    policy = models.ForeignKey(BudgetPolicy, models.PROTECT, related_name="runs", db_index=False)
    policy_revision = models.IntegerField()

    parent = models.ForeignKey("self", models.PROTECT, null=True, blank=True, related_name="children")
    root = models.ForeignKey("self", models.PROTECT, null=True, blank=True, related_name="descendants")
    depth = models.SmallIntegerField(default=0)
    detached = models.BooleanField(default=False)
    # What its ancestors allow, None for anything. The agent's own `tools=` narrows it further.
    inherited_tools = ArrayField(models.TextField(), null=True, blank=True)
    # What `tools=` allowed at its submission and operators have added since, None for anything.
    tools = ArrayField(models.TextField(), null=True, blank=True)
    # Release 0.1.0 kept no such list, so an upgrade fills in the tools that the agent's runs had called.
    tools_inferred = models.BooleanField(default=False)

    # In a fork and its children: the run that this one is made after, and the first in that line. An agent knows a
    # run by that first id throughout, so that what it has stored or sent about it stays true.
    forked_from = models.UUIDField(null=True, blank=True)
    first_id = models.UUIDField(null=True, blank=True)
    rehearsal = models.BooleanField(default=False, db_default=False)
    # The run whose writes this one is there to undo.
    undoes = models.UUIDField(null=True, blank=True)

    # In a chain of runs that hand over: the first one's id, how many came before this one, and their trees' steps.
    chain_id = models.UUIDField(null=True, blank=True)
    link = models.BigIntegerField(default=0, db_default=0)
    steps_before = models.BigIntegerField(default=0, db_default=0)
    # The entries of its stream are numbered on from theirs.
    entries_before = models.BigIntegerField(default=0, db_default=0)

    status = models.TextField(choices=Status, default=Status.QUEUED)
    reason = models.TextField(choices=Reason, blank=True, default="")
    detail = models.TextField(blank=True, default="")
    result = models.BinaryField(null=True)
    progress_done = models.BigIntegerField(null=True, blank=True)
    progress_total = models.BigIntegerField(null=True, blank=True)

    created_at = models.DateTimeField()
    changed_at = models.DateTimeField()
    ended_at = models.DateTimeField(null=True, blank=True)
    deadline = models.DateTimeField()

    # After a restore from a backup: the stretch of time in which it may have done more than its journal shows.
    lost_from = models.DateTimeField(null=True, blank=True)
    lost_until = models.DateTimeField(null=True, blank=True)

    # Flags that others set and the owner reads.
    woken = models.BooleanField(default=True)
    paused = models.BooleanField(default=False)
    stop = models.TextField(choices=Stop, blank=True, default="")

    # Why it is next picked up, and whether before (0) or after (1) the runs that have not started.
    cause = models.TextField(choices=Cause, default=Cause.START)
    priority = models.SmallIntegerField(default=1)

    # The lease. `writes` lets the owner recognise its own commit after a lost acknowledgement.
    epoch = models.BigIntegerField(default=0)
    writes = models.BigIntegerField(default=0)
    owner = models.TextField(blank=True, default="")
    lease_until = models.DateTimeField(null=True, blank=True)
    # Where a route limits the agent: which of its places this run holds while it is running.
    slot = models.IntegerField(null=True, blank=True)
    # The same, where its tenant has a limit.
    tenant_slot = models.IntegerField(null=True, blank=True)

    # Since its last finished step: crashes with the process to itself, and crashes that may be a neighbour's.
    crashes = models.IntegerField(default=0)
    shared_crashes = models.IntegerField(default=0)
    crashed_in = models.TextField(blank=True, default="")
    had_neighbours = models.BooleanField(default=False)
    isolated = models.BooleanField(default=False)
    timed_out_calls = ArrayField(models.TextField(), default=list, blank=True)

    steps_done = models.BigIntegerField(default=0)
    # How many checkpoints replay must find, so that a deleted one is noticed.
    live_checkpoints = models.BigIntegerField(default=0)
    journal_seconds = models.FloatField(default=0)
    resume_seconds = models.FloatField(default=0)

    objects = Scoped()

    class Meta:
        constraints = (
            models.UniqueConstraint(
                fields=["agent", "key", "tenant", "generation"], condition=~Q(key=""), name="wp_run_key_unique"
            ),
            models.UniqueConstraint(
                fields=["tenant", "tenant_slot"],
                condition=Q(tenant_slot__isnull=False),
                name="wp_run_tenant_slot_unique",
            ),
            models.UniqueConstraint(
                fields=["agent", "slot"], condition=Q(slot__isnull=False), name="wp_run_slot_unique"
            ),
            CheckOnChange(
                condition=Q(status__in=["running", "queued", "succeeded", "cancelled", "handed_over"], reason="")
                | Q(status="blocked", reason__in=BLOCKED_REASONS)
                | Q(status="waiting", reason__in=WAITING_REASONS)
                | Q(status="failed", reason__in=FAILED_REASONS),
                name="run_reason_fits_status",
            ),
            CheckOnChange(
                condition=(Q(status="running", lease_until__isnull=False) & ~Q(owner=""))
                | (~Q(status="running") & Q(lease_until__isnull=True, owner="")),
                name="run_leased_only_while_running",
            ),
            CheckOnChange(
                condition=Q(status__in=FINAL, ended_at__isnull=False)
                | (~Q(status__in=FINAL) & Q(ended_at__isnull=True)),
                name="run_ended_only_when_final",
            ),
            CheckOnChange(
                condition=Q(status="succeeded", result__isnull=False)
                | (~Q(status="succeeded") & Q(result__isnull=True)),
                name="run_result_only_on_success",
            ),
        )
        indexes = (
            models.Index(
                fields=["agent", "version", "isolated", "tenant", "priority", "changed_at"],
                condition=Q(status="queued"),
                name="wp_run_queue",
            ),
            models.Index(fields=["deadline"], condition=Q(ended_at__isnull=True, stop=""), name="wp_run_deadline"),
            models.Index(fields=["status", "reason", "-created_at"], name="wp_run_by_status"),
            models.Index(fields=["agent", "status", "reason", "-created_at"], name="wp_run_by_agent"),
            models.Index(fields=["-created_at"], name="wp_run_newest"),
            models.Index(fields=["first_id"], condition=Q(first_id__isnull=False), name="wp_run_forks"),
            models.Index(
                fields=["chain_id", "link", "created_at"], condition=Q(chain_id__isnull=False), name="wp_run_chain"
            ),
            # Partial, so that a run with no key, no labels and no tenant pays for none of these.
            models.Index(fields=["-created_at", "key"], condition=~Q(key=""), name="wp_run_keyed"),
            GinIndex(
                fields=["labels"],
                opclasses=["jsonb_path_ops"],
                condition=~Q(labels={}),
                gin_pending_list_limit=128,
                name="wp_run_labels",
            ),
            models.Index(
                fields=["status", "reason", "tenant", "-created_at"],
                condition=~Q(tenant=""),
                name="wp_run_tenant_by_status",
            ),
            models.Index(fields=["tenant", "-created_at"], condition=~Q(tenant=""), name="wp_run_tenant_newest"),
            models.Index(fields=["tenant", "agent"], condition=~Q(tenant=""), name="wp_run_tenant_agents"),
            # For the claim. With their condition, old statistics could lead it to the three above, and ended runs.
            models.Index(
                fields=["tenant"], condition=Q(status="queued", tenant__regex="."), name="wp_run_tenant_turns"
            ),
        )

    @property
    def whose(self) -> dict[str, Any]:
        """The fields that every run made from this one inherits."""
        return {"submitted_by_id": self.submitted_by_id, "tenant": self.tenant, "labels": self.labels}

    def __str__(self) -> str:
        return f"{self.agent} {self.short_id}"

    @property
    def short_id(self) -> str:
        return str(self.id)[:8]

    @property
    def is_final(self) -> bool:
        return self.status in FINAL

    @property
    def known_id(self) -> uuid.UUID:
        return self.first_id or self.id

    @property
    def chain_start_id(self) -> uuid.UUID:
        """Its own, unless it is in a chain."""
        return self.chain_id or self.id

    @property
    def successor_id(self) -> uuid.UUID:
        """Derived, so that a successor that is made again after a restore has the same effect keys."""
        return uuid.uuid5(self.id, "successor")

    @property
    def tree_id(self) -> uuid.UUID:
        return self.root_id or self.id
