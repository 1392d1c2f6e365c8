import os
import socket
from dataclasses import replace
from datetime import timedelta

import pytest

from tests.examples.invoices import SUPPLIER, rows, ubl
from tests.forks.test_ways_in import command
from waypost.approvals.models import Request
from waypost.examples import demo
from waypost.examples.reconcile import accounting, review
from waypost.examples.reconcile.einvoice import parse
from waypost.examples.reconcile.matching import match
from waypost.examples.reconcile.purchase_orders import read
from waypost.runs.control import artifacts
from waypost.runs.engine import faults
from waypost.runs.errors import Refused
from waypost.runs.models import Event, Run

FINDINGS = {"matched": 1, "duplicate": 1, "no_order": 1, "amount": 1, "currency": 1, "set_aside": 1}


def posted(out):
    return [(row["file"], row["amount"], row["finding"]) for row in rows(out)]


def approve_all(run):
    while run.approvals:
        run.approve()
    return run.result


def test_small_postings_go_ahead_while_large_ones_wait(sandbox, office, mailoutbox):
    run = sandbox.run("reconcile", office.input)
    assert (run.status, run.reason, len(run.approvals)) == ("waiting", "approval", 2)
    assert posted(office.out) == [("4-amount.xml", "9999.99", "amount"), ("5-currency.xml", "20.00", "currency")]
    assert Run.objects.values_list("progress_done", "progress_total").get() == (2, 4)

    run.reject(reason="Paid already")
    run.approve()

    assert posted(office.out)[2:] == [("3-credit.xml", "-10000.00", "no_order")]
    assert (run.result.findings, run.result.posted, run.result.rejected) == (FINDINGS, 3, 1)
    assert "Paid already" in run.result.not_posted["2-duplicate.XML"]
    assert "needs a model" in run.result.set_aside["6-notes.txt"]
    [mail] = mailoutbox
    assert (mail.to, mail.subject) == (["accounts@localhost"], "Reconciled 6 files: 3 posted")
    assert "Paid already" in mail.body and "6-notes.txt" in mail.body


def test_requests_that_expire_are_counted_and_not_posted(sandbox, office):
    run = sandbox.run("reconcile", office.input)
    sandbox.advance(max(Request.objects.values_list("due_at", flat=True)) - Run.objects.get().created_at)
    sandbox.advance(60)
    assert (run.result.posted, run.result.timed_out, len(rows(office.out))) == (2, 2, 2)


def test_a_reviewer_sees_the_invoice_beside_its_order(office):
    [finding] = match([parse("a.xml", ubl("9", "62000.5", order="PO-1"))], read(office.orders))
    shown = review.describe(office.out, finding)
    assert shown.summary == f"Post invoice 9 from {SUPPLIER} to out.csv: it is 12,000.50 EUR over the order"
    assert [group["Amount"] for group in shown.evidence.values()] == ["62,000.50", "50,000.00"]


@pytest.mark.parametrize(
    ("kind", "amount", "currency", "reason"),
    [
        ("amount", "50000", "EUR", "it agrees with the order, and is posted with the finding amount"),
        ("amount", "60000", "SEK", "the order is in EUR"),
        ("currency", "49999", "EUR", "it is 1.00 EUR under the order"),
        ("duplicate", "50001", "EUR", "it is 1.00 EUR over the order"),
    ],
)
def test_an_edited_posting_is_described_by_its_figures(office, kind, amount, currency, reason):
    [finding] = match([parse("a.xml", ubl("9", amount, order="PO-1", currency=currency))], read(office.orders))
    assert review.describe(office.out, replace(finding, kind=kind)).summary.endswith(reason)


def test_an_edit_corrects_a_posting_but_cannot_redirect_it_or_change_its_identity(sandbox, office, tmp_path):
    run = sandbox.run("reconcile", office.input)
    with pytest.raises(Refused, match="change out"):
        run.approve(edit={"out": str(tmp_path / "elsewhere.csv")})
    with pytest.raises(Refused, match=r"change finding\.invoice\.file"):
        run.approve(edit={"finding": {"invoice": {"file": "4-amount.xml"}}})
    with pytest.raises(Refused, match="amout: there is no such field"):
        run.approve(edit={"finding": {"invoice": {"amout": "45000.00"}}})
    run.approve(edit={"out": str(office.out.resolve()), "finding": {"invoice": {"amount": "45000.00"}}})
    assert posted(office.out)[2:] == [("2-duplicate.XML", "45000.00", "duplicate")]
    edited = Request.objects.exclude(replaces=None).get()
    [(file, use)] = artifacts.with_uses(list(artifacts.in_plain(edited.evidence)))
    assert use and file.read() == (office.inbox / "2-duplicate.XML").read_bytes()


def test_a_row_that_was_written_before_an_error_is_found_and_not_repeated(sandbox, office, monkeypatch):
    append = accounting.append

    def append_and_fail(*arguments, memo):
        append(*arguments, memo=memo)
        raise OSError("The disk gave no answer.")

    monkeypatch.setattr(accounting, "append", append_and_fail)
    run = sandbox.run("reconcile", office.input)
    run.approve(edit={"finding": {"invoice": {"amount": "45000.00"}}})
    run.approve()
    sandbox.advance(60)
    assert (run.result.posted, len(rows(office.out))) == (4, 4)
    assert Event.objects.filter(kind="effect.lookup", data__finding="found").count() == 4


