from django.urls import include, path

from waypost.console import accounts

urlpatterns = [
    path("", accounts.home, name="home"),
    path("login/", accounts.SignIn.as_view(), name="login"),
    path("logout/", accounts.SignOut.as_view(), name="logout"),
    path("", include("waypost.console.ops_urls")),
]
