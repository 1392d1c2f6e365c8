from django.http import HttpRequest, HttpResponse
from django.views.decorators.http import require_safe

from waypost.approvals import roles
from waypost.console.access import require_role
from waypost.console.counting import page_of
from waypost.console.rendering import render
from waypost.console.review.listing import TABS, Listing
from waypost.console.review.rows import rows, with_details
from waypost.runs.database import clock

PAGE_SIZE = 50


@require_role(roles.VIEWER)
@require_safe
def inbox(request: HttpRequest) -> HttpResponse:
    now = clock.now()
    listing = Listing(request.GET, request.user, now)
    requests = with_details(listing.requests()).defer("schema", "evidence", "answer")
    page = page_of(requests, PAGE_SIZE, request.GET.get("page", ""))
    counts = listing.waiting()
    is_reviewer = roles.has_role(request.user, roles.REVIEWER)
    context = {
        "listing": listing,
        "tabs": [(tab, label, counts.get(tab)) for tab, label in TABS.items() if is_reviewer or tab != "mine"],
        "filters": [(name, listing.chosen[name], values) for name, values in listing.choices().items()],
        "page": page,
        "rows": rows(page.object_list, request.user, now),
        "selectable": is_reviewer and listing.tab != "decided",
        "others_waiting": counts["all"],
    }
    return render(request, "waypost/review/inbox.html", context)
