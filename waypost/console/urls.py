"""Every page of the console, with the role that it needs."""

from django.urls import URLPattern, path
from django.views.decorators.http import require_safe

from waypost.approvals.roles import ADMIN, OPERATOR, REVIEWER, VIEWER
from waypost.console import accounts, assets
from waypost.console.access import View, guarded
from waypost.console.ops import (
    actions,
    audit,
    budget,
    effects,
    forks,
    live_output,
    overview,
    run_list,
    run_page,
    spend,
    step_page,
)
from waypost.console.review import bulk, decision, editing, inbox


def page(route: str, view: View, name: str, role: str | None = VIEWER) -> URLPattern:
    return path(route, guarded(view, role), name=name)


urlpatterns = [
    path("assets/<name>", assets.serve, name="asset"),
    path("login/", guarded(accounts.sign_in, None, for_strangers=True), name="login"),
    page("", accounts.home, "home"),
    page("logout/", accounts.sign_out, "logout", role=None),
    page("password/", accounts.change_password, "password", role=None),
    page("inbox/", require_safe(inbox.inbox), "inbox"),
    page("approvals/selection/", require_safe(bulk.selection), "selection", REVIEWER),
    page("approvals/selection/decide/", bulk.decide, "decide_selection", REVIEWER),
    page("approvals/<uuid:request_id>/", require_safe(decision.show), "approval"),
    page("approvals/<uuid:request_id>/approve/", decision.approve, "approve", REVIEWER),
    page("approvals/<uuid:request_id>/reject/", decision.reject, "reject", REVIEWER),
    page("approvals/<uuid:request_id>/answer/", decision.answer, "answer", REVIEWER),
    page("approvals/<uuid:request_id>/edit/", editing.edit, "edit", REVIEWER),
    page("overview/", require_safe(overview.overview), "overview"),
    page("runs/", require_safe(run_list.run_list), "runs"),
    page("runs/do/<slug:name>/", actions.act, "act", OPERATOR),
    page("runs/raise/", budget.raise_cap, "raise_cap", ADMIN),
    page("runs/<uuid:id>/", run_page.run_page, "run"),
    page("runs/<uuid:id>/stream/", live_output.stream, "stream"),
    page("runs/<uuid:id>/fork/", forks.fork, "fork", OPERATOR),
    page("runs/<uuid:id>/undo/", forks.undo, "undo", OPERATOR),
    page("runs/<uuid:id>/compare/", require_safe(forks.compare), "compare"),
    page("runs/<uuid:run_id>/steps/<int:id>/", step_page.step_page, "step"),
    page("runs/<uuid:run_id>/artifacts/<int:id>/", step_page.artifact, "artifact"),
    page("effects/", effects.unknown, "effects"),
    page("effects/<uuid:id>/", effects.one, "effect"),
    page("effects/<uuid:id>/checked/", effects.duplicate_checked, "duplicate_checked", OPERATOR),
    page("providers/<int:id>/resume/", overview.resume_provider, "resume_provider", OPERATOR),
    page("hold/", overview.switch_hold, "hold", ADMIN),
    page("spend/", require_safe(spend.spend), "spend"),
    page("spend/export.csv", require_safe(spend.export), "spend_export"),
    page("audit/", require_safe(audit.trail), "audit"),
    page("audit/export.<slug:format>", require_safe(audit.export), "audit_export"),
]
