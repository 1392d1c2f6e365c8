"""Signing in and out, changing one's password, and where a person lands."""

from typing import Any

from django import forms
from django.contrib import messages
from django.contrib.auth import authenticate, update_session_auth_hash
from django.contrib.auth.forms import PasswordChangeForm
from django.contrib.auth.views import LoginView
from django.core.exceptions import PermissionDenied
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from waypost.approvals import roles
from waypost.console import sso
from waypost.console.access import require_role
from waypost.runs.state import events

sign_in = LoginView.as_view(template_name="console/login.html")


@require_role(roles.VIEWER)
def home(request: HttpRequest) -> HttpResponse:
    return redirect("inbox" if roles.REVIEWER in roles.groups_of(request.user) else "overview")


class PasswordForm(PasswordChangeForm):
    def __init__(self, request: Any) -> None:
        super().__init__(request.user, request.POST if request.method == "POST" else None)
        self.request = request
        self.fields["old_password"].label = "Present password"
        self.fields["new_password1"].help_text = "At least 8 characters, and not a common one."
        self.fields["new_password2"].label, self.fields["new_password2"].help_text = "New password again", ""

    def clean_old_password(self) -> str:
        """Checked as a sign-in is, so that wrong guesses count towards the same lock."""
        password = self.cleaned_data["old_password"]
        if authenticate(self.request, username=self.user.get_username(), password=password) is None:
            raise forms.ValidationError("That is not your present password.")
        return password


def change_password(request: HttpRequest) -> HttpResponse:
    if not sso.owns_password(request):
        raise PermissionDenied("You sign in through single sign-on, so your password is not kept here.")
    form = PasswordForm(request)
    if not form.is_valid():
        return render(request, "console/password.html", {"form": form}, status=400 if form.errors else 200)
    with transaction.atomic():
        user = form.user
        user.set_password(form.cleaned_data["new_password1"])
        # Only this column: an admin may have deactivated the user meanwhile.
        user.save(update_fields=["password"])
        events.log(None, "user.password_changed", f"user:{user.pk}", actor=user.get_username())
    update_session_auth_hash(request, user)
    messages.success(request, "Your password is changed, and you are signed out everywhere else.")
    return redirect("home" if roles.has_role(user, roles.VIEWER) else "password")
