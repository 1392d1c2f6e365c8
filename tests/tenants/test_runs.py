"""What a tenant has to itself while its runs execute."""

from contextlib import suppress
from dataclasses import asdict
from datetime import timedelta
from decimal import Decimal
from functools import partial

import pytest
from django.contrib.auth.models import User
from django.core.exceptions import ValidationError

from tests.support.in_process import make_user
from tests.support.troubles import text
from tests.tenants.conftest import member, post
from waypost import (
    Artifact,
    Fail,
    Notes,
    Refused,
    Retry,
    Signal,
    agent,
    current_run,
    hand_over,
    pruning,
    signal,
    spawn,
    submit,
    tool,
    wait_for,
)
from waypost.approvals import decisions
from waypost.approvals.models import Request, Rule
from waypost.notify import digests
from waypost.notify.models import Channel
from waypost.runs import budgets
from waypost.runs.control import explain, operating
from waypost.runs.database import clock
from waypost.runs.models import BlobUse, BudgetPolicy, Event, Run, Tenant, Worker
from waypost.runs.state import blobs, lifecycle
from waypost.schedules.models import Schedule
from waypost.tools.effects import holding
from waypost.tools.models import Provider


@pytest.fixture
def idle(sandbox):
    @agent
    def idle(number: int = 0):
        wait_for("go")

    return idle


@pytest.mark.slow
def test_children_forks_and_what_a_tool_submits_keep_the_tenant(sandbox, idle):
    @tool
    def start() -> None:
        submit(idle)

    @agent
    def whose(depth: int = 0):
        start()
        return spawn(whose, {"depth": 1}).result() if not depth else [current_run().tenant, current_run().labels]

    run = sandbox.run(whose, tenant="acme", labels={"customer": "17"})

    assert run.result == run.fork("start#0").result == ["acme", {"customer": "17"}]
    assert set(Run.objects.values_list("tenant", flat=True)) == {"acme"}
    assert sandbox.run(whose).result == [None, {}]


def test_a_tool_cannot_reach_another_tenant(sandbox, idle):
    other, said = sandbox.run(idle, tenant="globex"), []

    @tool
    def reach() -> None:
        for act in (lambda: signal(other.id, "go"), lambda: submit(idle, tenant="globex")):
            with pytest.raises(Refused) as refusal:
                act()
            said.append(str(refusal.value))

    sandbox.run(agent(name="reaching")(lambda: reach()), tenant="acme")

    assert said == [f"There is no run {other.id}.", "A run of the tenant acme can submit runs only for that tenant."]


@pytest.mark.parametrize("way", ["a tool's submit", "hand_over", "a customer's message", "an unread message"])
@pytest.mark.parametrize("owner", ["acme", "globex"])
def test_data_that_names_an_artifact_gets_only_one_of_its_own_tenant(sandbox, way, owner):
    @tool(idempotent_for=60)
    def start(fields: dict) -> None:
        with suppress(Refused):
            submit(taking, {"file": fields})

    @agent
    def taking(file: Artifact | None = None, digest: str = ""):
        if digest and way == "hand_over":
            hand_over({"file": fields})
        if digest:
            start(fields)
        wait_for("message")
        wait_for("never")

    fields = asdict(file := Artifact.create("accounts", name="accounts.txt"))
    owning = submit(taking, {"file": file}, tenant=owner)
    send = partial(submit, taking, key="c-1", tenant="acme")
    if way == "a customer's message":
        with suppress(Refused):
            send(signal=Signal("message", fields))
    elif way == "an unread message":
        run = sandbox.run(taking, key="c-1", tenant="acme")
        send(signal=Signal("message", fields))  # A run that waits for any data takes it as plain data.
        operating.cancel(Run.objects.get(id=run.id))
        send(signal=Signal("message", "Hello."))
    else:
        sandbox.run(taking, {"digest": "from a model"}, tenant="acme")

    given = BlobUse.objects.exclude(name="").exclude(run=owning.id)
    assert given.exists() == (owner == "acme")
    assert send(signal=Signal("message", file))  # The project's own code may give any.


