from django.urls import include, path

from support import views

urlpatterns = [
    path("", views.home),
    path("agents/", include("waypost.urls")),
    path("shops/<slug:shop>/", views.page, name="page"),
    path("shops/<slug:shop>/lines", views.lines),
    path("shops/<slug:shop>/say", views.say),
    path("shops/<slug:shop>/live/<uuid:run>", views.live),
]