@pytest.mark.slow
def test_a_new_file_is_left_for_the_next_run_which_posts_nothing_twice(sandbox, office, tmp_path):
    first = sandbox.run("reconcile", office.input)
    (office.inbox / "7-new.xml").write_bytes(ubl("7"))
    assert approve_all(first).findings == FINDINGS

    (tmp_path / "link.csv").symlink_to(office.out)
    second = sandbox.run("reconcile", office.input | {"out": str(tmp_path / "link.csv")})
    assert (second.result.posted, second.result.already_posted) == (1, 4)
    assert [row["file"] for row in rows(office.out)[4:]] == ["7-new.xml"]


@pytest.mark.slow
def test_rows_that_another_database_posted_are_not_posted_or_asked_about_again(sandbox, office, tmp_path):
    approve_all(sandbox.run("reconcile", office.input))
    elsewhere = office.out.rename(tmp_path / "elsewhere.csv")  # No `once` identity has this path.
    (office.inbox / "4-amount.xml").write_bytes(ubl("40", "9999.99", order="PO-2"))
    (office.inbox / "7-new.xml").write_bytes(ubl("7"))

    result = sandbox.run("reconcile", office.input | {"out": str(elsewhere)}).result

    assert (result.posted, result.already_posted, list(result.not_posted)) == (1, 3, ["4-amount.xml"])
    assert "already has a row for a file of this name" in result.not_posted["4-amount.xml"]
    assert [row["file"] for row in rows(elsewhere)[4:]] == ["7-new.xml"]


@pytest.mark.slow
def test_rows_that_someone_removed_are_reported_and_not_posted_again(sandbox, office):
    approve_all(sandbox.run("reconcile", office.input))
    office.out.unlink()
    result = sandbox.run("reconcile", office.input).result
    assert (result.posted, len(result.missing_from_out), office.out.exists()) == (0, 4, False)


@pytest.mark.slow
def test_another_invoice_under_a_posted_name_blocks_the_next_run(sandbox, office):
    approve_all(sandbox.run("reconcile", office.input))
    (office.inbox / "4-amount.xml").write_bytes(ubl("40", "5"))
    run = sandbox.run("reconcile", office.input)
    assert run.reason == "effect_conflict"
    run.resume(accept=True)
    assert (run.result.posted, len(rows(office.out))) == (0, 4)


@pytest.mark.parametrize(
    ("name", "old", "new", "named"),
    [
        ("inbox/3-credit.xml", b"10000", b"90000", "3-credit.xml"),
        ("orders.csv", b"EUR,20", b"EUR,21", "PO-2"),
        ("orders.csv", b"PO-2", b"PO-3", "PO-2"),
        ("orders.csv", b"EUR,20", b"EUR,?", "line 3"),
    ],
)
def test_a_changed_invoice_or_order_blocks_until_it_is_put_back(sandbox, office, tmp_path, name, old, new, named):
    run = sandbox.run("reconcile", office.input)
    original = (tmp_path / name).read_bytes()
    (tmp_path / name).write_bytes(original.replace(old, new))
    run.approve()
    assert (run.reason, len(rows(office.out))) == ("source_changed", 2)
    assert named in run.explanation.partition("has changed")[2]

    (tmp_path / name).write_bytes(original)
    run.resume()
    assert approve_all(run).posted == 4


def test_an_invoice_that_changes_before_it_is_read_blocks_too(sandbox, office, monkeypatch):
    def change(point, run_id, key):
        if "extract_invoice" in key:
            (office.inbox / "4-amount.xml").write_bytes(ubl("4", "1"))

    monkeypatch.setattr(faults, "hooks", [change])
    run = sandbox.run("reconcile", office.input)
    sandbox.advance(60)
    assert (run.reason, rows(office.out)) == ("source_changed", [])


def test_a_new_order_blocks_only_if_an_invoice_names_it(sandbox, office):
    (office.inbox / "7-early.xml").write_bytes(ubl("7", "10000", order="PO-7"))
    run = sandbox.run("reconcile", office.input)
    office.orders.write_text(office.orders.read_text() + f"PO-9,{SUPPLIER},EUR,1\nPO-7,Another Ltd,EUR,1\n")
    run.approve()
    assert (run.reason, len(rows(office.out))) == ("approval", 3)

    office.orders.write_text(office.orders.read_text() + f"PO-7,{SUPPLIER},EUR,10000\n")
    run.approve()
    assert (run.reason, len(rows(office.out))) == ("source_changed", 3)
    assert "PO-7" in run.explanation.partition("has changed")[2]


