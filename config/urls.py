from django.urls import include, path

from waypost.console import problems

urlpatterns = [path("", include("waypost.urls"))]

handler403 = problems.not_allowed
handler404 = problems.not_found
handler500 = problems.server_error
