from django.urls import include, path

from waypost.console import admin

urlpatterns = [
    path("admin/", admin.site.urls),
    path("api/v1/", include("waypost.api.urls")),
    path("", include("waypost.console.urls")),
]
