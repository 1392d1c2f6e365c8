from django.urls import path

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

urlpatterns = [
    path("overview/", overview.overview, name="overview"),
    path("runs/", run_list.run_list, name="runs"),
    path("runs/do/<slug:name>/", actions.act, name="act"),
    path("runs/raise/", budget.raise_cap, name="raise_cap"),
    path("runs/<uuid:id>/", run_page.run_page, name="run"),
    path("runs/<uuid:run_id>/steps/<int:id>/", step_page.step_page, name="step"),
    path("runs/<uuid:run_id>/artifacts/<int:id>/", step_page.artifact, name="artifact"),
    path("effects/", effects.unknown, name="effects"),
    path("effects/<uuid:id>/", effects.one, name="effect"),
    path("effects/<uuid:id>/checked/", effects.duplicate_checked, name="duplicate_checked"),
    path("providers/<int:id>/resume/", providers.resume, name="resume_provider"),
    path("hold/", hold.switch, name="hold"),
    path("audit/", audit.trail, name="audit"),
    path("audit/export.<slug:format>", audit.export, name="audit_export"),
]
