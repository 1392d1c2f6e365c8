from django.apps import AppConfig


class ApiConfig(AppConfig):
    name = "waypost.api"
    verbose_name = "API"
