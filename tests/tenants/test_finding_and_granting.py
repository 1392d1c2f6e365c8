"""Labels, the search for a key, spend, and how people get their tenants."""

import csv
import io
import json
import re
from decimal import Decimal

import pytest
from django.contrib.auth.models import User
from django.core.management import CommandError, call_command
from django.db.models import Sum

from tests.support.in_process import make_user
from tests.support.troubles import signed_in, text
from tests.tenants.conftest import member
from waypost import Refused, agent, ask, generate, tool
from waypost.approvals import roles, tenant_grants
from waypost.console.ops import run_list
from waypost.runs import conf
from waypost.runs.database import clock
from waypost.runs.models import Charge, Event, Run, Tenant


def command(*words):
    call_command(*words, stdout=(output := io.StringIO()), stderr=io.StringIO())
    return json.loads(output.getvalue()) if "--json" in words else output.getvalue()


@pytest.fixture
def asking(sandbox):
    agent(name="asking")(lambda: ask("Well?"))
    for key, tenant, customer in [("INV-1041-a", "acme", "17"), ("inv-2104", "acme", "18"), ("x%", "globex", "17")]:
        command(
            "submit", "asking", "--key", key, "--tenant", tenant, "--label", f"customer={customer}", "--label=in=eu"
        )
    sandbox.settle()


def keys_in(answer):
    return [
        run.key
        for run in Run.objects.order_by("created_at")
        if {str(run.id), str(run.requests.get().id)} & set(re.findall(r"[0-9a-f-]{36}", str(answer)))
    ]


@pytest.mark.parametrize(
    ("filters", "keys"),
    [
        ({"label": "customer=17"}, ["INV-1041-a", "x%"]),
        ({"label": " customer = 17 ", "tenant": "acme"}, ["INV-1041-a"]),
        ({"tenant": "globex"}, ["x%"]),
        ({"label": "customer=1"}, []),
    ],
)
def test_labels_and_tenants_filter_every_list(asking, filters, keys):
    client, flags = member("ann", "*"), [f"--{name}={value}" for name, value in filters.items()]
    answers = [client.get(page, filters).text for page in ("/runs/", "/inbox/", "/api/v1/runs", "/api/v1/approvals")]

    assert [keys_in(one) for one in [*answers, command("runs", *flags), command("approvals", *flags)]] == [keys] * 6


def test_a_filter_does_not_confirm_a_secret_in_a_label(sandbox):
    hiding = agent(name="hiding", secret=["card"])(lambda card: ask("Well?"))
    for key, card in [("secret", "4242424242424242"), ("plain", "5555555555554444")]:
        sandbox.run(hiding, {"card": card}, key=key, labels={"paid": "by 4242424242424242", "in": "eu"})
    client = member("ann", "*")

    for label, keys in [("paid=by 4242424242424242", ["plain"]), ("in=eu", ["secret", "plain"])]:
        pages = [
            client.get(page, {"label": label}) for page in ("/runs/", "/inbox/", "/api/v1/runs", "/api/v1/approvals")
        ]
        assert [keys_in(page.text) for page in pages] == [keys] * 4


def test_a_reviewer_is_told_whose_request_it_is(asking):
    page = text(member("ann", "*").get(f"/approvals/{Run.objects.get(key='x%').requests.get().id}/"))

    assert "Asked by asking for globex" in page and "customer=17, in=eu" in page


def test_all_of_several_labels_must_match_and_a_bad_one_is_named(asking):
    client = member("ann", "*")

    assert keys_in(client.get("/api/v1/runs?label=in=eu&label=customer=18").text) == ["inv-2104"]
    for page in ("/runs/", "/inbox/", "/api/v1/runs"):
        answer = client.get(page, {"label": "17"}).text
        assert "NAME=VALUE" in answer and not keys_in(answer)


