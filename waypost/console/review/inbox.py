from django.http import HttpRequest, HttpResponse

from waypost.approvals import roles
from waypost.approvals.models import Request
from waypost.console.rendering import render
from waypost.console.review.listing import TABS, Listing
from waypost.console.review.rows import rows, with_details
from waypost.runs.database import clock

PAGE_SIZE = 50


def inbox(request: HttpRequest) -> HttpResponse:
    now = clock.now()
    listing = Listing(request.GET, request.user, now)
    page = listing.page(PAGE_SIZE)
    found = with_details(Request.objects.defer("schema", "evidence", "answer", "words")).in_bulk(page.ids)
    counts, choices = listing.waiting(), listing.choices()
    is_reviewer = roles.has_role(request.user, roles.REVIEWER)
    context = {
        "listing": listing,
        "tabs": [(tab, label, counts.get(tab)) for tab, label in TABS.items() if is_reviewer or tab != "mine"],
        "filters": [(name, listing.chosen[name], values) for name, values in choices.items()],
        "has_labels": "tenant" in choices or "label" in request.GET or any(one.run.labels for one in found.values()),
        "page": page,
        "rows": rows([found[id] for id in page.ids if id in found], request.user, now),
        "selectable": is_reviewer and listing.tab != "decided",
        "others_waiting": counts["all"],
    }
    return render(request, "waypost/review/inbox.html", context)
