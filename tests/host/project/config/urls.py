from django.contrib import admin
from django.contrib.auth.views import LoginView
from django.urls import include, path
from shop import views

urlpatterns = [
    path("", views.home, name="home"),
    path("order/", views.order, name="runs"),
    path("enter/", LoginView.as_view(template_name="enter.html"), name="login"),
    path("admin/", admin.site.urls),
    path("office/agents/", include("waypost.urls")),
]
