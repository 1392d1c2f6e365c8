"""Users, roles, and the groups that approval rules name."""

from typing import Any

from django import forms
from django.contrib import admin
from django.contrib.auth import SESSION_KEY, get_user_model, update_session_auth_hash
from django.contrib.auth.models import Group, User
from django.contrib.auth.password_validation import validate_password
from django.contrib.sessions.models import Session
from django.db.models import Count, Q, QuerySet
from django.http import HttpRequest
from django.utils import timezone

from waypost import namesakes
from waypost.api import tokens
from waypost.approvals import roles, tenant_grants
from waypost.approvals.models import Request, TenantGrant
from waypost.console.admin.audited import Audited
from waypost.console.tags import ago
from waypost.runs import conf
from waypost.runs.state import tenants
from waypost.runs.tenancy import NO_TENANT
from waypost.schedules.models import Schedule

ROLE_POWERS = {
    roles.GROUPS[roles.VIEWER]: "Reads every page but the admin’s",
    roles.GROUPS[roles.REVIEWER]: "Approves, rejects and answers",
    roles.GROUPS[roles.OPERATOR]: "Resumes, pauses and cancels runs, and resolves effects",
    roles.GROUPS[roles.ADMIN]: "Everything, and these settings",
}


LOCKED_OUT = "You would lock yourself out. Another admin can take your role or deactivate you."


def _granted(user: Any) -> list[str]:
    grant = getattr(user, "waypost_tenant_grant", None)
    return grant.tenants if grant else [NO_TENANT]


def sections() -> dict[Any, Any]:
    """A host's accounts and groups open its own doors too, so there only Waypost's roles are ours to give."""
    return {User: UserAdmin, Group: GroupAdmin} if conf.is_standalone() else {get_user_model(): RolesAdmin}


class RolesForm(forms.ModelForm):
    editor: Any
    # A host's user model may have `tenants` of its own, which the form would write to.
    waypost_tenants = forms.MultipleChoiceField(
        label="Tenants",
        required=False,
        widget=forms.CheckboxSelectMultiple,
        help_text="Where the roles count. An admin sees every run.",
    )

    class Meta:
        help_texts = {"username": "", "is_active": "", "groups": "Roles, and the groups that approval rules name."}

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        if not (names := tenants.visible_names()):
            del self.fields["waypost_tenants"]
            return
        field: Any = self.fields["waypost_tenants"]
        field.choices = [
            (TenantGrant.ALL, "All tenants"),
            (NO_TENANT, "Runs with no tenant"),
            *zip(names, names, strict=True),
        ]
        field.initial = _granted(self.instance)

    def clean_groups(self) -> list[Group]:
        """Memberships that the form does not offer stay as they are."""
        offered: Any = self.fields["groups"]
        kept = self.instance.groups.exclude(pk__in=offered.queryset) if self.instance.pk else ()
        return [*self.cleaned_data["groups"], *kept]

    def clean(self) -> Any:
        given = self.cleaned_data
        is_admin = self.instance.is_superuser or roles.GROUPS[roles.ADMIN] in map(str, given.get("groups", ()))
        if self.instance.pk == self.editor.pk:
            for name, is_kept in {"is_active": given.get("is_active", True), "groups": is_admin}.items():
                if not is_kept:
                    self.add_error(name, LOCKED_OUT)
        return super().clean()


class UserForm(RolesForm):
    new_password = forms.CharField(
        required=False,
        strip=False,
        widget=forms.PasswordInput({"autocomplete": "new-password"}),
        help_text="Leave it empty to keep the present one.",
    )

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        if not self.instance.pk:
            self.fields["new_password"].required, self.fields["new_password"].help_text = True, ""
            return
        self.fields["username"].disabled = True  # The audit trail knows people by name.
        if self.instance.is_superuser and not self.editor.is_superuser:
            for name in ("email", "new_password", "is_active"):
                self.fields[name].disabled, self.fields[name].help_text = True, "Only a superuser may change this."

    def clean_new_password(self) -> str:
        if password := self.cleaned_data["new_password"]:
            validate_password(password, self.instance)
        return password

    def clean(self) -> Any:
        if password := self.cleaned_data.get("new_password"):
            self.instance.set_password(password)
            self.unseen_changes = [["password", "(hidden)", "(new)"]]
        return super().clean()


class PeopleAdmin(Audited):
    reach = "A change applies from the person’s next click. Votes that they have cast still count."
    aside_template = "waypost/admin/roles.html"

    def get_queryset(self, request: HttpRequest) -> QuerySet[Any]:
        return super().get_queryset(request).prefetch_related("groups").select_related("waypost_tenant_grant")

    @admin.display(description="Tenants")
    def waypost_tenants(self, user: Any) -> str:
        is_admin = user.is_superuser or roles.GROUPS[roles.ADMIN] in map(str, user.groups.all())
        return tenant_grants.in_words([TenantGrant.ALL] if is_admin else _granted(user))

    def snapshot(self, row: Any) -> dict[str, str]:
        where = {"tenants": tenant_grants.in_words(_granted(row))} if tenants.visible_names() else {}
        return super().snapshot(row) | where

    def save_related(self, request: HttpRequest, form: Any, formsets: Any, change: bool) -> None:
        if "waypost_tenants" in form.changed_data:
            tenant_grants.store(form.instance, form.cleaned_data["waypost_tenants"])
        super().save_related(request, form, formsets, change)

    def roles_and_groups(self, user: Any) -> str:
        names = sorted(group.name for group in user.groups.all() if group.name not in roles.ROLES)
        return ", ".join(names + ["superuser"] * user.is_superuser) or "None"

    def state(self, user: Any) -> str:
        return "Active" if user.is_active else "Deactivated"

    def last_signed_in(self, user: Any) -> str:
        return ago(user.last_login) or "Never"

    def why_fixed(self, row: Any) -> str:
        return "Decisions and runs name their people, so a user is deactivated and never deleted."

    def warnings(self, row: Any) -> list[str]:
        found = []
        if row.is_superuser:
            found.append(f"{row} is a Django superuser, and so an admin whatever groups are ticked.")
        elif row.is_active and not roles.has_role(row, roles.VIEWER):
            found.append(f"{row} has no role, and so can open no page.")
        if stopped := [one.name for one in _schedules(row) if one.is_orphaned]:
            found.append(f"These schedules of {row} start no runs until an admin saves them: {', '.join(stopped)}.")
        return found

    def aside(self, row: Any) -> dict[str, Any]:
        return {"powers": ROLE_POWERS.items(), "schedules": _schedules(row)}


