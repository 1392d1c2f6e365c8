"""Secrets are planted by every way in, and looked for at every way out."""

import html
import io
import itertools
import json
import logging
import os
import re
from contextlib import suppress
from datetime import timedelta
from urllib.parse import quote

import pytest
import requests
from django.core.management import CommandError, call_command, get_commands
from django.test import Client
from django.urls import URLResolver, get_resolver

from tests.forks.test_ways_in import command
from tests.notify.conftest import console_address, deliver, hook, team  # noqa: F401
from tests.support.model_server import Answer
from tests.support.troubles import signed_in
from tests.telemetry.test_traces import export  # noqa: F401
from waypost import (
    Artifact,
    Description,
    DoNotRetry,
    Fail,
    Retry,
    agent,
    ask,
    each,
    emit,
    fork,
    generate,
    spawn,
    step,
    tool,
    wait_for,
    workspace,
)
from waypost.api import tokens
from waypost.approvals import roles
from waypost.approvals.models import Request
from waypost.forks import rehearsing
from waypost.runs.models import BlobUse, RetryPolicy, Run, Step
from waypost.runs.state import events
from waypost.telemetry import logs
from waypost.testing import SandboxRun
from waypost.tools.effects import resolving
from waypost.tools.models import Effect

# Each secret has this in it, which no spelling changes. With the hyphen, since a CSRF token is random letters.
MARK = re.compile("hush-|hush%2d|90417723|90,417,723", re.IGNORECASE)
CARD = 'hush-card "4242"/é [x]'
LONG = "hush-long-" + "0123456789" * 30
NUMBER = 90417723551
PIN = "hush-1"

LOG = logging.getLogger(__name__)
PLACEHOLDER = re.compile(r"<(?:(\w+):)?\w+>")
ROWS = {"runs": Run, "effects": Effect, "approvals": Request}

# A new command needs a row. They are run in this order, each with and without --json.
COMMANDS = {
    "runs": [""],
    "show": ["{run}", "{run} --step {step}"],
    "workspace": ["{run}", "{run} --all"],
    "approvals": [""],
    "agents": [""],
    "models": [""],
    "providers": [""],
    "budget": ["{run}"],
    "spend": ["--by agent,tenant,model,day"],
    "deploycheck": [""],
    "submit": ["vault token=another pin=0 --key taken"],
    "signal": ["{run} go 1"],
    "resume": ["{run} --explain", "{run}"],
    "pause": ["{run}"],
    "resolve": ["{effect} --happened null"],
    "answer": ["{request} 1 --as admin"],
    "approve": ["{request} --as admin"],
    "reject": ["{request} --as admin --reason no"],
    "restored": ["--caught-up {run}"],
    "cancel": ["{run}"],
    "undo": ["{run} --explain"],
    "rehearse": ["vault"],
    "fork": ["{run}"],
}
SHOW_NO_RUN = {"adduser", "demo", "hold", "mcp", "prune", "retire", "tenant", "token", "up", "waypost", "web", "worker"}
SHOW_NO_RUN |= {"artifact"}  # It gives bytes as they are.
NEED_WORKERS = {"crashtest", "doctor", "run"}


def quoting(value):
    return f"{value} {value!r} {json.dumps(value)} {quote(str(value))} {json.dumps({'body': json.dumps(value)})}"