def test_a_crashtest_takes_the_tenant_and_labels_of_a_past_run(asking, monkeypatch):
    def tell(tenant, labels, **_):
        raise Refused(f"{tenant} {labels}")

    monkeypatch.setattr("waypost.testing.crash.session.CrashTest", tell)
    with pytest.raises(CommandError, match=r"globex {'in': 'us', 'customer': '17'}"):
        command("crashtest", "asking", "--from", Run.objects.get(key="x%").short_id, "--label=in=us", "--yes")


def test_a_search_finds_any_part_of_a_key_page_by_page(asking, monkeypatch):
    client = member("ann", "*")

    found = [keys_in(client.get("/runs/", {"q": part}).text) for part in ("104", "inv-1", "%", "1043")]
    assert found == [["INV-1041-a", "inv-2104"], ["INV-1041-a"], ["x%"], []]
    monkeypatch.setattr(run_list, "PAGE", 1)
    older = re.search(r'rel="next" href="([^"]+)"', client.get("/runs/?q=104").text)[1].replace("&amp;", "&")
    assert "INV-1041-a" in (page := text(client.get(f"/runs/{older}"))) and "inv-2104" not in page


def test_spend_equals_the_charges_in_the_command_the_page_and_the_export(sandbox, midday):
    @tool(cost=lambda price: price, read_only=True)
    def buy(price: str) -> None: ...

    buying = agent(name="buying")(lambda price: [buy(price), generate("Hi")])
    for tenant, price in [("acme", "0.004"), ("acme", "0.004"), ("globex", "1.000000001"), (None, "2")]:
        sandbox.model.says("Hello.")
        sandbox.run(buying, {"price": price}, tenant=tenant)
    today, charged = str(clock.now().date()), Charge.objects.aggregate(all=Sum("cost"))["all"]

    report = command("spend", "--by", "agent, tenant,model,day", "--json")
    tools = [
        (row["tenant"], row["day"], row["calls"], row["cost"]) for row in report["rows"] if row["model"] == "tool buy"
    ]
    assert tools == [(None, today, 1, "2.00"), ("acme", today, 2, "0.008"), ("globex", today, 1, "1.000000001")]
    assert Decimal(report["total"]["cost"]) == sum(Decimal(row["cost"]) for row in report["rows"]) == charged
    assert report["total"]["cost"] in command("spend") and report["total"]["calls"] == 8
    assert "Nothing was charged" in command("spend", "--until=2020-01-01")
    client = member("root", "*")
    assert f"${report['total']['cost']}" in text(client.get("/spend/"))
    exported = client.get("/spend/export.csv?by=agent&by=tenant&by=model&by=day").content.decode("utf-8-sig")
    assert [row["cost"] for row in csv.DictReader(io.StringIO(exported))] == [row["cost"] for row in report["rows"]]
    own = command("spend", "--tenant=acme", "--json")["total"]["cost"]
    assert f"${own}" in (page := text(member("ann", "acme").get("/spend/"))) and "1.000000001" not in page
    assert "comes before" in text(client.get("/spend/?since=2030-01-02&until=2030-01-01"))


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("spend --by=colour", "one or more of agent"),
        ("spend --since=yesterday", "a day such as"),
        ("runs --tenant=absent", "no tenant named"),
        ("runs --label=a=1 --label=a=2", "given twice"),
        ("tenant add acme", "already exists"),
        ("tenant add Initech", "small letters"),
        ("tenant add initech --max-running=0", "max_running"),
        ("tenant add initech --policy=absent", "no budget policy"),
        ("adduser ann --role=reviewer --tenant=absent", "no tenant named"),
        ("adduser ann --role=admin --tenant=acme", "sees every tenant"),
        ("adduser ann --role=viewer --tenant=acme --all-tenants", "not both"),
    ],
)
def test_a_command_names_a_mistake(words, cause):
    with pytest.raises(CommandError, match=cause):
        command(*words.split())


