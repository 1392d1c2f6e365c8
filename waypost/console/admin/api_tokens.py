"""API tokens. They are made by a command, so that no page ever holds a secret."""

from typing import Any

from django import forms
from django.contrib.auth import get_user_model
from django.db.models import QuerySet
from django.http import HttpRequest

from waypost.api import tokens
from waypost.api.models import Token
from waypost.console.admin.audited import Audited
from waypost.console.tags import ago
from waypost.runs import conf


class TokenForm(forms.ModelForm):
    revoked = forms.BooleanField(required=False, help_text="This cannot be taken back.")

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.fields["revoked"].initial = self.fields["revoked"].disabled = self.instance.revoked_at is not None


class TokenAdmin(Audited):
    purpose = f"Programs that act as a user. The command “{conf.program()} token add” makes one."
    reach = "A revoked token fails from its next request."
    aside_template = "waypost/admin/token.html"

    can_add = False
    form = TokenForm
    ordering = ("-id",)
    list_display = ("name", "user", "state", "last_used")
    search_fields = ("name", "prefix", f"user__{get_user_model().USERNAME_FIELD}")
    fieldsets = ((None, {"fields": ("name", "revoked")}),)

    def get_queryset(self, request: HttpRequest) -> QuerySet[Token]:
        return tokens.everything().order_by("-id")

    def state(self, token: Any) -> str:
        return tokens.state(token, token.now).capitalize()

    def last_used(self, token: Token) -> str:
        return ago(token.used_at) or "Never"

    def why_fixed(self, row: Token) -> str:
        return "The audit trail names a token, so it is revoked and never renamed or deleted."

    def aside(self, row: Token) -> dict[str, Any]:
        return {"state": self.state(row)}

    def save_model(self, request: HttpRequest, obj: Token, form: Any, change: bool) -> None:
        if form.cleaned_data["revoked"] and not obj.revoked_at:
            tokens.revoke(obj, actor=request.user.get_username())
