"""The console and the API, for `include("waypost.urls")` under any prefix."""

from django.urls import include, path

from waypost.console import admin
from waypost.telemetry.metrics import metrics

app_name = "waypost"
urlpatterns = [
    path("admin/", admin.site.urls),
    path("metrics", metrics, name="metrics"),
    path("api/v1/", include("waypost.api.urls")),
    path("", include("waypost.console.urls")),
]