def test_a_key_is_a_tenants_own(idle):
    runs = [submit(idle, {"number": n}, "k", tenant=name).id for n, name in enumerate(["acme", "globex", None])]

    assert len(set(runs)) == 3 and submit(idle, {"number": 1}, "k", tenant="globex").id == runs[1]
    with pytest.raises(Refused, match="other labels"):
        submit(idle, {"number": 0}, "k", tenant="acme", labels={"a": "b"})


def test_a_signal_by_key_stays_with_its_tenant_and_so_does_the_run_that_a_late_one_starts(sandbox):
    agent(name="hearing")(lambda: wait_for("say"))
    for name, words in [("acme", "a1"), ("acme", "a2"), ("globex", "g1"), (None, "n1")]:
        submit("hearing", key="k", tenant=name, labels={"of": str(name)}, signal=Signal("say", words, key=words[1]))
    sandbox.settle()

    heard = [(run.tenant, run.labels["of"], blobs.readable(run.result)) for run in Run.objects.all()]
    assert sorted(heard) == [
        ("", "None", "n1"),
        ("acme", "acme", "a1"),
        ("acme", "acme", "a2"),
        ("globex", "globex", "g1"),
    ]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"tenant": "Acme"}, "no tenant named 'Acme'"),
        ({"tenant": ""}, "or None"),
        ({"labels": ["a=b"]}, "map names to text"),
        ({"labels": {"customer": 17}}, "label customer must be text"),
        ({"labels": {"a=b": "c"}}, "name has up to"),
        ({"labels": {f"n{n}": "v" for n in range(21)}}, "may have 20"),
    ],
)
def test_a_bad_tenant_or_label_is_refused(idle, options, cause):
    with pytest.raises(Refused, match=cause):
        submit(idle, **options)


@pytest.mark.slow
def test_a_tenants_user_submits_only_for_it(idle):
    def outcome(client, **body):
        answer = post(client, "/runs", agent="idle", **body)
        return answer.json()["tenant"] if answer.status_code == 201 else answer.status_code

    one, both, old, admin = (
        member("one", "acme"),
        member("both", "acme", "globex"),
        member("old", None),
        member("admin", None, roles=["admin"]),
    )

    assert [outcome(one, tenant=name) for name in (None, "acme", "globex", "absent")] == ["acme", "acme", 403, 403]
    assert [outcome(both), outcome(both, tenant="globex")] == [403, "globex"]
    assert [outcome(old), outcome(old, tenant="acme"), outcome(member("lost"))] == [None, 403, 403]
    assert [outcome(admin, tenant="acme"), outcome(admin, tenant="absent"), outcome(admin, labels={"": ""})] == [
        "acme",
        422,
        422,
    ]
    with pytest.raises(Refused, match="They may submit for: acme"):
        submit(idle, user="one", tenant="globex")
    assert submit(idle, user=make_user("customer"), tenant="globex")


def test_a_schedule_starts_its_tenants_runs(sandbox, midday, idle):
    Schedule.objects.create(name="often", agent="idle", cron="* * * * *", tenant_id="acme")
    sandbox.advance(61)

    assert Run.objects.get().tenant == "acme"


@pytest.fixture
def billing(sandbox):
    @tool(once=lambda bill: bill)
    def pay(bill: str) -> Artifact:
        billing.paid.append(tenant := current_run().tenant)
        return Artifact.create(f"receipt of {tenant}")

    @agent
    def billing() -> Artifact:
        return pay("17")

    billing.paid = []
    return billing


@pytest.mark.slow
def test_an_identity_and_its_result_are_a_tenants_own_even_after_pruning(sandbox, billing):
    acme, globex = (sandbox.run(billing, tenant=name).result for name in ("acme", "globex"))
    list(pruning.prune_runs(clock.now() + timedelta(seconds=1)))

    assert [sandbox.run(billing, tenant=name).result for name in ("acme", "globex")] == [acme, globex]
    assert billing.paid == ["acme", "globex"]
    client = member("ann", "acme")
    assert [client.get(f"/api/v1/artifacts/{one.digest}").status_code for one in (acme, globex)] == [200, 404]


@pytest.mark.parametrize("order", [[None, "acme"], ["acme", None]])
def test_an_identity_that_is_held_with_and_without_a_tenant_blocks_for_a_person(sandbox, billing, order):
    first, second = (sandbox.run(billing, tenant=name) for name in order)

    assert (second.reason, billing.paid) == ("effect_conflict", order[:1])
    assert first.id not in second.explanation and "acme" not in second.explanation
    assert sandbox.run(billing, tenant=order[1], observe=True).report["effects"][0]["status"] == "simulated"
    second.resume(accept=True)
    assert sandbox.run(billing, tenant=order[1]).result == second.result != first.result
    assert billing.paid == order


