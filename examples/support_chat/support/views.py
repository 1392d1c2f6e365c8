"""The customer's side. A signed cookie stands for their account, and is the only source of their run's key."""

import secrets
from datetime import timedelta
from typing import Any
from uuid import UUID

from django import forms
from django.db import transaction
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseBase, JsonResponse
from django.shortcuts import render
from django.views.decorators.csrf import ensure_csrf_cookie
from django.views.decorators.http import require_POST

import waypost
from support import shops
from support.agents import support_chat
from support.models import Line, Order

LONGEST_MESSAGE = 2000


class MessageForm(forms.Form):
    id = forms.UUIDField()
    text = forms.CharField(max_length=LONGEST_MESSAGE)


def home(request: HttpRequest) -> HttpResponse:
    return render(request, "home.html", {"shops": shops.NAMES})


@ensure_csrf_cookie
def page(request: HttpRequest, shop: str) -> HttpResponse:
    whose = _whose(request, shop, newcomer=secrets.token_hex(8))
    if not Order.objects.filter(**whose).exists():
        for item, paid, status in shops.ORDERS[shop]:
            Order.objects.create(**whose, item=item, paid=paid, status=status)
    response = render(request, "chat.html", {"name": shops.NAMES[shop], "longest": LONGEST_MESSAGE})
    # Not in the session, which ends when the same browser signs out as a reviewer.
    response.set_signed_cookie("customer", whose["customer"], max_age=timedelta(days=30), httponly=True, samesite="Lax")
    return response


@require_POST
@transaction.atomic
def say(request: HttpRequest, shop: str) -> HttpResponse:
    """The line and its signal are one commit, and a repeat of the request adds neither."""
    whose, form = _whose(request, shop), MessageForm(request.POST)
    if not form.is_valid():
        return HttpResponse(f"Write a message of up to {LONGEST_MESSAGE:,} characters.", status=400)
    id, text = form.cleaned_data["id"], form.cleaned_data["text"]
    line, _ = Line.objects.get_or_create(**whose, message_id=id, defaults={"text": text})
    _run_of(**whose, signal=waypost.Signal("message", line.text, str(id)))
    return HttpResponse(status=204)


def lines(request: HttpRequest, shop: str) -> JsonResponse:
    """What has been said, and where the stream goes on from there."""
    whose, run, after = _whose(request, shop), None, 0
    if Line.objects.filter(**whose).exists():
        run = _run_of(**whose)
        # Before the lines are read, so that no reply falls between the two.
        after = max((entry.id for entry in waypost.stream(run).so_far() if entry.kind == "data"), default=0)
    said = [{"id": one.id, "text": one.text, "own": bool(one.message_id)} for one in Line.objects.filter(**whose)]
    return JsonResponse({"lines": said, "run": run, "after": after})


def live(request: HttpRequest, shop: str, run: UUID) -> HttpResponseBase:
    whose = _whose(request, shop)
    if not Line.objects.filter(**whose).exists() or _run_of(**whose) != str(run):
        raise Http404
    return waypost.stream(run, request.GET.get("after", 0)).response(request)


def _whose(request: HttpRequest, shop: str, newcomer: str = "") -> dict[str, Any]:
    customer = request.get_signed_cookie("customer", newcomer)
    if shop not in shops.NAMES or not customer:
        raise Http404
    return {"shop": shop, "customer": customer}


def _run_of(shop: str, customer: str, signal: waypost.Signal | None = None) -> str:
    """With no signal, `submit` only finds the latest run that has this key."""
    return waypost.submit(support_chat, key=customer, tenant=shop, labels={"customer": customer}, signal=signal).id
