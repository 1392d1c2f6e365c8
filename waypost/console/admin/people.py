"""Users, roles, and the groups that approval rules name."""

from typing import Any

from django import forms
from django.contrib import admin
from django.contrib.auth import update_session_auth_hash
from django.contrib.auth.models import Group, User
from django.contrib.auth.password_validation import validate_password
from django.db.models import Count, Q, QuerySet
from django.http import HttpRequest

from waypost.approvals import roles
from waypost.approvals.models import Request
from waypost.console.admin.audited import Audited
from waypost.schedules.models import Schedule
from waypost.templatetags.console import ago

ROLE_POWERS = {
    roles.VIEWER: "Reads every page but the admin’s",
    roles.REVIEWER: "Approves, rejects and answers",
    roles.OPERATOR: "Resumes, pauses and cancels runs, and resolves effects",
    roles.ADMIN: "Everything, and these settings",
}


class UserForm(forms.ModelForm):
    editor: User

    new_password = forms.CharField(
        required=False,
        strip=False,
        widget=forms.PasswordInput({"autocomplete": "new-password"}),
        help_text="Leave it empty to keep the present one.",
    )

    class Meta:
        help_texts = {"username": "", "is_active": "", "groups": "Roles, and the groups that approval rules name."}

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        if not self.instance.pk:
            self.fields["new_password"].required, self.fields["new_password"].help_text = True, ""

    def clean_new_password(self) -> str:
        if password := self.cleaned_data["new_password"]:
            validate_password(password, self.instance)
        return password

    def clean(self) -> Any:
        given = self.cleaned_data
        self.instance.is_staff = self.instance.is_superuser or roles.ADMIN in map(str, given.get("groups", ()))
        if self.instance.pk == self.editor.pk and not (given.get("is_active") and self.instance.is_staff):
            self.add_error(None, "You would lock yourself out. Another admin can take your role or deactivate you.")
        if password := given.get("new_password"):
            self.instance.set_password(password)
            self.unseen_changes = [["password", "(hidden)", "(new)"]]
        return super().clean()


class UserAdmin(Audited):
    purpose = "Who may sign in, and with which roles."
    reach = "A change applies from the person’s next click. Votes that they have cast still count."
    aside_template = "console/admin/roles.html"

    form = UserForm
    ordering = ("username",)
    list_display = ("username", "email", "memberships", "state", "last_signed_in")
    search_fields = ("username", "email")
    fieldsets = (
        (None, {"fields": ("username", "email", "new_password", "is_active")}),
        ("Access", {"fields": ("groups",)}),
    )

    def get_queryset(self, request: HttpRequest) -> QuerySet[User]:
        return super().get_queryset(request).prefetch_related("groups")

    @admin.display(description="Roles and groups")
    def memberships(self, user: User) -> str:
        return ", ".join(sorted(map(str, user.groups.all())) + ["superuser"] * user.is_superuser) or "None"

    @admin.display(description="State")
    def state(self, user: User) -> str:
        return "Active" if user.is_active else "Deactivated"

    @admin.display(description="Last signed in")
    def last_signed_in(self, user: User) -> str:
        return ago(user.last_login) or "Never"

    def why_fixed(self, row: User) -> str:
        return "Decisions and runs name their people, so a user is deactivated and never deleted."

    def get_form(self, request: HttpRequest, obj: Any = None, change: bool = False, **kwargs: Any) -> Any:
        form = super().get_form(request, obj, change, **kwargs)
        # The audit trail knows people by name.
        form.base_fields["username"].disabled = obj is not None
        return form

    def warnings(self, row: User) -> list[str]:
        found = []
        if row.is_superuser:
            found.append(f"{row} is a Django superuser, and so an admin whatever groups are ticked.")
        elif row.is_active and not roles.has_role(row, roles.VIEWER):
            found.append(f"{row} has no role, and so can open no page.")
        if stopped := [one.name for one in _schedules(row) if one.is_orphaned]:
            found.append(f"These schedules of {row} start no runs until an admin saves them: {', '.join(stopped)}.")
        return found

    def aside(self, row: User) -> dict[str, Any]:
        return {"powers": ROLE_POWERS.items(), "schedules": _schedules(row)}

    def save_model(self, request: HttpRequest, obj: User, form: Any, change: bool) -> None:
        super().save_model(request, obj, form, change)
        if obj.pk == request.user.pk:
            update_session_auth_hash(request, obj)


def _schedules(owner: Any) -> QuerySet[Schedule]:
    return owner.schedules.filter(enabled=True).order_by("name")


class GroupAdmin(Audited):
    purpose = "The four roles, and further groups for approval rules to name."
    reach = "Members are chosen on each user’s page, and count at once, also for requests that already wait."

    ordering = ("name",)
    list_display = ("name", "meaning", "members")
    fieldsets = ((None, {"fields": ("name",)}),)

    def get_queryset(self, request: HttpRequest) -> QuerySet[Group]:
        return super().get_queryset(request).annotate(active=Count("user", filter=Q(user__is_active=True)))

    @admin.display(description="Meaning")
    def meaning(self, group: Group) -> str:
        return f"Role: {ROLE_POWERS[group.name].lower()}" if group.name in ROLE_POWERS else "For approval rules"

    @admin.display(description="Active members")
    def members(self, group: Any) -> int:
        return group.active

    def why_fixed(self, row: Group) -> str:
        name = row.name
        if name in roles.ROLES:
            return "A role cannot be renamed or deleted."
        needs = [{"group": name}]
        named = Q(requirements__contains=needs) | Q(deadlines__contains=needs) | Q(escalated_to__contains=[name])
        if Request.objects.filter(named, status=Request.Status.PENDING).exists():
            return "Requests wait for this group, so it cannot be renamed or deleted until they are decided."
        return ""