@pytest.mark.parametrize("scope", ["agent", "submitter"])
def test_notes_are_a_tenants_own(sandbox, scope):
    @tool
    def swap() -> dict[str, str]:
        before = Notes(scope).read()
        Notes(scope).write("who", str(current_run().tenant))
        return before

    noting, user = agent(name="noting", memory=[scope])(lambda: swap()), make_user("ann")
    found = [sandbox.run(noting, user=user, tenant=name).result for name in ("acme", "globex", None, "acme")]

    assert found == [{}, {}, {}, {"who": "acme"}]


@pytest.fixture
def spenders(sandbox):
    @tool(cost="3", read_only=True)
    def buy() -> None: ...

    return [agent(name=name)(lambda: buy()) for name in ("first", "second")]


@pytest.mark.parametrize("cap", ["cost_per_day", "cost_per_month"])
def test_a_tenants_cap_covers_all_its_agents_and_nobody_else(sandbox, midday, spenders, cap):
    first, second = spenders
    Tenant.objects.update(policy=BudgetPolicy.objects.create(name="small", max_cost_per_run=1, **{f"max_{cap}": 5}))
    runs = [sandbox.run(first, tenant="acme"), sandbox.run(second, tenant="acme"), sandbox.run(first, tenant="globex")]

    assert [run.status for run in runs] == ["succeeded", "blocked", "succeeded"]
    assert "of tenant acme is capped at $5.00" in runs[1].explanation
    budgets.raise_cap(Run.objects.get(id=runs[1].id), cap, 6)
    sandbox.settle()
    stopped = sandbox.run(second, tenant="globex")
    assert (runs[1].status, stopped.status) == ("succeeded", "blocked")
    globex = Tenant.objects.get(name="globex")
    globex.policy = None
    globex.save()
    sandbox.settle()
    assert stopped.status == "succeeded"


@pytest.mark.parametrize("own", ["acme", None])
def test_an_agents_cap_stays_global_but_tells_nobody_what_other_tenants_spent(sandbox, midday, spenders, own):
    BudgetPolicy.objects.update(max_cost_per_day=Decimal("7.25"))
    runs = [sandbox.run(spenders[0], tenant=name) for name in ("globex", own, own)]

    assert "which all tenants share" in runs[2].explanation
    client = member("ann", own)
    pages = [f"/runs/{runs[2].id}/", f"/runs/{runs[1].id}/steps/{Run.objects.get(id=runs[1].id).steps.get().id}/"]
    shown = " ".join(text(client.get(page)) for page in [*pages, "/audit/?scope=all"])
    assert "80% of its cap" in shown and "6.00" not in shown and "1.25" not in shown
    assert "$6.00" in text(member("root", "*").get(pages[0]))


@pytest.mark.parametrize("order", [["acme", "globex"], [None, "acme"], ["acme", None]])
def test_a_providers_words_stay_with_the_tenant_that_met_them(sandbox, order):
    @tool(provider="maps", read_only=True)
    def locate(place: str):
        raise Retry(f"slow down at {place}", after=3600)

    mapping = agent(name="mapping")(lambda place: locate(place))
    first, second = (sandbox.run(mapping, {"place": f"house of {name}"}, tenant=name) for name in order)

    assert (first.reason, second.reason, Provider.objects.get().state) == ("provider", "provider", "throttled")
    assert "house" not in str(list(Event.objects.filter(run=second.id).values("data")))


def claimed(count):
    return [run and run.tenant for run in (lifecycle.claim("test", [("idle", 1)]) for _ in range(count))]


def test_tenants_are_claimed_in_turn(idle, monkeypatch):
    monkeypatch.setattr(lifecycle, "_last_tenant", "")
    for name in ["acme"] * 4 + [None] * 2 + ["globex"]:
        submit(idle, tenant=name)

    assert claimed(8) == ["acme", "globex", "", "acme", "", "acme", "acme", None]


