import os
import re
from typing import Any, Self
from urllib.parse import urlsplit

from django.core.exceptions import ValidationError
from django.core.validators import MinValueValidator
from django.db import models
from django.db.models import Q

from waypost.runs import limits
from waypost.runs.models.policies import money_field
from waypost.runs.text import without_credentials
from waypost.tools.models.provider import Provider

# Whoever edits a model must not be able to send just any secret of the worker's to an address of their choice.
KEY_VARIABLE = re.compile(r"(?!SECRET_KEY$|WAYPOST_)[A-Za-z_][A-Za-z0-9_]*_(KEY|TOKEN)(_[A-Za-z0-9_]+)?")
VENDOR_ADDRESSES = {"openai": "https://api.openai.com/v1", "anthropic": "https://api.anthropic.com"}


class LanguageModel(models.Model):
    """What a name such as `default` or `planner` stands for. Read at each call, so a change reaches runs in flight."""

    class Api(models.TextChoices):
        OPENAI = "openai", "OpenAI"
        ANTHROPIC = "anthropic", "Anthropic"
        OLLAMA = "ollama", "Ollama"
        VLLM = "vllm", "vLLM"
        COMPATIBLE = "openai-compatible", "Another OpenAI-compatible server, such as llama.cpp"
        OPENAI_CHAT = "openai-chat", "OpenAI, always through Chat Completions"
        OPENAI_RESPONSES = "openai-responses", "OpenAI, always through Responses"

    name = models.SlugField(max_length=100, unique=True, help_text="What agents pass as model=.")
    provider = models.TextField(choices=Api)
    model_id = models.CharField("model id", max_length=200, help_text="The provider's name for it, such as gpt-5-mini.")
    base_url = models.CharField(
        "base URL",
        max_length=500,
        blank=True,
        default="",
        help_text="Such as http://localhost:11434/v1. Empty means the provider's usual variable, or its own address.",
    )
    api_key_env = models.CharField(
        "key variable",
        max_length=100,
        blank=True,
        default="",
        help_text="The name of the workers' environment variable that holds the key, never the key itself. "
        "Empty means the provider's usual variable or, with a base URL here, no key.",
    )
    context_size = models.PositiveIntegerField(
        null=True,
        blank=True,
        validators=[MinValueValidator(1)],
        help_text="Tokens that fit in one request. Empty means the published figure, if there is one.",
    )
    max_tokens = models.PositiveIntegerField(
        null=True,
        blank=True,
        validators=[MinValueValidator(1)],
        help_text="The longest answer, where a call sets none. Empty means 8,192, or a quarter of a small context.",
    )
    input_price = money_field(
        null=True,
        blank=True,
        help_text="US dollars per million input tokens; 0 for a local model. Empty means the published price.",
    )
    output_price = money_field(null=True, blank=True, help_text="US dollars per million output tokens.")
    fallback = models.ForeignKey(
        "self",
        models.SET_NULL,
        null=True,
        blank=True,
        related_name="+",
        help_text="Called while this one's service is down or refuses the account, or if only its context is enough.",
    )
    service = models.ForeignKey(
        Provider,
        models.SET_NULL,
        null=True,
        blank=True,
        related_name="language_models",
        help_text="Whose rate limits and outages it shares. Empty means those of models with its address and key.",
    )
    transcripts = models.BooleanField(
        "keep transcripts",
        default=True,
        db_default=True,
        help_text="Keep what each request showed this model, and its reply, for as long as the run is kept.",
    )

    class Meta:
        verbose_name = "model"
        ordering = ("name",)
        constraints = (
            models.CheckConstraint(
                condition=Q(input_price__isnull=True, output_price__isnull=True)
                | Q(input_price__isnull=False, output_price__isnull=False, input_price__gte=0, output_price__gte=0),
                name="model_prices_both_or_neither",
                violation_error_message="Give both prices, or neither. Neither can be negative.",
            ),
        )

    def __str__(self) -> str:
        return self.name

    @classmethod
    def from_db(cls, *args: Any, **options: Any) -> Self:
        """A row that 0.1.0 stored may hold a key."""
        row = super().from_db(*args, **options)
        if "base_url" in vars(row):
            row.base_url = without_credentials(row.base_url)
        return row

    def clean(self) -> None:
        problems = {}
        if holds_credentials(self.base_url):
            problems["base_url"] = (
                "It must hold no user name, password or key, and no query but api-version. "
                "Put the key in a variable of the workers, and name that as the key variable (api_key_env)."
            )
        elif self.base_url and not is_address(self.base_url):
            problems["base_url"] = "It must look like https://host/v1."
        if not self.base_url and self.provider == self.Api.COMPATIBLE:
            problems["base_url"] = "An OpenAI-compatible server needs its address."
        if self.api_key_env and not KEY_VARIABLE.fullmatch(self.api_key_env):
            problems["api_key_env"] = (
                "Give the name of a variable, not the key: one with _KEY or _TOKEN in it, and not one of Waypost's own."
            )
        if self.pk and self.fallback and self.pk in [one.pk for one in self.fallback.with_fallbacks()]:
            problems["fallback"] = "The fallbacks would lead back to this model."
        if self.max_tokens and self.context_size and self.max_tokens >= self.context_size:
            problems["max_tokens"] = "It must leave room for the prompt in the context size."
            problems["context_size"] = "It must be larger than the longest answer."
        if problems:
            raise ValidationError(problems)

    @property
    def spec(self) -> str:
        return f"{self.provider}:{self.model_id}"

    @property
    def vendor(self) -> str:
        return "openai" if self.provider in (self.Api.OPENAI_CHAT, self.Api.OPENAI_RESPONSES) else self.provider

    @property
    def address(self) -> str:
        """Empty for the vendor's own."""
        return self.base_url or os.environ.get(f"{self.vendor.upper()}_BASE_URL", "").strip()

    @property
    def is_at_vendor(self) -> bool:
        """Whether it is called at its vendor's own address, or where the vendor's variable says that is."""
        if self.vendor not in VENDOR_ADDRESSES:
            return False
        known = (VENDOR_ADDRESSES[self.vendor], os.environ.get(f"{self.vendor.upper()}_BASE_URL", "").strip())
        return not self.base_url or self.base_url.rstrip("/") in [one.rstrip("/") for one in known]

    @property
    def key_variable(self) -> str:
        """A vendor's key goes to an address in this row only if the row names it."""
        return self.api_key_env or ("" if self.base_url else f"{self.vendor.upper()}_API_KEY")

    @property
    def service_name(self) -> str:
        if self.service:
            return self.service.name
        place = urlsplit(self.address).netloc.rpartition("@")[2] or self.vendor
        usual = self.api_key_env in ("", f"{self.vendor.upper()}_API_KEY")
        return (place if usual else f"{place}/{self.api_key_env}")[: limits.NAME_CHARACTERS]

    def with_fallbacks(self) -> list["LanguageModel"]:
        chain = [self]
        while (following := chain[-1].fallback) and following not in chain:
            chain.append(following)
        return chain


def holds_credentials(address: str) -> bool:
    return "***" in without_credentials(address)


def is_address(text: str) -> bool:
    try:
        parts = urlsplit(text)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
