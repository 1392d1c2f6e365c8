"""Models, and the providers behind models and tools."""

from typing import Any

from django.contrib import admin
from django.http import HttpRequest

from waypost.console.admin.audited import Audited
from waypost.console.tags import badge
from waypost.runs.budgets import dollars
from waypost.runs.models import Charge
from waypost.tools.llm.catalog import Entry, providers_in_use
from waypost.tools.models import LanguageModel, Provider


class ModelAdmin(Audited):
    purpose = "What each name that agents pass as model= stands for, and what it costs."
    reach = "A change reaches runs in flight at their next model call. Recorded answers stay as they are."

    list_display = ("name", "stands_for", "per_million_tokens", "fallback", "service")
    list_select_related = ("fallback", "service")
    fieldsets = (
        (None, {"fields": ("name", "provider", "model_id")}),
        ("Where it is", {"fields": ("base_url", "api_key_env", "service")}),
        ("Size and price", {"fields": ("context_size", "max_tokens", "input_price", "output_price")}),
        ("When it cannot answer", {"fields": ("fallback",)}),
        ("What is kept", {"fields": ("transcripts",)}),
    )

    def get_deleted_objects(self, objs: Any, request: HttpRequest) -> Any:
        relying = ", ".join(LanguageModel.objects.filter(fallback__in=objs).values_list("name", flat=True))
        return [], {}, set(), [f"the models that have it as their fallback ({relying})"] if relying else []

    def stands_for(self, model: LanguageModel) -> str:
        return model.spec

    def per_million_tokens(self, model: LanguageModel) -> str:
        if model.input_price is not None and model.output_price is not None:
            return f"{dollars(model.input_price)} in, {dollars(model.output_price)} out"
        if published := Entry.of(model).prices_per_million():
            return f"{dollars(published[0])} in, {dollars(published[1])} out, as published"
        return badge("error", "No known price, so its calls block")


class ProviderAdmin(Audited):
    purpose = "Rate limits for the services that models and tools call. Each appears here at its first call."
    reach = "A change reaches runs in flight at their next call, on all workers."

    list_display = ("name", "health", "max_per_minute", "max_concurrent")
    fieldsets = ((None, {"fields": ("name", "max_per_minute", "max_concurrent")}),)

    @admin.display(description="State")
    def health(self, provider: Provider) -> str:
        return badge(provider.state, provider.get_state_display())

    def why_fixed(self, row: Provider) -> str:
        return "Calls find their provider by this name, so it cannot be renamed or deleted."

    def warnings(self, row: Provider) -> list[str]:
        if row.state != Provider.State.OK:
            return [f"{row.get_state_display()}: {row.detail}"]
        if row.name in providers_in_use() or Charge.objects.filter(provider=row.name).exists():
            return []
        return [f"The console knows no tool or model that calls {row.name}, so these limits may never apply."]
