"""Signing in and out, changing one's password, and where a person lands."""

from typing import Any

from django import forms
from django.conf import settings
from django.contrib import messages
from django.contrib.auth import logout, update_session_auth_hash
from django.contrib.auth.forms import AuthenticationForm, PasswordChangeForm
from django.contrib.auth.views import LoginView
from django.core.exceptions import PermissionDenied
from django.db import transaction
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import redirect
from django.views.decorators.http import require_POST

from waypost.approvals import roles
from waypost.console import signing_in
from waypost.console.rendering import render
from waypost.runs.state import events


class SignInForm(AuthenticationForm):
    def clean(self) -> dict[str, Any]:
        if not self.errors:
            self.user_cache = signing_in.user_with(self.request, **self.cleaned_data)
            if self.user_cache is None:
                raise self.get_invalid_login_error()
            self.confirm_login_allowed(self.user_cache)
        return self.cleaned_data


_ask_for_password = LoginView.as_view(
    template_name="waypost/login.html", form_class=SignInForm, next_page="waypost:home"
)


def sign_in(request: HttpRequest) -> HttpResponseBase:
    return _ask_for_password(request) if signing_in.page() == signing_in.OURS else redirect("waypost:home")


@require_POST
def sign_out(request: HttpRequest) -> HttpResponse:
    logout(request)
    return redirect(settings.LOGOUT_REDIRECT_URL or signing_in.page())


def home(request: HttpRequest) -> HttpResponse:
    return redirect("waypost:inbox" if roles.REVIEWER in roles.groups_of(request.user) else "waypost:overview")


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
        if signing_in.user_with(self.request, self.user.get_username(), password) is None:
            raise forms.ValidationError("That is not your present password.")
        return password


def change_password(request: HttpRequest) -> HttpResponse:
    if not signing_in.owns_password(request):
        raise PermissionDenied(
            "You sign in elsewhere, such as by single sign-on, so your password is not changed here."
        )
    form = PasswordForm(request)
    if not form.is_valid():
        return render(request, "waypost/password.html", {"form": form}, status=400 if form.errors else 200)
    with transaction.atomic():
        user = form.user
        user.set_password(form.cleaned_data["new_password1"])
        # Only this column: an admin may have deactivated the user meanwhile.
        user.save(update_fields=["password"])
        events.log(None, "user.password_changed", f"user:{user.pk}", actor=user.get_username())
    update_session_auth_hash(request, user)
    messages.success(request, "Your password is changed, and you are signed out everywhere else.")
    return redirect("waypost:home" if roles.has_role(user, roles.VIEWER) else "waypost:password")
