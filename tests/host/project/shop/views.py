from django.contrib.auth.decorators import login_not_required
from django.http import HttpResponse
from django.shortcuts import render

import waypost
from shop.agents import reconcile
from shop.models import Order


@login_not_required
def home(request):
    return render(request, "home.html")


def order(request):
    """In the request's transaction."""
    saved = Order.objects.create(amount=int(request.GET["amount"]))
    run = waypost.submit(reconcile, {"order": saved.id}, user=request.user)
    if saved.amount < 0:
        raise ValueError("Found too late.")
    return HttpResponse(run.id)
