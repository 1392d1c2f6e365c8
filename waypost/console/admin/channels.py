"""Notification channels, with their recent messages."""

from collections.abc import Sequence
from typing import Any

from django.db.models import Count, Q
from django.http import HttpRequest, HttpResponse

from waypost.console.admin.audited import Audited
from waypost.console.tags import badge
from waypost.display.text import plural
from waypost.notify import courier, digests
from waypost.notify.models import Channel, Message
from waypost.runs.errors import Refused
from waypost.runs.models import Worker

MESSAGES_SHOWN = 10
TROUBLE = Q(status=Message.Status.FAILED) | (Q(status=Message.Status.PENDING) & ~Q(error__in=["", courier.UNCONFIRMED]))


class ChannelAdmin(Audited):
    purpose = "Who is told, and how, when a run needs a person."
    reach = "A channel hears of what happens from now on. Messages that wait go out with its new settings."
    aside_template = "waypost/admin/channel.html"

    ordering = ("name",)
    list_display = ("name", "tenants", "goes_to", "state")
    fieldsets = (
        (None, {"fields": ("name", "kind", "enabled", "tenant", "all_tenants")}),
        ("For mail", {"fields": ("addresses", "to_people")}),
        ("For Apprise or a webhook", {"fields": ("variable", "url")}),
        (
            "What it tells",
            {"fields": ("on_request", "on_escalation", "on_block", "on_failure", "on_budget", "on_duplicate")},
        ),
        ("Digests", {"fields": ("quiet_time",)}),
    )

    def prepare(self, rows: Sequence[Any]) -> None:
        troubled = Message.objects.filter(TROUBLE).values_list("channel").annotate(count=Count("id"))
        counts = dict(troubled)
        for row in rows:
            row.undelivered = counts.get(row.id, 0)

    def tenants(self, channel: Channel) -> str:
        return "All" if channel.all_tenants else channel.tenant_id or "Runs with no tenant"

    def goes_to(self, channel: Channel) -> str:
        if channel.kind == Channel.Kind.MAIL:
            return ", ".join(["The people who can act"] * channel.to_people + channel.recipients)
        return channel.url or f"The Apprise URL in {channel.variable}"

    def state(self, channel: Any) -> str:
        if channel.enabled and channel.undelivered:
            return badge("failed", f"{channel.undelivered:,} undelivered")
        return badge("success", "on") if channel.enabled else badge("off")

    def aside(self, row: Channel) -> dict[str, Any]:
        newest = row.messages.defer("body").order_by("-created_at")
        troubled = list(newest.filter(TROUBLE)[:MESSAGES_SHOWN])
        return {"troubled": troubled, "recent": troubled + list(newest.exclude(TROUBLE)[:MESSAGES_SHOWN])}

    def warnings(self, row: Channel) -> list[str]:
        return [] if Worker.objects.alive().exists() else ["No worker is running, so nothing is sent until one starts."]

    def response_change(self, request: HttpRequest, obj: Channel) -> HttpResponse:
        """The buttons beside the messages send this form too, so they use the settings that are on the screen."""
        saved = super().response_change(request, obj)
        if not (wanted := request.POST.get("send")):
            return saved
        try:
            if wanted == "again":
                queued = plural(courier.send_again(obj), "message")
            else:
                digests.add_test(obj, request.user)
                queued = "a test message"
            self.message_user(request, f"Queued {queued} for a worker. Reload to see what became of it.", "success")
        except Refused as error:
            self.message_user(request, str(error), "error")
        return saved
