import json
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.model_server import Answer
from tests.support.troubles import queries, signed_in, text
from waypost import Artifact, agent, each, generate, progress, sleep, spawn, step, tool
from waypost.console.ops import run_list, run_tabs
from waypost.console.ops.scale import Scale, without
from waypost.patterns.planning import Plan, PlanStep, plan_version
from waypost.runs.budgets import dollars
from waypost.runs.database import sql
from waypost.runs.models import Blob, BlobUse, Charge, Checkpoint, Run, Step

HOSTILE = "<script>alert(1)</script>\u202eevil"
TABS = [tab.name for tab in run_tabs.TABS]


@pytest.fixture
def viewer(db):
    return signed_in("viewer")


def listed(client, query=""):
    return [str(run.id) for run, _ in client.get(f"/runs/?{query}").context["runs"]]


@pytest.mark.slow
def test_the_list_filters_by_what_is_in_the_address(troubles, viewer):
    exhausted, unknown, resting = troubles.exhausted(key="nightly"), troubles.unknown(), troubles.resting()
    assert listed(viewer) == [resting.id, unknown.id, exhausted.id]
    assert listed(viewer, "status=blocked") == [unknown.id, exhausted.id]
    assert listed(viewer, "reason=timer") == listed(viewer, "agent=charging&status=waiting") == [resting.id]
    assert listed(viewer, "q=nightly") == listed(viewer, f"q={exhausted.id[:13].upper()}") == [exhausted.id]
    assert listed(viewer, "q=nightly&status=waiting") == listed(viewer, "status=queued&reason=timer") == []


@pytest.mark.parametrize("query", ["status=nope", "after=x", f"after={'9' * 30}_{'0' * 32}", "q=%00", "agent=%00"])
def test_a_bad_filter_is_named_and_lists_nothing(troubles, viewer, query):
    troubles.resting()
    page = viewer.get(f"/runs/?{query}")
    assert (page.status_code, page.context["runs"]) == (400, [])
    assert 'role="alert"' in page.text


@pytest.mark.slow
def test_paging_meets_every_run_once_even_where_they_were_submitted_at_the_same_instant(troubles, viewer, monkeypatch):
    monkeypatch.setattr(run_list, "PAGE", 2)
    runs = [troubles.resting(), troubles.exhausted(), troubles.resting(), troubles.resting(), troubles.resting()]
    Run.objects.filter(id__in=[run.id for run in runs[1:]]).update(created_at=Run.objects.get(id=runs[1].id).created_at)
    seen, after = [], ""
    while after is not None:
        seen += listed(viewer, f"after={after}")
        after = viewer.get(f"/runs/?after={after}").context["older"]
    assert sorted(seen) == sorted(run.id for run in runs)


def test_a_run_page_says_why_it_is_here_what_went_out_and_what_it_may_call(troubles, viewer):
    said = text(viewer.get(f"/runs/{troubles.resting().id}/"))
    assert "waiting · timer" in said and "1 × charge done" in said and "May call charge" in said
    assert "Cancel…" not in said


def test_the_timeline_nests_attempts_and_folds_a_long_block(troubles, sandbox, viewer):
    run = troubles.exhausted()
    sandbox.advance(3 * 86400)
    troubles.world.up = True
    run.resume()
    timeline = viewer.get(f"/runs/{run.id}/").context["timeline"]
    fetch, resumed = timeline.rows
    assert [attempt.number for attempt in fetch.attempts] == [1, 2, 3, 4, 5]
    assert (fetch.state, resumed.state) == ("verified", "resume")
    assert timeline.folds[-1].label == "3 d" and timeline.folds[-1].size < 10
    (blocked,) = [box for box in fetch.boxes if box.kind == "blocked"]
    assert blocked.left <= timeline.folds[-1].left < blocked.left + blocked.size


def test_a_crash_is_marked_on_the_timeline(troubles, viewer):
    said = text(viewer.get(f"/runs/{troubles.crashed().id}/"))
    assert "Crashed in or just before double (0): its worker stopped renewing the lease" in said


def at(seconds):
    return datetime(2030, 1, 1, tzinfo=UTC) + timedelta(seconds=seconds)


def test_work_is_drawn_to_one_scale_on_both_sides_of_a_fold():
    scale = Scale((at(0), at(86403)), [(at(1), at(86401))])
    before, after = scale.box((at(0), at(1)), ""), scale.box((at(86401), at(86403)), "")
    assert after.size == pytest.approx(2 * before.size)
    assert before.size + scale.folds[0].size + after.size == pytest.approx(100)


@given(st.lists(st.integers(0, 10**6), min_size=2, max_size=40).map(sorted))
def test_any_scale_runs_forwards_and_stays_inside_the_width(seconds):
    moments = [at(second) for second in seconds]
    whole, idle = (moments[0], moments[-1]), list(zip(moments[1:-1:2], moments[2::2], strict=False))
    places = [Scale(whole, idle).place(moment) for moment in moments]
    assert places == sorted(places) and places[0] >= 0 and places[-1] <= 100.001
    assert all(end <= hole[0] or start >= hole[1] for start, end in without(whole, idle) for hole in idle)


