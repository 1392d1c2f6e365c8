import re
from datetime import timedelta
from decimal import Decimal

import pytest

from tests.support.in_process import make_user
from tests.support.troubles import signed_in
from waypost.console.ops.tags import told
from waypost.console.tags import duration, money
from waypost.display.characters import spelled_out, visible
from waypost.display.values import layout


@pytest.mark.parametrize(("role", "page"), [("reviewer", "/inbox/"), ("operator", "/overview/")])
def test_each_role_lands_on_its_own_page(client, db, role, page):
    client.force_login(make_user(role, role))
    assert client.get("/").url == page


def test_somebody_with_no_role_is_told_so(client, db):
    client.force_login(make_user("newcomer"))
    answer = client.get("/")
    assert answer.status_code == 403
    assert "This needs a role" in answer.text


def test_an_expired_login_sends_htmx_to_the_sign_in_page(client, db):
    answer = client.get("/", headers={"HX-Request": "true", "HX-Current-URL": "http://testserver/inbox/?tab=all"})
    assert answer.headers["HX-Redirect"] == "/login/?next=/inbox/%3Ftab%3Dall"
    assert answer.content == b""


def test_a_form_sent_after_the_login_expired_says_so_and_leads_back_to_its_page(client, db):
    answer = client.post("/approvals/selection/decide/", headers={"Referer": "http://testserver/inbox/"}, follow=True)
    assert answer.redirect_chain == [("/login/?next=/inbox/", 302)]
    assert "that was not done" in answer.text


@pytest.mark.parametrize(
    "character", "\u202e\u2066\u200b\ufeff\xad\xa0\u3164\ufe0f\U000e0041\x1b\r\x00\ud800", ids=ascii
)
def test_a_character_that_draws_nothing_is_named(character):
    code = f"U+{ord(character):04X}"
    assert spelled_out(f"a{character}b") == f"a[{code}]b"
    assert code in visible(character)
    assert character not in visible(character)


def test_ordinary_text_of_any_script_is_left_alone():
    assert visible("Müller 東京 שלום\r\n\t€") == "Müller 東京 שלום\r\n\t€"


def test_a_long_or_deep_value_is_folded_and_never_cut():
    deep = "<last>"
    for _ in range(30):
        deep = {"<key>": [deep]}
    for value in (deep, "x" * 5000 + "<last>", [*range(500), "<last>"], [{"a": 1}, {"a": "<last>"}]):
        assert "&lt;last&gt;" in layout(value)
        assert "<key>" not in layout(value)


def test_money_is_never_rounded_and_durations_are_short():
    amounts = [money(Decimal(text)) for text in ("1234567.5000", "0.0000000001", "-3", "1E+3")]
    assert amounts == ["1,234,567.50", "0.0000000001", "-3.00", "1,000.00"]
    lengths = [duration(one) for one in (0.34, 2.5, 59.9, 250, timedelta(days=3, hours=2, minutes=1))]
    assert lengths == ["340 ms", "2.5 s", "1 min", "4 min 10 s", "3 d 2 h"]


@pytest.mark.parametrize(
    ("path", "link"), [("/admin/approvals/rule/", "Admin"), ("/effects/", "Overview"), ("/inbox/", "Inbox")]
)
def test_the_header_marks_one_link(db, path, link):
    header = signed_in("admin").get(path).text.partition("</header>")[0]
    assert re.findall(r'aria-current="page">(\w+)', header) == [link]


def test_a_command_in_an_explanation_is_shown_as_code_and_a_long_one_ends_with_a_sentence():
    assert told("Run `waypost resume <b>`, not `this`.") == "Run <code>waypost resume &lt;b&gt;</code>, not `this`."
    assert told("Or `--did-not-happen`, `reject`.") == "Or <code>--did-not-happen</code>, <code>reject</code>."
    assert told("The cap is reached. An admin can raise it.", 30) == "The cap is reached."
    assert told("x" * 40, 30) == "x" * 29 + "…"