@pytest.fixture
def planted(sandbox, export, hook, team, web_servers, model_server, monkeypatch):  # noqa: F811
    monkeypatch.setenv("SHOP_API_KEY", "hush-from-the-environment")
    RetryPolicy.objects.update(max_attempts=1)
    address = model_server.base_url().replace("//", "//:hush-in-an-address@")
    model_server.add_model(base_url=address)
    events.log(None, "model.changed", actor="admin", name="default", changes={"base_url": address})
    model_server.add_model("spare")
    model_server.respond = Answer(quoting(NUMBER), [("pay", {"card": PIN, "payee": CARD})])
    sent, receiver = [], web_servers()

    @step
    def echo(value):
        return {"echo": value, "quoted": quoting(value), str(value): "as a name"}

    @step(workspace=True)
    def keep(value) -> Artifact:
        (workspace() / f"{value}.txt").write_text(f"{quoting(value)}\n{os.environ['SHOP_API_KEY']}")
        return Artifact.create(b"bytes", name=f"{value}.txt")

    @step
    def post_it(renamed, code):
        requests.post(receiver.url, json=renamed, timeout=60)
        raise RuntimeError(f"no luck with {quoting(renamed)} and {code}")

    @tool(secret=["card", "pin"], read_only=True, fallback=post_it)
    def check(card, pin):
        LOG.warning("Checking %s with %s", quoting(card), os.environ["SHOP_API_KEY"])
        raise Retry(f"down for {card}")

    @tool(secret=["card"], reference=lambda result: result, once=lambda card: card)
    def charge(card):
        sent.append(card)
        return f"charged {card}"

    @tool(
        secret=["card"],
        approval=True,
        workspace=True,
        describe=lambda: Description(f"After {CARD}", evidence={"E": {"F": LONG}}),
    )
    def pay(card, payee): ...

    @tool(read_only=True)
    def look():
        key = os.environ["SHOP_API_KEY"]
        raise RuntimeError(f"500 for https://me:hush-password@shop.example/{key}?api_key=hush-in-a-query")

    @step
    def refuse():
        raise DoNotRetry(f"refused {os.environ['SHOP_API_KEY']}")

    @agent(secret="pin")
    def helper(value, pin):
        raise Fail(f"It cannot use {quoting(value)}")

    @agent
    def shop(card, long, number):
        # All of this is stored before any of the three is known to be secret.
        each([card, long, number], echo, key=lambda value: value)
        keep(number)
        emit({card: quoting(long), "number": number})
        instructions = f"{long} {os.environ['SHOP_API_KEY']}"
        generate(quoting(card), model="spare", instructions=instructions, tools=[pay], stream=True)
        signalled, answered = wait_for("go"), ask(f"Which goes with {card}?")
        spawn(helper, {"value": card, "pin": PIN}, key=card, detach=True)
        for value in (card, long, number, signalled, answered):
            charge(value)
        work = {card: lambda: check(card, PIN), long: lambda: pay(card, "Example Bolts"), "look": look, "no": refuse}
        work["waits"] = lambda: pay(card, "Sample Freight")
        each(list(work), lambda name: work[name](), key=lambda name: name, errors="return")

    @agent(secret=["token", "pin"])
    def vault(token, pin, crash=False):
        LOG.warning("Opening with %s", token)
        if crash:
            raise KeyError(token)
        return echo(token)

    handler = logging.Handler()
    lines, formatters = [], (logs.Plain(), logs.Json())
    handler.emit = lambda record: lines.extend(one.format(record) for one in formatters)
    monkeypatch.setattr(LOG, "handlers", [handler])

    run = sandbox.run(shop, {"card": CARD, "long": LONG, "number": NUMBER}, key=CARD, labels={"card": CARD})
    run.signal("go", "hush-signalled")
    run.answer("hush-answered")
    run.approve(edit={"card": "hush-edited"})
    sandbox.run(vault, {"token": "hush-token", "pin": PIN}, key="taken")
    sandbox.run(vault, {"token": "hush-token", "pin": PIN, "crash": True})
    sandbox.advance(3600)
    assert sent == [CARD, LONG, NUMBER, "hush-signalled", "hush-answered"]
    assert [seen.json for seen in receiver.seen] == [CARD]
    return lines


def routes(patterns, prefix=""):
    for pattern in patterns:
        route = prefix + str(pattern.pattern).strip("^$")
        yield from routes(pattern.url_patterns, route) if isinstance(pattern, URLResolver) else [route]


def addresses():
    """Every route, with each row that its address can name."""
    numbered = [*Step.objects.values_list("run_id", "id"), *BlobUse.objects.values_list("run_id", "id")]
    for route in dict.fromkeys(routes(get_resolver().url_patterns)):
        kinds = PLACEHOLDER.findall(route)
        named = [model for word, model in ROWS.items() if word in route.split("/")] or ROWS.values()
        if kinds == ["uuid", "int"]:
            fillings = numbered
        elif route.startswith("admin/") and kinds:
            fillings = [[1]]
        elif kinds == ["slug"]:
            fillings = [["csv"], ["jsonl"]]
        else:
            ids = [row.id for model in named for row in model.objects.all()]
            fillings = itertools.product(*([1] if kind == "int" else ids for kind in kinds))
        for filling in fillings:
            if "logout" not in route:
                yield "/" + PLACEHOLDER.sub("{}", route).format(*filling)


def from_the_web():
    """With the links that differ only in their query, such as tabs and downloads."""
    admin = signed_in("admin")
    program = Client(headers={"Authorization": f"Bearer {tokens.add(roles.user_named('admin'), 'tests')[1]}"})
    known = list(addresses())
    every_run = "&".join(f"run={run.id}" for run in Run.objects.all())
    more = [f"/audit/export.{kind}?scope=all" for kind in ("csv", "jsonl")] + [f"/runs/do/undo/?{every_run}"]
    for address in [*known, *more]:
        answer = (program if address.startswith(("/api/", "/metrics")) else admin).get(address)
        assert answer.status_code < 500, address
        yield address, (text := answer.getvalue().decode() + str(answer.headers))
        for query in set(re.findall(rf'href="(?:{re.escape(address)})?(\?[^"]+)"', text)):
            if not address.startswith(("/admin/", "/overview/")):
                yield address + query, admin.get(address + html.unescape(query)).getvalue().decode()
    for address in known:
        if address.startswith("/api/"):
            yield f"POST {address}", lambda to=address: program.post(to, {}, content_type="application/json").text