@pytest.mark.slow
def test_an_order_that_changes_while_invoices_are_read_blocks_until_it_is_put_back(sandbox, office, monkeypatch):
    original = office.orders.read_text()

    def change(point, run_id, key):
        if "extract_invoice" in key:
            office.orders.write_text(original.replace("EUR,20", "EUR,21"))

    monkeypatch.setattr(faults, "hooks", [change])
    run = sandbox.run("reconcile", office.input)
    sandbox.advance(3600)
    assert (run.status, rows(office.out)) == ("blocked", [])
    assert f"Order PO-2 of {SUPPLIER} has changed" in run.explanation

    office.orders.write_text(original)
    run.resume()
    assert approve_all(run).posted == 4


def test_saving_the_same_orders_in_another_layout_does_not_block(sandbox, office):
    run = sandbox.run("reconcile", office.input)
    saved = f"Orders\r\nSupplier;Order;Amount;Currency\r\n{SUPPLIER};PO-2;20,00;EUR\r\n{SUPPLIER};PO-1;50.000;EUR\r\n"
    office.orders.write_bytes(saved.encode("utf-8-sig"))
    assert approve_all(run).findings == FINDINGS


@pytest.mark.slow
def test_orders_out_folders_and_hidden_files_in_the_inbox_are_not_invoices(sandbox, office):
    office.orders, office.out = office.orders.rename(office.inbox / "orders.csv"), office.inbox / "out.csv"
    (office.inbox / "done").mkdir()
    (office.inbox / ".hidden.xml").write_bytes(ubl("8"))
    for _ in range(2):
        result = approve_all(sandbox.run("reconcile", office.input))
        assert (result.findings, result.skipped_folders, len(rows(office.out))) == (FINDINGS, ["done"], 4)


@pytest.mark.slow
def test_a_name_that_is_not_utf_8_is_posted_in_printable_form(sandbox, office):
    try:
        (office.inbox / os.fsdecode(b"=caf\xe9.xml")).write_bytes(ubl("8", "10000"))
    except OSError:
        pytest.skip("This file system takes only UTF-8 names.")
    approve_all(sandbox.run("reconcile", office.input))
    assert rows(office.out)[-1]["file"] == r"'=caf\xe9.xml"


def test_an_empty_inbox_succeeds_with_no_findings(sandbox, office):
    for file in office.inbox.iterdir():
        file.unlink()
    assert sandbox.run("reconcile", office.input).result.findings == {}


@pytest.mark.parametrize(
    ("field", "name", "cause"),
    [
        ("inbox", "nowhere", "No such file"),
        ("inbox", "orders.csv", "Not a directory"),
        ("orders", "nowhere.csv", "No such file"),
        ("orders", "inbox", "not a file"),
        ("orders", "inbox/6-notes.txt", "no header"),
        ("out", "nowhere/out.csv", "no folder"),
        ("out", "inbox", "not a file"),
        ("out", "orders.csv", "no column named file"),
    ],
)
def test_a_bad_path_fails_the_run_at_once_with_its_cause(sandbox, office, tmp_path, field, name, cause):
    run = sandbox.run("reconcile", office.input | {field: str(tmp_path / name)})
    assert (run.status, run.effects) == ("failed", [])
    assert str(tmp_path / name) in run.explanation and cause in run.explanation


def test_a_bad_recipient_is_refused_at_submission(sandbox, office):
    with pytest.raises(Refused, match="mail_to: it must be one mail address"):
        sandbox.run("reconcile", office.input | {"mail_to": "accounts"})


@pytest.mark.slow
def test_a_mail_server_that_is_down_is_tried_again(sandbox, long_backoff, office, settings, mailoutbox):
    working = settings.EMAIL_BACKEND
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        settings.EMAIL_BACKEND = "django.core.mail.backends.smtp.EmailBackend"
        settings.EMAIL_HOST, settings.EMAIL_PORT = not_listening.getsockname()
        run = sandbox.run("reconcile", office.input | {"mail_to": "payables@example.com"})
        run.approve()
        run.approve()
    assert run.reason == "retry"
    settings.EMAIL_BACKEND = working
    sandbox.advance(timedelta(minutes=5))
    assert (run.status, [mail.to for mail in mailoutbox]) == ("succeeded", [["payables@example.com"]])


def test_the_demo_leaves_approvals_waiting_and_can_be_seeded_again(sandbox, tmp_path):
    for _ in range(2):
        demo.seed(tmp_path)
        sandbox.settle()
        assert Run.objects.values_list("status", "reason").get() == ("waiting", "approval")
        assert (Request.objects.count(), len(rows(tmp_path / "demo" / "postings.csv"))) == (4, 3)
    for asked in Request.objects.all():
        [(file, use)] = artifacts.with_uses(list(artifacts.in_plain(asked.evidence)))
        assert use and file.name == asked.shown_arguments["finding"]["invoice"]["file"]
        assert file.read() == (demo.SAMPLES / "inbox" / file.name).read_bytes()


def test_a_rehearsal_of_unchanged_code_passes_though_the_queue_has_grown(sandbox, office, mailoutbox):
    approve_all(sandbox.run("reconcile", office.input))
    before = office.out.read_bytes()
    assert "PASSED: reconcile, 1 same" in command("rehearse", "reconcile")[0]
    assert (office.out.read_bytes(), len(mailoutbox)) == (before, 1)
