import subprocess
import sys
from datetime import timedelta
from decimal import Decimal
from urllib.parse import unquote, urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.connectors.journal import everything_stored
from waypost import ABSENT, DoNotRetry, StepFailed, agent, step, tool
from waypost.connectors import Http, HttpRefused, HttpResponse, Secret
from waypost.runs.database import clock
from waypost.runs.models import Charge
from waypost.tools.connectors import exchange, urls
from waypost.tools.connectors.retry_after import retry_after

TOKEN = "tok/en+with=odd-characters"


@pytest.fixture
def api(web):
    return Http(f"{web.url}/v1")


@pytest.fixture
def run_tool(sandbox):
    def run(work, **options):
        @tool(**options)
        def act():
            return work()

        @agent
        def acting():
            try:
                return act()
            except StepFailed as error:
                return f"failed: {error}"

        return sandbox.run(acting)

    return run


def keys(web):
    return [seen.headers["Idempotency-Key"] for seen in web.seen]


def test_connectors_are_declared_without_django_or_their_libraries():
    code = (
        "import sys; from waypost.connectors import *; Http('https://example.com'); Mail(); "
        "McpServer('crm', url='https://example.com'); "
        "print([name for name in ('httpx2', 'mcp', 'django.db', 'smtplib') if name in sys.modules])"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"


def test_a_lost_answer_is_resent_under_the_same_key_where_the_receiver_honours_it(run_tool, sandbox, api, web):
    web.script += ["drop", 409, 201]
    run = run_tool(lambda: api.post("refunds", json={"amount": 5}).json(), idempotent_for=timedelta(days=1))
    sandbox.advance(60)
    assert run.result == {"id": "made"}
    assert keys(web) == [run.effects[0]["key"]] * 3
    assert (web.seen[0].path, web.seen[0].json) == ("/v1/refunds", {"amount": 5})


def test_the_key_can_go_in_another_header_and_in_quotes(run_tool, web):
    api = Http(web.url, key_header="Request-Id", quote_key=True)
    run = run_tool(lambda: api.post("refunds").status, idempotent_for=3600)
    assert web.seen[0].headers["Request-Id"] == f'"{run.effects[0]["key"]}"'


@pytest.mark.parametrize("answer", ["drop", 408, 499, 500, 502, 503, 504, (302, {"Location": "/v1/login"})])
def test_a_write_that_may_have_landed_is_not_sent_again(run_tool, sandbox, api, web, answer):
    web.script.append(answer)
    run = run_tool(lambda: api.post("refunds").status)
    sandbox.advance(3600)
    assert (run.reason, keys(web)) == ("effect_unknown", [None])


def test_a_write_that_was_never_sent_is_tried_again_and_leaves_nothing_in_doubt(run_tool, sandbox, closed_port):
    run = run_tool(lambda: Http(f"http://127.0.0.1:{closed_port}").post("refunds").status)
    sandbox.advance(3600)
    assert (run.reason, run.effects[0]["status"]) == ("retries_exhausted", "proposed")
    assert "failed 5 times" in run.explanation and "was not sent" in run.explanation


def test_a_silent_server_is_given_up_on_within_the_tools_timeout(run_tool, api, web):
    web.script.append("hang")
    run = run_tool(lambda: api.post("refunds").status, timeout=4)
    assert run.reason in ("settling", "effect_unknown") and "ReadTimeout" in run.explanation


@pytest.mark.parametrize("status, options", [(429, {}), (503, {"idempotent_for": 86400}), (503, {"read_only": True})])
def test_retry_after_is_honoured(run_tool, sandbox, api, web, status, options):
    web.script.append((status, {"Retry-After": "900"}))
    run = run_tool(lambda: api.post("refunds").status, **options)
    sandbox.advance(800)
    assert (run.reason, len(web.seen)) == ("retry", 1)
    sandbox.advance(101)
    assert run.result == 200


USED_UP = {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": "9999999999"}


@pytest.mark.parametrize(
    "status, headers, seconds",
    [(403, {"Retry-After": "900"}, 900), (413, {"Retry-After": "900"}, 900), (403, USED_UP, 86400)],
)
def test_a_refusal_that_says_when_to_come_back_is_throttling(run_tool, sandbox, api, web, status, headers, seconds):
    web.script.append((status, headers))
    run = run_tool(lambda: api.post("refunds").status)
    sandbox.advance(seconds - 100)
    assert (run.reason, run.effects[0]["status"], len(web.seen)) == ("retry", "proposed", 1)
    sandbox.advance(101)
    assert run.result == 200


def test_a_403_with_allowance_left_is_a_refusal(api, web):
    web.script.append((403, USED_UP | {"X-RateLimit-Remaining": "14"}))
    with pytest.raises(HttpRefused):
        api.get()


def test_a_408_to_a_read_is_tried_again(run_tool, sandbox, api, web):
    web.script.append(408)
    run = run_tool(lambda: api.get().status)
    sandbox.advance(60)
    assert run.result == 200


def test_an_accepted_408_may_still_have_landed(run_tool, sandbox, api, web):
    web.script += [408, 429]
    run = run_tool(lambda: [api.post("refunds", accept=[408]).status, api.get().status])
    sandbox.advance(3600)
    assert (run.reason, len(web.seen)) == ("effect_unknown", 2)


@pytest.mark.parametrize(
    "kind, encoding", [("text/plain; charset=ISO-8859-1", "latin-1"), ("text/plain; charset=ö", "utf-8"), ("", "utf-8")]
)
def test_text_is_read_in_the_charset_that_the_server_names(kind, encoding):
    headers = {"content-type": kind, "content-encoding": "gzip"}
    assert HttpResponse(200, headers, "Grüße".encode(encoding)).text == "Grüße"


def test_a_base_url_in_other_letters_covers_its_ascii_form_and_no_look_alike():
    base = "https://straße.example/v1"
    assert urls.is_under(base, str(exchange.httpx.URL(f"{base}/next")))
    assert not urls.is_under(base, "https://strasse.example/v1/next")


@pytest.mark.parametrize(
    "headers, seconds",
    [
        ({"retry-after": "1.5"}, 1.5),
        ({"retry-after": "9", "retry-after-ms": "250"}, 0.25),
        ({"retry-after": "Wed, 21 Oct 2015 07:28:00 GMT", "date": "Wed, 21 Oct 2015 07:27:00 GMT"}, 60),
        ({"retry-after": "Wed, 21 Oct 2015 07:28:00 GMT"}, 0),
        ({"retry-after": "1e30"}, 86400),
        *(({"retry-after": junk}, None) for junk in ("soon", "-1", "nan", "inf", "")),
    ],
)
def test_retry_after_is_read_in_every_form(headers, seconds):
    assert retry_after(headers) == (None if seconds is None else timedelta(seconds=seconds))


@pytest.mark.parametrize("status", [400, 403, 404, 409, 422])
def test_a_refusal_reaches_the_agent_with_the_servers_words(run_tool, api, web, status):
    web.script.append((status, {}, {"error": "no such charge"}))
    run = run_tool(lambda: api.post("refunds").status, idempotent_for=3600)
    assert run.result == f'failed: POST {web.url}/v1/refunds got {status}: {{"error": "no such charge"}}'


@pytest.mark.parametrize("found, requests", [(200, ["POST", "GET"]), (404, ["POST", "GET", "POST"])])
def test_a_look_up_settles_a_lost_answer(run_tool, sandbox, api, web, found, requests):
    def lookup(call):
        response = api.get("refunds", call.key, accept=[404])
        return response.json() if response.status == 200 else ABSENT

    def after_the_quiet_time(seen):
        clock.offset += timedelta(hours=1)
        return "drop"

    web.script += [after_the_quiet_time, found]
    run = run_tool(lambda: api.post("refunds").json(), lookup=lookup, settle=0)
    sandbox.advance(60)
    assert (run.result, [seen.method for seen in web.seen]) == ({"id": "made"}, requests)


@pytest.mark.parametrize("second", [429, 400])
def test_a_failure_after_a_first_write_never_claims_that_nothing_happened(run_tool, sandbox, api, web, second):
    web.script += [201, second]
    run = run_tool(lambda: [api.post("refunds").status, api.get("refunds").status])
    sandbox.advance(3600)
    assert (run.reason, len(web.seen)) == ("effect_unknown", 2)


def test_each_write_of_one_call_has_a_key_of_its_own_that_survives_a_resend(run_tool, sandbox, api, web):
    web.script += [201, "drop"]
    run = run_tool(lambda: [api.post("refunds").status, api.post("notes").status], idempotent_for=86400)
    sandbox.advance(60)
    key = run.effects[0]["key"]
    assert (run.status, keys(web)) == ("succeeded", [key, f"{key}-2"] * 2)


ESCAPES = [
    *("..", "../admin", "a/../../admin", "%2e%2e/admin", "%252e%252e/admin", "..%2fadmin", "..;/admin", "..\\admin"),
    *("a\r\nX: y", ".\t./admin", "{own}/admin", "{own}/v1-private", "{own}/v1/../admin", "{other}/v1/a", "//{host}/v1"),
    "http://{own_host}@{host}/v1",
]


def test_no_path_leads_out_of_the_base_url(api, web, web_servers):
    other = web_servers()
    places = {"own": web.url, "other": other.url, "host": other.url[7:], "own_host": web.url[7:]}
    for path in ESCAPES:
        with pytest.raises(DoNotRetry, match="not under the connector's base URL"):
            api.get(path.format(**places))
    for segment in ("..", ".", "../admin", "", None):
        with pytest.raises(DoNotRetry):
            api.delete("customers", segment)
    assert web.seen == other.seen == []


def test_paths_and_segments_are_joined_under_the_base_url(api, web):
    api.get("/customers?page=2", "a/b?c#d ü", 7, params={"q": "x&y", "unset": None})
    api.get(f"{web.url}/v1/customers?page=3")
    assert [seen.path for seen in web.seen] == [
        "/v1/customers/a%2Fb%3Fc%23d%20%C3%BC/7?page=2&q=x%26y",
        "/v1/customers?page=3",
    ]


@given(st.lists(st.sampled_from([*"/.\\?#@:; a", "..", "%2e", "%2f", "%25", "http://", "example.com"])).map("".join))
def test_whatever_is_built_stays_under_the_base_as_httpx_reads_it(path):
    try:
        url = exchange.httpx.URL(urls.build("https://example.com/v1", path, ()))
    except DoNotRetry:
        return
    parts = unquote(unquote(urlsplit(str(url)).path)).split("/")
    assert (url.scheme, url.host, parts[1]) == ("https", "example.com", "v1") and ".." not in parts


@pytest.mark.parametrize("status", [301, 302, 303, 307, 308])
def test_redirects_are_followed_only_under_the_base_url(api, web, web_servers, status):
    other = web_servers()
    web.script.append((status, {"Location": "/v1/moved"}))
    assert (api.get("here").status, web.seen[-1].path) == (200, "/v1/moved")
    for location in (f"{other.url}/v1/x", "/admin", "../admin", "/v1/%2e%2e/admin"):
        web.script.append((status, {"Location": location}))
        with pytest.raises(DoNotRetry, match="redirected out of"):
            api.get("here")
    assert (len(web.seen), other.seen) == (6, [])


def test_a_redirect_loop_ends(api, web):
    web.script += [(302, {"Location": "/v1/again"})] * 10
    with pytest.raises(DoNotRetry, match="more than 5 times"):
        api.get("again")


def test_a_write_follows_307_with_its_body_and_303_with_a_read(run_tool, api, web):
    web.script += [(307, {"Location": "/v1/new"}), (303, {"Location": "/v1/made"})]
    assert run_tool(lambda: api.post("old", json=1).status, idempotent_for=3600).result == 200
    assert [(seen.method, seen.path, seen.body) for seen in web.seen] == [
        ("POST", "/v1/old", b"1"),
        ("POST", "/v1/new", b"1"),
        ("GET", "/v1/made", b""),
    ]


def test_a_write_whose_303_leads_elsewhere_counts_as_possibly_done(run_tool, sandbox, api, web):
    web.script.append((303, {"Location": "/elsewhere"}))
    run = run_tool(lambda: api.post("refunds").status)
    sandbox.advance(3600)
    assert (run.reason, len(web.seen)) == ("effect_unknown", 1)


@pytest.mark.parametrize("headers", [{"Host": "other"}, {"authorization": "mine"}, {"X": "a\r\nY: b"}, {"X": "é"}])
def test_a_request_cannot_replace_or_smuggle_headers(web, headers):
    with pytest.raises(DoNotRetry, match="cannot carry the header"):
        Http(web.url, headers={"Authorization": "ours"}).get(headers=headers)
    assert web.seen == []


def test_secrets_are_sent_but_never_stored_even_when_the_server_echoes_them(run_tool, sandbox, web, monkeypatch):
    monkeypatch.setenv("API_TOKEN", TOKEN)
    secret = Secret("API_TOKEN")
    api = Http(
        web.url, headers={"X-Token": Secret("API_TOKEN", prefix="Bearer ")}, params={"t": secret}, auth=("me", secret)
    )

    def echo(status):
        return lambda seen: (status, {"X-Echo": TOKEN}, [seen.path, dict(seen.headers)])

    web.script += [echo(429), echo(200)]
    run = run_tool(lambda: vars(api.post("refunds")))
    sandbox.advance(60)
    assert (run.status, web.seen[0].headers["X-Token"]) == ("succeeded", f"Bearer {TOKEN}")
    stored = everything_stored()
    assert "X-Token" in stored and "odd-characters" not in stored
    assert web.seen[0].headers["Authorization"].removeprefix("Basic ") not in stored


def test_a_secret_base_url_stays_out_of_errors(web, monkeypatch):
    monkeypatch.setenv("HOOK", f"{web.url}/hooks/odd-characters")
    web.script.append(lambda seen: (404, {}, f"no {seen.path}"))
    with pytest.raises(HttpRefused) as refusal:
        Http(Secret("HOOK")).post(json={})
    assert "odd-characters" not in str(refusal.value) and refusal.value.response.status == 404


def test_a_missing_secret_is_named_and_nothing_is_sent(run_tool, sandbox, web):
    run = run_tool(lambda: Http(web.url, headers={"X-Token": Secret("UNSET_TOKEN")}).post().status)
    sandbox.advance(3600)
    assert (run.reason, web.seen) == ("retries_exhausted", [])
    assert "UNSET_TOKEN is not set" in run.explanation


def test_a_body_that_cannot_be_encoded_blocks_with_nothing_in_doubt(run_tool, api, web):
    run = run_tool(lambda: api.post("refunds", json={"amount": Decimal(5)}).status)
    assert (run.reason, run.effects[0]["status"], web.seen) == ("error", "proposed", [])


def test_an_endless_answer_is_cut_off(api, monkeypatch):
    monkeypatch.setattr(exchange, "RESPONSE_BYTES", 5)
    with pytest.raises(DoNotRetry, match="more than 5 bytes"):
        api.get()


def test_requests_that_replay_or_retries_would_repeat_are_refused(sandbox, api, web):
    @step
    def remove():
        api.delete("customers", 1)

    @agent
    def careless(in_step: bool):
        remove() if in_step else api.get("customers")

    assert "belongs in a @tool" in sandbox.run(careless, {"in_step": True}).explanation
    assert "every replay would repeat it" in sandbox.run(careless, {"in_step": False}).explanation
    assert web.seen == []


@pytest.mark.parametrize(
    "base", ["example.com", "ftp://example.com", "https://me:pw@example.com", "https://a/?b", None]
)
def test_a_bad_base_url_is_refused_without_being_echoed(base):
    with pytest.raises(ValueError, match="A base URL looks like"):
        Http(base)


@pytest.mark.parametrize("status, reason, outcome", [(401, "error", "account"), (429, "provider", "throttled")])
def test_a_provider_learns_why_a_request_was_turned_away(run_tool, api, web, status, reason, outcome):
    web.script.append((status, {"Retry-After": "60"}))
    run = run_tool(lambda: api.post("refunds").status, provider="billing")
    assert (run.reason, Charge.objects.get().outcome) == (reason, outcome)