class RolesAdmin(PeopleAdmin):
    purpose = "Who has which of Waypost’s roles. Search by the whole sign-in name for somebody who has none yet."

    can_add = False
    form = RolesForm
    ordering = (get_user_model().USERNAME_FIELD,)
    list_display = (*ordering, "roles_and_groups", "waypost_tenants", "state", "last_signed_in")
    search_fields = ordering
    fieldsets = ((None, {"fields": ("groups", "waypost_tenants")}),)

    def get_search_results(self, request: HttpRequest, queryset: Any, search_term: str) -> tuple[Any, bool]:
        """The project's other users are not ours to list."""
        named = queryset.filter(**{f"{self.model.USERNAME_FIELD}__iexact": search_term.strip()})
        return named | super().get_search_results(request, queryset & roles.holders(), search_term)[0], False

    def formfield_for_dbfield(self, db_field: Any, request: HttpRequest, **kwargs: Any) -> Any:
        offered = roles.known_groups().filter(name__in=roles.GROUPS.values())
        kwargs |= {"queryset": offered, "label": "Roles", "help_text": "Other groups are given in the project itself."}
        return super().formfield_for_dbfield(db_field, request, **kwargs)

    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: bool) -> None:
        """The user's own row is the project's."""


class UserAdmin(PeopleAdmin):
    purpose = "Who may sign in, and with which roles."

    form = UserForm
    ordering = ("username",)
    list_display = ("username", "email", "roles_and_groups", "waypost_tenants", "state", "last_signed_in")
    search_fields = ("username", "email")
    fieldsets = (
        (None, {"fields": ("username", "email", "new_password", "is_active")}),
        ("Access", {"fields": ("groups", "waypost_tenants")}),
    )

    def warnings(self, row: User) -> list[str]:
        others = namesakes.of(row, "username", row.username)
        return super().warnings(row) + [f"{name} is another account, with a vote of its own." for name in others]

    def save_model(self, request: HttpRequest, obj: User, form: Any, change: bool) -> None:
        from axes.utils import reset  # A host project does not install this app.

        # On the way back too, since something else may have deactivated them.
        if change and "is_active" in form.changed_data:
            _end_sessions(obj)
            tokens.revoke_all(obj, actor=request.user.get_username())
        super().save_model(request, obj, form, change)
        if form.cleaned_data["new_password"]:
            reset(username=obj.username)
            if obj.pk == request.user.pk:
                update_session_auth_hash(request, obj)


def _end_sessions(user: User) -> None:
    live = Session.objects.filter(expire_date__gt=timezone.now()).iterator()
    Session.objects.filter(
        pk__in=[one.pk for one in live if one.get_decoded().get(SESSION_KEY) == str(user.pk)]
    ).delete()


def _schedules(owner: Any) -> QuerySet[Schedule]:
    return Schedule.objects.filter(owner=owner, enabled=True).order_by("name")


class GroupForm(forms.ModelForm):
    def clean_name(self) -> str:
        if (name := self.cleaned_data["name"]) in roles.ROLES:
            raise forms.ValidationError(f"That is a role, whose group is {roles.GROUPS[name]}.")
        return name


class GroupAdmin(Audited):
    purpose = "The four roles, and further groups for approval rules to name."
    reach = "Members are chosen on each user’s page, and count at once, also for requests that already wait."

    form = GroupForm
    ordering = ("name",)
    list_display = ("name", "meaning", "active_members")
    fieldsets = ((None, {"fields": ("name",)}),)

    def get_queryset(self, request: HttpRequest) -> QuerySet[Group]:
        return roles.known_groups().annotate(active=Count("user", filter=Q(user__is_active=True)))

    def meaning(self, group: Group) -> str:
        return f"Role: {ROLE_POWERS[group.name].lower()}" if group.name in ROLE_POWERS else "For approval rules"

    def active_members(self, group: Any) -> int:
        return group.active

    def why_fixed(self, row: Group) -> str:
        name = row.name
        if name in ROLE_POWERS:
            return "A role cannot be renamed or deleted."
        needs = [{"group": name}]
        named = Q(requirements__contains=needs) | Q(deadlines__contains=needs) | Q(escalated_to__contains=[name])
        if Request.objects.filter(named, status=Request.Status.PENDING).exists():
            return "Requests wait for this group, so it cannot be renamed or deleted until they are decided."
        return ""
