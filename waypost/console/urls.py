from django.urls import URLPattern, path

from waypost.console import accounts, assets
from waypost.console.access import View, guarded
from waypost.console.ops import (
    actions,
    audit,
    budget,
    effects,
    hold,
    overview,
    providers,
    run_list,
    run_page,
    step_page,
)
from waypost.console.review import bulk, decision, editing, inbox


def page(route: str, view: View, name: str) -> URLPattern:
    return path(route, guarded(view), name=name)


urlpatterns = [
    path("assets/<name>", assets.serve, name="asset"),
    path("login/", guarded(accounts.sign_in, for_strangers=True), name="login"),
    page("", accounts.home, "home"),
    page("logout/", accounts.sign_out, "logout"),
    page("password/", accounts.change_password, "password"),
    page("inbox/", inbox.inbox, "inbox"),
    page("approvals/selection/", bulk.selection, "selection"),
    page("approvals/selection/decide/", bulk.decide, "decide_selection"),
    page("approvals/<uuid:request_id>/", decision.page, "approval"),
    page("approvals/<uuid:request_id>/approve/", decision.approve, "approve"),
    page("approvals/<uuid:request_id>/reject/", decision.reject, "reject"),
    page("approvals/<uuid:request_id>/answer/", decision.answer, "answer"),
    page("approvals/<uuid:request_id>/edit/", editing.edit, "edit"),
    page("overview/", overview.overview, "overview"),
    page("runs/", run_list.run_list, "runs"),
    page("runs/do/<slug:name>/", actions.act, "act"),
    page("runs/raise/", budget.raise_cap, "raise_cap"),
    page("runs/<uuid:id>/", run_page.run_page, "run"),
    page("runs/<uuid:run_id>/steps/<int:id>/", step_page.step_page, "step"),
    page("runs/<uuid:run_id>/artifacts/<int:id>/", step_page.artifact, "artifact"),
    page("effects/", effects.unknown, "effects"),
    page("effects/<uuid:id>/", effects.one, "effect"),
    page("effects/<uuid:id>/checked/", effects.duplicate_checked, "duplicate_checked"),
    page("providers/<int:id>/resume/", providers.resume, "resume_provider"),
    page("hold/", hold.switch, "hold"),
    page("audit/", audit.trail, "audit"),
    page("audit/export.<slug:format>", audit.export, "audit_export"),
]