@pytest.mark.slow
def test_ten_thousand_steps_open_in_pages_with_as_many_queries_as_ten(troubles, sandbox, viewer):
    url = f"/runs/{sandbox.run('counting', {'count': 10}).id}/"
    few = {tab: len(queries(viewer, f"{url}?tab={tab}")) for tab in ("timeline", "checkpoints")}
    sql.rows(
        """INSERT INTO waypost_step
            (run_id, key, kind, name, status, inputs, fingerprint, versions, started_at, ended_at)
        SELECT run_id, 'more#' || n, kind, 'more', status, inputs, fingerprint, versions, started_at, ended_at
        FROM (SELECT * FROM waypost_step LIMIT 1) AS one, generate_series(11, 10000) AS n"""
    )
    assert {tab: len(queries(viewer, f"{url}?tab={tab}")) for tab in few} == few
    last = viewer.get(f"{url}?page=100")
    assert len(last.context["timeline"].rows) == 100
    assert "9,901–10,000 of 10,000" in text(last) and "more #10000" in text(last)
    Step.objects.filter(name="more").delete()


@pytest.mark.slow
def test_what_an_agent_wrote_stays_text_on_every_page_of_its_run(sandbox, viewer):
    @step
    def echo(words: str) -> Artifact:
        return Artifact.create(words, name=words)

    @tool(repeatable=True)
    def post(words: str) -> str:
        return words

    @agent
    def helper(words: str):
        raise RuntimeError(words)

    @agent
    def hostile(words: str):
        spawn(helper, {"words": words}, detach=True)
        return each([words], lambda one: (echo(one), post(one)), key=str)

    run = sandbox.run(hostile, {"words": HOSTILE}, key=HOSTILE)
    urls = [f"/runs/{run.id}/?tab={tab}" for tab in TABS] + ["/runs/", "/audit/?scope=all"]
    urls += [f"/runs/{run.id}/steps/{one.id}/" for one in Step.objects.filter(run=run.id)]
    for url in [*urls, f"/effects/{run.effects[0]['key']}/"]:
        page = viewer.get(url).text
        assert "<script>alert" not in page and "\u202e" not in page, url
        assert "U+202E" in page, url


def test_an_artifact_downloads_and_is_never_a_page_of_ours(troubles, sandbox, viewer):
    @agent
    def reporting():
        return Artifact.create(HOSTILE, name='../"report".html')

    run, other = sandbox.run(reporting), troubles.resting()
    use = BlobUse.objects.exclude(name="").get()
    download = viewer.get(url := f"/runs/{run.id}/artifacts/{use.id}/")
    assert url in viewer.get(f"/runs/{run.id}/?tab=artifacts").text
    assert (download.getvalue().decode(), download["Content-Type"]) == (HOSTILE, "application/octet-stream")
    assert download["Content-Disposition"] == r'attachment; filename=".._\"report\".html"'
    assert "sandbox" in download["Content-Security-Policy"]
    assert viewer.get(f"/runs/{other.id}/artifacts/{use.id}/").status_code == 404

    Blob.objects.update(data=b"changed")
    assert viewer.get(url).status_code == 410


def test_a_step_page_shows_its_checkpoint_with_secrets_masked(troubles, viewer):
    run = troubles.resting("SO-9")
    charge = Step.objects.get(name="charge")
    page = viewer.get(url := f"/runs/{run.id}/steps/{charge.id}/")
    assert "ch_SO-9" in text(page) and bytes(charge.checkpoint.digest).hex() not in text(page)
    download = viewer.get(f"{url}?download")
    assert json.loads(download.content)["output"] == "ch_SO-9"
    assert "4242-secret" not in page.text + download.text + viewer.get(f"/runs/{run.id}/?tab=effects").text


def test_model_calls_are_listed_with_their_tokens_and_cost(sandbox, model_server, viewer):
    @agent
    def greeting():
        return generate("Say hello")

    model_server.add_model()
    model_server.script.append(Answer("Hello", usage=(1200, 34)))
    said = text(viewer.get(f"/runs/{sandbox.run(greeting).id}/?tab=calls"))
    assert f"answered 1,200 34 {dollars(Charge.objects.get().cost)}" in said


def test_plan_versions_are_listed_newest_first_with_the_reason_for_each(sandbox, viewer):
    @agent
    def planning():
        first = plan_version(Plan("Refund", (PlanStep("Find the order", ("search",)), PlanStep("Pay"))))
        plan_version(Plan("Refund", (first.steps[0], PlanStep("Send a voucher")), 2, 1, "The card has expired."))

    said = text(viewer.get(f"/runs/{sandbox.run(planning).id}/?tab=plans"))
    assert "The card has expired. Find the order done earlier search Send a voucher" in said
    assert said.index("Version 2") < said.index("Version 1")


@pytest.mark.slow
def test_a_run_with_a_damaged_journal_still_opens(troubles, viewer):
    run = troubles.resting()
    Checkpoint.objects.update(output=b"\xff not JSON")
    assert "damaged" in text(viewer.get(f"/runs/{run.id}/?tab=checkpoints"))
    Checkpoint.objects.all().delete()
    assert "(missing)" in text(viewer.get(f"/runs/{run.id}/?tab=checkpoints"))
    assert all(viewer.get(f"/runs/{run.id}/?tab={tab}").status_code == 200 for tab in TABS)


def test_a_run_page_shows_its_progress_and_children_and_a_child_what_it_inherits(sandbox, viewer):
    @tool
    def post() -> None:
        pass

    @agent
    def clerk():
        post()

    @agent(tools=[post])
    def manager():
        spawn(clerk, {}, key="one").result()
        progress(1, 4)
        sleep(60)

    run, child = sandbox.run(manager), Run.objects.get(agent="clerk")
    said = text(viewer.get(f"/runs/{run.id}/?tab=children"))
    assert "Progress 1 of 4" in said and f"clerk {child.short_id}" in said and "1 × post done" in said
    assert "May call post Within what its parent may." in text(viewer.get(f"/runs/{child.id}/"))