def test_grants_are_given_by_command_and_changed_by_an_admin(monkeypatch):
    def seen(name):
        return tenant_grants.visible_to(roles.user_named(name))

    monkeypatch.setenv("WAYPOST_PASSWORD", "correct-horse-battery")
    command("tenant", "add", "initech", "--max-running=3")
    for name, flags in {"ann": ["--tenant=acme", "--tenant=initech"], "bob": [], "cy": ["--all-tenants"]}.items():
        command("adduser", name, "--role=viewer", *flags)
    assert [seen("ann"), seen("bob"), seen("cy")] == [{"acme", "initech"}, {""}, None]

    admin, page = signed_in("admin"), f"/admin/auth/user/{User.objects.get(username='ann').id}/change/"
    form = {"is_active": "on", "groups": roles.group_named("viewer").id}
    for ticked in (["", "globex"], []):
        assert admin.post(page, form | {"waypost_tenants": ticked}).status_code == 302
        assert seen("ann") == set(ticked)
    assert Event.objects.latest("id").data["changes"] == [["tenants", "runs with no tenant, globex", "nothing"]]


@pytest.mark.parametrize(
    ("role", "granted", "flags", "seen"),
    [
        ("viewer", ["*"], ["--role=operator", "--tenant=acme"], "refused"),
        ("viewer", ["globex"], ["--role=reviewer", "--tenant=acme"], "refused"),
        ("operator", ["globex"], ["--role=viewer", "--all-tenants"], "refused"),
        ("operator", None, ["--role=viewer", "--tenant=acme"], "refused"),
        ("viewer", ["globex"], ["--role=reviewer"], "refused"),
        ("reviewer", ["globex"], ["--role=reviewer", "--tenant=acme"], {"acme", "globex"}),
        ("reviewer", None, ["--role=reviewer", "--tenant=acme"], {"acme"}),
        ("reviewer", ["acme"], ["--role=operator", "--tenant=acme"], {"acme"}),
        ("reviewer", ["acme"], ["--role=admin"], None),
        (None, ["*"], ["--role=reviewer", "--tenant=acme"], {"acme"}),
        (None, ["*"], ["--role=reviewer"], {""}),
    ],
)
def test_a_hosts_user_gets_no_role_in_a_tenant_for_which_it_was_not_given(monkeypatch, role, granted, flags, seen):
    monkeypatch.setattr(conf, "is_standalone", lambda: False)
    user = make_user("bob", *[role] if role else [], password=None)
    if granted:
        tenant_grants.store(user, granted)

    if seen == "refused":
        with pytest.raises((CommandError, Refused), match="would also be"):
            command("adduser", "bob", *flags)
        assert (tenant_grants.stored(user), user.groups.count()) == (granted, 1)
    else:
        command("adduser", "bob", *flags)
        assert tenant_grants.visible_to(roles.user_named("bob")) == seen


def test_submitting_as_a_user_checks_the_grant_that_they_have_by_default(sandbox):
    agent(name="idle")(lambda: None)
    member("old", None)
    with pytest.raises((CommandError, Refused), match="They may submit for: runs with no tenant"):
        command("submit", "idle", "--as=old", "--tenant=acme")


@pytest.mark.slow
def test_with_no_tenants_no_page_speaks_of_them(sandbox):
    Tenant.objects.all().delete()
    run, admin = sandbox.run(agent(name="asking")(lambda: ask("Well?"))), signed_in("admin")
    pages = ["/inbox/", "/runs/", f"/runs/{run.id}/", "/overview/", "/spend/", "/admin/"]
    sections = ("auth/user", "approvals/rule", "notify/channel", "schedules/schedule")
    pages += [f"/admin/{section}/{page}" for section in sections for page in ("", "add/")]

    answers = {page: admin.get(page) for page in pages}
    assert {answer.status_code for answer in answers.values()} == {200}
    assert [page for page, answer in answers.items() if re.search('tenant|name="label"', answer.text, re.I)] == []
