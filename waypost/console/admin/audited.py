"""What every admin page does: it records who changed what, and says whether that reaches runs in flight."""

import json
from collections.abc import Sequence
from datetime import timedelta
from decimal import Decimal
from typing import Any
from urllib.parse import urlencode

from django import forms
from django.contrib import admin
from django.contrib.admin.utils import flatten_fieldsets, label_for_field, lookup_field
from django.contrib.admin.views.main import PAGE_VAR, SEARCH_VAR
from django.contrib.auth.models import Group
from django.db import models
from django.http import Http404, HttpRequest, HttpResponse, QueryDict
from django.shortcuts import redirect
from django.urls import path
from django.utils.safestring import SafeString

from waypost import namesakes
from waypost.approvals import roles
from waypost.console import numbers
from waypost.console.numbers import DurationField, written
from waypost.console.tags import admin_url
from waypost.display.characters import visible
from waypost.runs import codec
from waypost.runs.declarations import registry
from waypost.runs.models import Event, Tenant
from waypost.runs.models.policies import DEFAULT
from waypost.runs.state import events, policies

HISTORY_SHOWN = 20
# Fields and columns that are left out until there is a tenant.
OF_TENANTS = {"tenant", "tenants", "all_tenants", "waypost_tenants"}


class Audited(admin.ModelAdmin):
    purpose = ""
    reach = ""
    # Shown beside the form, with the context of `aside`.
    aside_template = ""
    can_add = True

    actions = None
    view_on_site = False
    list_per_page = 50
    show_full_result_count = False
    change_list_template = "waypost/admin/list.html"
    change_form_template = "waypost/admin/form.html"
    delete_confirmation_template = "waypost/admin/delete.html"
    formfield_overrides = {
        models.DurationField: {"form_class": DurationField},
        models.IntegerField: {"form_class": numbers.WholeNumberField, "widget": forms.TextInput},
        models.BigIntegerField: {"form_class": numbers.WholeNumberField, "widget": forms.TextInput},
        models.FloatField: {"form_class": numbers.FloatField, "widget": forms.TextInput},
        models.DecimalField: {"form_class": numbers.DollarsField, "widget": forms.TextInput},
        models.TextField: {"widget": forms.TextInput},
        models.URLField: {"widget": forms.URLInput},
        models.JSONField: {"widget": forms.Textarea({"rows": 3, "class": "mono"})},
        models.ManyToManyField: {"widget": forms.CheckboxSelectMultiple},
    }

    def why_fixed(self, row: Any) -> str:
        """Why this row cannot be renamed or deleted; empty if it can."""
        return ""

    def warnings(self, row: Any) -> list[str]:
        """What is valid, but probably not meant."""
        return []

    def prepare(self, rows: Sequence[Any]) -> None:
        """Loads at once what the list's columns need."""

    def is_listed(self) -> bool:
        return True

    def aside(self, row: Any) -> dict[str, Any]:
        return {}

    def snapshot(self, row: Any) -> dict[str, str]:
        """The row's settings as text, by label."""
        names = {*flatten_fieldsets(self._offered_fieldsets())}
        fields = [field for field in (*self.opts.fields, *self.opts.many_to_many) if field.name in names]
        return {str(field.verbose_name): _shown(row, field) for field in fields}

    def _offered_fieldsets(self) -> Any:
        every: Any = self.fieldsets or ()
        offered = _offered(flatten_fieldsets(every))
        return [(title, {**part, "fields": [one for one in part["fields"] if one in offered]}) for title, part in every]

    def get_fieldsets(self, request: HttpRequest, obj: Any = None) -> Any:
        return self._offered_fieldsets() or super().get_fieldsets(request, obj)

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return self.admin_site.has_permission(request)

    has_change_permission = has_view_permission

    def has_add_permission(self, request: HttpRequest) -> bool:
        return self.can_add and self.admin_site.has_permission(request)

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return self.admin_site.has_permission(request) and not (obj and self.why_fixed(obj))

    def get_urls(self) -> list[Any]:
        pages: dict[str, tuple[str, Any]] = {
            "changelist": ("", self.changelist_view),
            "add": ("add/", self.add_view),
            "delete": ("<path:object_id>/delete/", self.delete_view),
            "change": ("<path:object_id>/change/", self.change_view),
        }
        return [
            path(route, self.admin_site.admin_view(view), name=f"{self.opts.app_label}_{self.opts.model_name}_{page}")
            for page, (route, view) in pages.items()
        ]

    def get_object(self, request: HttpRequest, object_id: str, from_field: str | None = None) -> Any:
        row = super().get_object(request, object_id, from_field)
        if row is not None and request.method == "POST":
            row = self.model._default_manager.select_for_update(no_key=True, of=["self"]).filter(pk=row.pk).first()
        if row is None:
            raise Http404
        return row

    def log_addition(self, *args: Any, **options: Any) -> Any:
        """The audit trail has it. The admin app's log, where there is one, is the host's."""

    log_change = log_deletions = log_addition

    def formfield_for_dbfield(self, db_field: Any, request: HttpRequest, **kwargs: Any) -> Any:
        if db_field.related_model is Group:
            kwargs.setdefault("queryset", roles.known_groups())
        field = super().formfield_for_dbfield(db_field, request, **kwargs)
        if field:
            field.show_hidden_initial = False  # What changed is judged against the row.
        if field and db_field.is_relation:
            field.widget = getattr(field.widget, "widget", field.widget)  # Without the pop-up links.
        return field

    def get_form(self, request: HttpRequest, obj: Any = None, change: bool = False, **kwargs: Any) -> Any:
        base: Any = super().get_form(request, obj, change, **kwargs)
        before, fixed = self.snapshot(obj) if obj else {}, self.why_fixed(obj) if obj else ""

        class Form(base):
            editor, was, seen = request.user, before, codec.fingerprint(before)

            def __init__(self, *args: Any, **options: Any) -> None:
                super().__init__(*args, **options)
                if fixed and "name" in self.fields:
                    self.fields["name"].disabled, self.fields["name"].help_text = True, fixed

            def clean(self) -> Any:
                if self.data.get("seen", self.seen) != self.seen:
                    self.add_error(
                        None,
                        "Somebody changed this after you opened it, so nothing was saved. "
                        "Read the history below; saving again replaces their values with yours.",
                    )
                for name in set(self.changed_data) & set(self.cleaned_data):
                    if problem := namesakes.problem(self.instance, name, self.cleaned_data[name]):
                        self.add_error(name, problem)
                return super().clean()

            def full_clean(self) -> None:
                super().full_clean()
                _mark_fields_of_broken_constraints(self)

        return Form

    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: bool) -> None:
        if not change or form.has_changed():
            obj.save()

    def save_related(self, request: HttpRequest, form: Any, formsets: Any, change: bool) -> None:
        super().save_related(request, form, formsets, change)
        row = self.model._default_manager.get(pk=form.instance.pk)
        changes = [
            [label, form.was.get(label, ""), now]
            for label, now in self.snapshot(row).items()
            if now != form.was.get(label, "")
        ]
        if changes := changes + getattr(form, "unseen_changes", []):
            self._record(request, row, "setting.changed" if change else "setting.added", changes)

    def delete_model(self, request: HttpRequest, obj: Any) -> None:
        changes = [[label, was, ""] for label, was in self.snapshot(obj).items() if was]
        self._record(request, obj, "setting.deleted", changes)
        obj.delete()

    def get_deleted_objects(self, objs: Any, request: HttpRequest) -> Any:
        """Django would load and list every row that is in the way, which may be a million runs."""
        in_the_way = [
            str(link.related_model._meta.verbose_name_plural)
            for link in self.opts.related_objects
            if link.on_delete is models.PROTECT
            and link.related_model._default_manager.filter(**{f"{link.field.name}__in": objs}).exists()
        ]
        return [], {}, set(), sorted(set(in_the_way))

    def _record(self, request: HttpRequest, row: Any, kind: str, changes: list[list[str]]) -> None:
        facts = {"what": self.opts.verbose_name, "name": str(row), "changes": changes}
        events.log(None, kind, self._key(row), actor=request.user.get_username(), **facts)

    def _key(self, row: Any) -> str:
        return f"{self.opts.model_name}:{row.pk}"

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        # Django takes any other parameter for a filter, even one that reads a password's hash letter by letter.
        kept = {name: request.GET[name] for name in (SEARCH_VAR, PAGE_VAR) if name in request.GET}
        request.GET = QueryDict(urlencode(kept))
        response = super().changelist_view(request, extra_context)
        if context := getattr(response, "context_data", None):
            columns = _offered([str(column) for column in self.list_display])
            headings = [label_for_field(column, self.model, self) for column in columns]
            self.prepare(context["cl"].result_list)
            context["headings"] = headings
            context["rows"] = [
                (row, [(heading, self._cell(row, name)) for heading, name in zip(headings, columns, strict=True)][1:])
                for row in context["cl"].result_list
            ]
        return response

    def _cell(self, row: Any, column: str) -> str:
        value = lookup_field(column, row, self)[2]
        return value if isinstance(value, SafeString) else visible("" if value is None else value)

    def render_change_form(self, request: HttpRequest, context: dict[str, Any], *args: Any, **options: Any) -> Any:
        if edited := options.get("obj"):
            # A form that failed has already written into its instance.
            row = self.get_queryset(request).get(pk=edited.pk)
            history = Event.objects.filter(run=None, key=self._key(row)).order_by("-id")[:HISTORY_SHOWN]
            registry.load_if_possible()  # Warnings compare the row with what the code declares.
            context |= {"row": row, "events": history, "warnings": self.warnings(row)} | self.aside(row)
        return super().render_change_form(request, context | {"pages": self}, *args, **options)

    def response_add(self, request: HttpRequest, obj: Any, post_url_continue: str | None = None) -> HttpResponse:
        return self.response_change(request, obj)

    def response_change(self, request: HttpRequest, obj: Any) -> HttpResponse:
        self.message_user(request, f"Saved {self.opts.verbose_name} {obj}. {self.reach}", "success")
        return redirect(admin_url(self.opts, "change", obj.pk))

    def response_delete(self, request: HttpRequest, obj_display: str, obj_id: int) -> HttpResponse:
        self.message_user(request, f"Deleted {self.opts.verbose_name} {obj_display}.", "success")
        return redirect(admin_url(self.opts, "changelist"))