def test_a_tenant_runs_no_more_than_its_limit(idle):
    Tenant.objects.filter(name="acme").update(max_running=2)
    for name in ["acme"] * 4 + ["globex"] * 3:
        submit(idle, tenant=name)

    assert sorted(map(str, claimed(6))) == ["None", "acme", "acme", "globex", "globex", "globex"]
    held, served = Run.objects.filter(status="queued").first(), ["idle@1"]
    assert "acme has reached its limit of runs at once (2)" in explain.explanation(held, served)
    lifecycle.release(lifecycle.lock(Run.objects.get(tenant_slot=1).id), Run.Cause.HANDBACK)
    assert "when a worker has a place" in explain.explanation(held, served)
    assert claimed(2) == ["acme", None]


@pytest.fixture
def paying(sandbox):
    @tool
    def pay(amount: int) -> None: ...

    return agent(name="paying")(lambda: pay(5))


def test_a_tenants_user_reads_neither_the_reason_for_a_hold_nor_what_the_workers_serve(sandbox, paying):
    holding.hold(actor="root", reason="Globex was charged twice")
    times = dict.fromkeys(("started_at", "heartbeat_at", "expires_at"), clock.now() + timedelta(hours=1))
    Worker.objects.create(host="test", pid=1, concurrency=1, serves=["paying@1", "globex_payroll@1"], **times)
    for name, tenant in [("ann", "acme"), ("sam", None)]:
        client, run = member(name, tenant), sandbox.run(paying, tenant=tenant)
        pages = [client.get(page).text for page in ("/overview/", f"/runs/{run.id}/", f"/api/v1/runs/{run.id}")]

        assert all("on hold" in page for page in pages)
        assert ["Globex was" in page for page in pages] == [not tenant] * 3
        assert ("globex_payroll" in pages[0]) == (not tenant)


def test_a_rule_is_for_its_tenant_or_for_all_and_only_that_tenants_reviewers_decide(sandbox, paying):
    Rule.objects.create(name="theirs", tool="pay", tenant_id="acme")
    runs = [sandbox.run(paying, tenant=name) for name in ("acme", "globex", None)]

    assert [run.status for run in runs] == ["waiting", "succeeded", "succeeded"]
    member("outsider", "globex", "")
    with pytest.raises(Refused, match="for acme, where outsider has no role"):
        decisions.approve(Request.objects.get(), User.objects.get(username="outsider"))
    runs[0].approve(edit={"amount": 4})
    assert runs[0].status == "succeeded"
    Rule.objects.update(tenant=None)
    assert sandbox.run(paying, tenant="globex").status == "waiting"


def test_a_channel_and_a_person_hear_only_of_their_tenants(sandbox, paying):
    @agent
    def failing():
        raise Fail("no")

    for name in ("acme", "globex"):
        member(name, name), User.objects.filter(username=name).update(email=f"{name}@example.com")
    Rule.objects.create(name="all", tool="pay")
    settings = {"own": {"tenant_id": "acme"}, "old": {}, "every": {"all_tenants": True}, "moved": {"all_tenants": True}}
    for name, whose in settings.items():
        Channel.objects.create(name=name, addresses=f"{name}@example.com", to_people=name == "every", **whose)
    runs = {name: [sandbox.run(one, tenant=name).id for one in (paying, failing)] for name in ("acme", "globex", None)}
    assert [Channel.objects.get(name=name).notices.count() for name in settings] == [2, 2, 6, 6]
    Channel.objects.filter(name="moved").update(all_tenants=False, tenant="globex")

    heard = {}
    for channel in Channel.objects.all():
        digests.gather(channel)
        for message in channel.messages.all():
            asked = {str(one.run_id) for one in Request.objects.all() if str(one.id) in message.body}
            told = [name for name, (first, second) in runs.items() if first in asked or second in message.body]
            heard[message.recipient.partition("@")[0]] = told
    expected = {"own": ["acme"], "old": [None], "every": list(runs), "moved": ["globex"]}
    assert heard == expected | {"acme": ["acme"], "globex": ["globex"]}

    own = Channel.objects.get(name="own")
    assert "Decision needed in paying for acme" in own.messages.get().body
    own.clean(), Channel.objects.get(name="old").clean()
    own.tenant_id = "globex"
    with pytest.raises(ValidationError, match="undelivered messages about other runs"):
        own.clean()
