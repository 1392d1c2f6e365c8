from django.urls import include, path

from waypost.console import admin
from waypost.telemetry.metrics import metrics

urlpatterns = [
    path("admin/", admin.site.urls),
    path("metrics", metrics, name="metrics"),
    path("api/v1/", include("waypost.api.urls")),
    path("", include("waypost.console.urls")),
]