def from_commands():
    rows = {
        "run": [run.id for run in Run.objects.all()],
        "effect": [effect.id for effect in Effect.objects.exclude(status="done")],
        "request": [request.id for request in Request.objects.filter(status="pending")],
        "step": [Step.objects.get(name=name).key for name in ("check", "generate")],
    }
    for name, forms in COMMANDS.items():
        for form in forms:
            wanted = re.findall(r"{(\w+)}", form)
            for chosen, flags in itertools.product(itertools.product(*map(rows.get, wanted)), ([], ["--json"])):
                words = [word.format(**dict(zip(wanted, chosen, strict=True))) for word in form.split()]
                said = io.StringIO()
                with suppress(SystemExit):
                    try:
                        call_command(name, *words, *flags, stdout=said, stderr=said, skip_checks=True)
                    except CommandError as error:
                        # Whoever typed a step's key knows it already.
                        said.write("" if "has no step" in str(error) else str(error))
                yield f"{name} {form} {flags}", said.getvalue()


def test_every_command_has_a_row():
    ours = {name for name, app in get_commands().items() if app == "waypost"}
    assert ours == {*COMMANDS, *SHOW_NO_RUN, *NEED_WORKERS}


@pytest.mark.slow
def test_no_way_out_shows_a_secret(planted, deliver, export, collector, web, mail_server):  # noqa: F811
    deliver()
    export()
    told = {
        "log": "\n".join(planted),
        "webhook": json.dumps([seen.json for seen in web.seen], ensure_ascii=False),
        "mail": "".join(mail["Subject"] + mail.get_content() for mail in mail_server.kept),
        "spans": collector.raw.decode(errors="replace"),
    }
    assert all("••••••" in text or logs.HIDDEN in text for text in told.values())
    pages = list(from_the_web())
    shown = [*told.items(), *(page for page in pages if not callable(page[1])), *from_commands()]
    shown += [(way, act()) for way, act in pages if callable(act)]
    leaks = {
        re.sub(r"[0-9a-f-]{36}|\d+", "N", way): text[max(found.start() - 80, 0) : found.end() + 40]
        for way, text in shown
        if (found := MARK.search(text))
    }
    assert not leaks, "\n".join(f"{way}: {text!r}" for way, text in leaks.items())
    masked = " ".join(way for way, text in shown if "••••••" in text or "\\u2022" in text)
    assert all(
        way in masked
        for way in ("tab=data", "tab=conversation", "?download", "export.csv", "/waits", "--step", "--explain")
    )


@pytest.mark.slow
def test_no_account_of_a_fork_shows_a_secret(planted, sandbox, model_server, monkeypatch):
    original, admin, told = Run.objects.get(agent="shop"), signed_in("admin"), {}
    resolving.happened(Effect.objects.get(status="unknown"), None)
    told["explain"] = command("fork", original.id, "--from=generate#0", "--explain")
    with pytest.raises(CommandError, match="••••••") as nearest:
        command("fork", original.id, "--from=each#0[x]/echo#0")
    told["nearest"], told["confirmation"] = nearest.value, admin.get(f"/runs/{original.id}/fork/").text
    model_server.respond = Answer("Otherwise.", [("pay", {"card": PIN, "payee": CARD})])
    for observe in (True, False):
        made = fork(original, "generate#0", observe=observe)
        sandbox.settle()
        for flags in ([], ["--json"]):
            told[f"compare {observe} {flags}"] = command("show", made.id, "--compare", *flags)
        for page in ("compare/", "compare/?page=2", "?tab=effects", "?tab=conversation"):
            told[f"{page} {observe}"] = admin.get(f"/runs/{made.id}/{page}").text
    SandboxRun(sandbox, made.id).answer("hush-answered")
    sandbox.advance(timedelta(days=400))
    monkeypatch.setattr(rehearsing, "past_runs", lambda *_: [Run.objects.get(id=made.id)])  # Its deadline ended it.
    model_server.respond = Answer("Once more.", [("pay", {"card": PIN, "payee": CARD})])
    Step.objects.filter(name="charge").update(fingerprint="of other arguments")
    told["rehearse"], told["rehearse --json"] = command("rehearse", "shop"), command("rehearse", "shop", "--json")

    leaks = {
        way: str(text)[found.start() - 80 : found.end() + 40]
        for way, text in told.items()
        if (found := MARK.search(str(text)))
    }
    assert not leaks, "\n".join(f"{way}: {text!r}" for way, text in leaks.items())
    masked = {way for way, text in told.items() if "••••••" in str(text)}
    assert masked >= {"explain", "confirmation", "compare False []", "compare/ False", "rehearse"}


@pytest.mark.slow
def test_a_search_confirms_no_secret(planted):
    viewer, pending = signed_in("viewer"), Request.objects.get(status="pending")

    def found(words):
        return str(pending.id) in viewer.get("/inbox/", {"q": words}).text

    assert [words for words in ("after", "hush-", "4242", "0123456789", "after 4242") if found(words)] == ["after"]
    assert not any(str(pending.run_id) in viewer.get("/runs/", {"q": part}).text for part in (CARD, "hush-c", "4242"))
    program = Client(headers={"Authorization": f"Bearer {tokens.add(roles.user_named('viewer'), 'tests')[1]}"})
    keys = [key for key in (CARD, "taken") if program.get("/api/v1/runs", {"key": key}).json()["items"]]
    assert keys == ["taken"]
