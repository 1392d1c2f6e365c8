"""An outsider walks every route, and must find the site exactly as if the tenant did not exist."""

import itertools
import re
from functools import partial
from types import SimpleNamespace

import pytest
from asgiref.sync import async_to_sync
from django.db import transaction
from django.http import HttpResponse, StreamingHttpResponse
from django.urls import clear_url_caches, get_resolver, path

from tests.api.test_access import ROUTES
from tests.masking.test_every_way_out import routes
from tests.tenants.conftest import member, post
from waypost import Artifact, Description, Pending, Retry, agent, ask, each, emit, generate, step, tool, urls, workspace
from waypost.api import gate
from waypost.approvals.models import Request
from waypost.console import access
from waypost.console.ops import actions, trends
from waypost.runs import tenancy
from waypost.runs.models import BlobUse, Event, Run, Step
from waypost.runs.state import events
from waypost.tools.effects import late
from waypost.tools.models import Effect

PLACEHOLDER = re.compile(r"<(?:\w+:)?(\w+)>")
# What differs between any two answers.
NOISE = re.compile(r'name="(?:csrfmiddlewaretoken|seen_at)" value="[^"]*"')
MARK = re.compile("acme|wile", re.IGNORECASE)


@pytest.fixture
def populate(sandbox):
    """Gives acme something on every page, and returns what names it."""

    @step(workspace=True)
    def wile_write() -> None:
        (workspace() / "wile.txt").write_text("wile")

    @tool(approval=True, workspace=True, describe=lambda: Description("Pay Wile", 5, "WILE"))
    def wile_pay() -> None: ...

    @tool(cost="7.25", once=lambda: 1)
    def wile_file() -> Artifact:
        return Artifact.create("wile", name="wile.txt")

    @tool
    def wile_lost():
        raise ConnectionResetError("wile")

    @tool
    def wile_later():
        return Pending()

    @tool(provider="maps", read_only=True)
    def wile_map():
        raise Retry("wile", after=3600)

    @agent
    def wile():
        wile_write(), wile_file(), generate("Wile?"), emit("wile")
        work = [wile_pay, wile_pay, wile_lost, wile_later, wile_map, lambda: ask("Wile?")]
        each(range(len(work)), lambda place: work[place]())

    def populate():
        sandbox.model.says("Wile.")
        run = sandbox.run(wile, key="wile", tenant="acme", labels={"customer": "17"})
        run.approve()
        sandbox.advance(900)
        late._report(Effect.objects.get(tool="wile_file"), "wile")
        events.log(run.id, "run.crashed", loss="lease_expired", detail="wile")
        events.log(None, "user.added", actor="root", user="wile", tenants="acme")
        file, steps = BlobUse.objects.exclude(name="").get(), Step.objects.filter(kind__in=["model", "step"])
        return SimpleNamespace(
            run=run.id,
            requests=[str(id) for id in Request.objects.values_list("id", flat=True)],
            effects=[str(id) for id in Effect.objects.values_list("id", flat=True)],
            numbers=[file.id, *steps.values_list("id", flat=True)],
            digest=file.blob_id,
        )

    return populate


def visits(named):
    """Each route with every row that it can name, in its address, in its query and in a form."""
    ids = {"runs": [named.run], "approvals": named.requests, "effects": named.effects}
    fields = {"run": named.run, "id": named.requests, "effect": named.effects, "reason": "why", "verdict": "reject"}
    queries = {
        "runs/": ["q=wil", f"q={named.run[:6]}", f"after={named.run}", "label=customer=17", "tenant=acme"],
        "runs/do/<slug:name>/": ["blocked_by=effect_unknown"],
        "inbox/": ["tab=all", "tab=decided", "q=pay", f"after={named.requests[0]}", "label=customer=17", "tenant=acme"],
        "audit/": ["scope=all", "scope=settings", "q=pay", f"run={named.run[:6]}"],
        "audit/export.<slug:format>": ["scope=all"],
        "spend/": ["by=tenant&by=model&by=day", "tenant=acme"],
        "spend/export.csv": ["by=tenant&by=model", "tenant=acme"],
        "api/v1/runs": ["tenant=acme", "label=customer=17", "key=wile"],
        "api/v1/approvals": ["tenant=acme", f"run={named.run}"],
    }
    for route in dict.fromkeys(routes(get_resolver().url_patterns)):
        if re.match("admin/.*<|assets/|logout/|api/v1/(agents|openapi.json)", route):
            continue  # An outsider is no admin, and the rest holds no row.
        rows = next((some for word, some in ids.items() if word in route.split("/")), [*itertools.chain(*ids.values())])
        known = {"<slug:name>": actions.ACTIONS, "<slug:format>": ["csv", "jsonl"], "<digest>": [named.digest]}
        choices = [
            known.get(found[0]) or (named.numbers if "int:" in found[0] else rows)
            for found in PLACEHOLDER.finditer(route)
        ]
        for filling in itertools.product(*choices):
            address = "/" + PLACEHOLDER.sub("{}", route).format(*filling)
            yield from ((route, "GET", f"{address}?{query}", None) for query in ["", *queries.get(route, ())])
            if route.startswith("api/"):
                row = "POST " + PLACEHOLDER.sub(r"{\1}", route.removeprefix("api/v1"))
                yield route, "POST", address, ROUTES.get(row, ("", {}))[1]
            else:
                yield from ((route, method, address, fields) for method in ("GET", "POST"))


