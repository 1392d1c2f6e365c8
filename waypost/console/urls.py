from django.contrib.auth.views import LogoutView
from django.urls import include, path

from waypost.console import accounts
from waypost.console.review import bulk, decision, editing, inbox

urlpatterns = [
    path("", accounts.home, name="home"),
    path("login/", accounts.sign_in, name="login"),
    path("logout/", LogoutView.as_view(), name="logout"),
    path("password/", accounts.change_password, name="password"),
    path("inbox/", inbox.inbox, name="inbox"),
    path("approvals/selection/", bulk.selection, name="selection"),
    path("approvals/selection/decide/", bulk.decide, name="decide_selection"),
    path("approvals/<uuid:request_id>/", decision.page, name="approval"),
    path("approvals/<uuid:request_id>/approve/", decision.approve, name="approve"),
    path("approvals/<uuid:request_id>/reject/", decision.reject, name="reject"),
    path("approvals/<uuid:request_id>/answer/", decision.answer, name="answer"),
    path("approvals/<uuid:request_id>/edit/", editing.edit, name="edit"),
    path("", include("waypost.console.ops_urls")),
]
