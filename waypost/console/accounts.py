"""Signing in and out, and where a person lands."""

from django.contrib.auth.views import LoginView, LogoutView
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from approvals import roles
from waypost.console.access import require_role


class SignIn(LoginView):
    template_name = "console/login.html"


class SignOut(LogoutView):
    pass


@require_role(roles.VIEWER)
def home(request: HttpRequest) -> HttpResponse:
    return redirect("inbox" if roles.REVIEWER in roles.groups_of(request.user) else "overview")