def visit(client, method, address, data):
    if method == "GET":
        answer = client.get(address, data)
    else:
        answer = client.post(address, data, **{"content_type": "application/json"} if "/api/" in address else {})
    client.cookies.pop("messages", None)
    return answer


def walk(client, named):
    trends.settled_spend.clear()
    for _, method, address, data in visits(named):
        answer = visit(client, method, address, data)
        yield f"{method} {address} {bool(data)}", (answer.status_code, NOISE.sub("", answer.getvalue().decode()))


def never_reached(named):
    """The routes that `visits` cannot fill in, so that they would be a 404 for an insider too."""
    insider, missed = member("insider", "acme"), {route for route, *_ in visits(named) if "<" in route}
    for route, *request in visits(named):
        if route in missed:
            with transaction.atomic():
                if visit(insider, *request).status_code not in (404, 405):
                    missed.remove(route)
                transaction.set_rollback(True)
    return missed


def differences(client, populate):
    with transaction.atomic():
        named = populate()
        before, seen = Event.objects.count(), dict(walk(client, named))
        assert Event.objects.count() == before, "The outsider changed something."
        assert never_reached(named) == set()
        transaction.set_rollback(True)
    unseen = dict(walk(client, named))
    assert len(seen) > 150 and all(status < 500 for status, _ in seen.values())
    by_id = [one for one in seen if re.search(r"/[0-9a-f-]{36}", one)]
    return [one for one in seen if seen[one] != unseen[one] or (one in by_id and seen[one][0] < 302)]


@pytest.mark.slow
def test_no_route_tells_an_outsider_anything_and_one_that_is_added_unscoped_is_noticed(populate, monkeypatch):
    def careless(request):
        return HttpResponse(Run.objects.count())

    resolver = get_resolver().url_patterns[0]
    monkeypatch.setattr(resolver, "url_patterns", [*urls.urlpatterns, path("careless/", careless)])
    try:
        found = differences(member("outsider", "globex", ""), populate)
    finally:
        clear_url_caches()

    assert found and [one for one in found if "/careless/" not in one] == []


@pytest.mark.parametrize("guard", [gate.guarded, partial(access.guarded, role="viewer")])
def test_a_streamed_answer_is_scoped_to_its_end_and_leaves_the_server_unscoped(guard, sandbox, rf):
    def counts():
        yield from (str(Run.objects.count()) for _ in range(2))

    async def counts_awaited():
        for _ in range(2):
            yield str(await Run.objects.acount())

    async def read(answer):
        return [(part, tenancy.visible()) async for part in answer]

    sandbox.run(agent(name="idle")(lambda: None), tenant="acme")
    outsider = member("outsider", "globex")
    request = rf.get("/", **outsider.defaults)
    request.session = outsider.session
    plain = guard(lambda _: StreamingHttpResponse(counts()))(request)
    awaited = guard(lambda _: StreamingHttpResponse(counts_awaited()))(request)

    assert [(part, tenancy.visible()) for part in plain] == async_to_sync(read)(awaited) == [(b"0", None)] * 2
    assert Run.objects.count() == 1


@pytest.mark.slow
def test_a_grant_shows_a_tenants_rows_and_no_grant_shows_none(populate):
    named = populate()
    pages = ["/runs/", "/runs/?q=il", "/inbox/", "/inbox/?tab=decided", "/overview/", "/effects/", "/audit/", "/spend/"]
    pages += [f"/runs/{named.run}/?tab=conversation", f"/api/v1/artifacts/{named.digest}", "/api/v1/approvals"]
    pages += [f"/api/v1/runs/{named.run}/stream"]

    def shown_to(client):
        return [page for page in pages if MARK.search(client.get(page).getvalue().decode())]

    insider = member("insider", "acme")
    assert shown_to(insider) == shown_to(member("everywhere", "*")) == pages
    assert shown_to(member("old", None)) == shown_to(member("lost")) == []
    assert [insider.get(f"/runs/{named.run}/").status_code, insider.get("/metrics").status_code] == [200, 403]
    assert member("other", "globex").get(f"/runs/{named.run}/").status_code == 404
    assert post(insider, f"/runs/{named.run}/pause").status_code == 200


@pytest.mark.slow
def test_another_tenants_artifact_cannot_be_claimed_by_its_digest(populate, sandbox):
    @agent
    def reading(file: Artifact | None = None, mention: dict | None = None): ...

    outsider, fields = member("outsider", "globex"), {"size": 4, "name": "mine.txt", "media_type": "text/plain"}
    theirs, nobodys = ({"digest": one} | fields for one in (populate().digest, Artifact.create("free").digest))

    assert post(outsider, "/runs", agent="reading", input={"mention": {"digest": theirs["digest"]}}).status_code == 201
    assert "is not stored" in post(outsider, "/runs", agent="reading", input={"file": theirs}).text
    assert outsider.get(f"/api/v1/artifacts/{theirs['digest']}").status_code == 404
    assert post(outsider, "/runs", agent="reading", input={"file": nobodys}).status_code == 201
    assert outsider.get(f"/api/v1/artifacts/{nobodys['digest']}").getvalue() == b"free"