class PolicyAdmin(Audited):
    ordering = ("name",)

    def why_fixed(self, row: Any) -> str:
        return "The default policy cannot be renamed or deleted." if row.name == DEFAULT else ""

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        policies.named(self.model, DEFAULT)
        return super().changelist_view(request, extra_context)


def _offered(names: list[str]) -> list[str]:
    if OF_TENANTS.isdisjoint(names) or Tenant.objects.exists():
        return names
    return [name for name in names if name not in OF_TENANTS]


def _mark_fields_of_broken_constraints(form: Any) -> None:
    """Django reports a constraint for the whole form, even where it is about two fields."""
    for constraint in form.instance._meta.constraints:
        if (problem := constraint.get_violation_error_message()) in form.non_field_errors():
            for name in form.fields.keys() & constraint.condition.referenced_base_fields:
                form.add_error(name, problem)


def _shown(row: Any, field: Any) -> str:
    value = getattr(row, field.name)
    if field.many_to_many:
        return ", ".join(sorted(map(str, value.all())))
    if isinstance(field, models.JSONField):
        return json.dumps(value, ensure_ascii=False, sort_keys=True)
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, timedelta):
        return written(value)
    if isinstance(value, Decimal):
        return numbers.without_padding(value)
    return "" if value is None else str(dict(field.flatchoices).get(value, value))
