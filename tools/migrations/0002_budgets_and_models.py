import django.core.validators
import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("tools", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="Provider",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "name",
                    models.CharField(
                        help_text="What tools pass as provider=, or a model's service.", max_length=200, unique=True
                    ),
                ),
                (
                    "max_per_minute",
                    models.PositiveIntegerField(
                        blank=True,
                        help_text="Calls that may start in any 60 seconds, over all workers. Empty means no limit.",
                        null=True,
                        validators=[django.core.validators.MinValueValidator(1)],
                        verbose_name="calls per minute",
                    ),
                ),
                (
                    "max_concurrent",
                    models.PositiveIntegerField(
                        blank=True,
                        help_text="Calls that may be under way at once, over all workers. Empty means no limit.",
                        null=True,
                        validators=[django.core.validators.MinValueValidator(1)],
                        verbose_name="calls at once",
                    ),
                ),
                (
                    "state",
                    models.TextField(
                        choices=[
                            ("ok", "Working"),
                            ("throttled", "Throttled"),
                            ("down", "Down"),
                            ("suspended", "Needs an operator"),
                        ],
                        default="ok",
                        editable=False,
                    ),
                ),
                ("detail", models.TextField(blank=True, default="", editable=False)),
                ("since", models.DateTimeField(editable=False, null=True)),
                ("retry_at", models.DateTimeField(editable=False, null=True)),
                ("failures", models.PositiveIntegerField(default=0, editable=False)),
                ("last_failed_call", models.TextField(blank=True, default="", editable=False)),
                ("ramp", models.PositiveIntegerField(editable=False, null=True)),
            ],
            options={
                "ordering": ("name",),
                "constraints": [
                    models.CheckConstraint(
                        condition=models.Q(("max_concurrent__gte", 1), ("max_per_minute__gte", 1)),
                        name="provider_limits_positive",
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="LanguageModel",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.SlugField(help_text="What agents pass as model=.", max_length=100, unique=True)),
                (
                    "provider",
                    models.TextField(
                        choices=[
                            ("openai", "OpenAI"),
                            ("anthropic", "Anthropic"),
                            ("ollama", "Ollama"),
                            ("vllm", "vLLM"),
                            ("openai-compatible", "Another OpenAI-compatible server, such as llama.cpp"),
                            ("openai-chat", "OpenAI, always through Chat Completions"),
                            ("openai-responses", "OpenAI, always through Responses"),
                        ]
                    ),
                ),
                (
                    "model_id",
                    models.CharField(
                        help_text="The provider's name for it, such as gpt-5-mini.",
                        max_length=200,
                        verbose_name="model id",
                    ),
                ),
                (
                    "base_url",
                    models.CharField(
                        blank=True,
                        default="",
                        help_text="Such as http://localhost:11434/v1. Empty means the provider's usual variable, or its own address.",
                        max_length=500,
                        verbose_name="base URL",
                    ),
                ),
                (
                    "api_key_env",
                    models.CharField(
                        blank=True,
                        default="",
                        help_text="The name of the workers' environment variable that holds the key, never the key itself. Empty means the provider's usual variable or, with a base URL here, no key.",
                        max_length=100,
                        verbose_name="key variable",
                    ),
                ),
                (
                    "context_size",
                    models.PositiveIntegerField(
                        blank=True,
                        help_text="Tokens that fit in one request. Empty means the published figure, if there is one.",
                        null=True,
                        validators=[django.core.validators.MinValueValidator(1)],
                    ),
                ),
                (
                    "max_tokens",
                    models.PositiveIntegerField(
                        blank=True,
                        help_text="The longest answer, where a call sets none. Empty means 8,192, or a quarter of a small context.",
                        null=True,
                        validators=[django.core.validators.MinValueValidator(1)],
                    ),
                ),
                (
                    "input_price",
                    models.DecimalField(
                        blank=True,
                        decimal_places=9,
                        help_text="US dollars per million input tokens; 0 for a local model. Empty means the published price.",
                        max_digits=21,
                        null=True,
                        validators=[django.core.validators.MinValueValidator(0)],
                    ),
                ),
                (
                    "output_price",
                    models.DecimalField(
                        blank=True,
                        decimal_places=9,
                        help_text="US dollars per million output tokens.",
                        max_digits=21,
                        null=True,
                        validators=[django.core.validators.MinValueValidator(0)],
                    ),
                ),
                (
                    "fallback",
                    models.ForeignKey(
                        blank=True,
                        help_text="Called while this one's service is down or refuses the account, or if only its context is enough.",
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to="tools.languagemodel",
                    ),
                ),
                (
                    "service",
                    models.ForeignKey(
                        blank=True,
                        help_text="Whose rate limits and outages it shares. Empty means those of models with its address and key.",
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="language_models",
                        to="tools.provider",
                    ),
                ),
            ],
            options={
                "verbose_name": "model",
                "ordering": ("name",),
                "constraints": [
                    models.CheckConstraint(
                        condition=models.Q(
                            models.Q(("input_price__isnull", True), ("output_price__isnull", True)),
                            models.Q(
                                ("input_price__gte", 0),
                                ("input_price__isnull", False),
                                ("output_price__gte", 0),
                                ("output_price__isnull", False),
                            ),
                            _connector="OR",
                        ),
                        name="model_prices_both_or_neither",
                        violation_error_message="Give both prices, or neither. Neither can be negative.",
                    )
                ],
            },
        ),
    ]
