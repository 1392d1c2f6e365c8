import fcntl
import resource
import threading
from concurrent.futures import ThreadPoolExecutor
from uuid import UUID

import pytest

from tests.examples.invoices import finding, rows
from waypost import Retry
from waypost.examples.reconcile import accounting
from waypost.examples.reconcile.errors import BadInput

AWKWARD = finding("b.xml", supplier='Muster "Büro", Nord')
MEMO = [str(UUID(int=index)) for index in range(16)]


def memos(out):
    return accounting.marks(out) & set(MEMO)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.csv"


def test_it_has_no_idempotency_of_its_own(out):
    assert accounting.marks(out) == set()
    accounting.append(out, finding(amount="-12.50"), memo=MEMO[1])
    accounting.append(out, finding(amount="-12.50"), memo=MEMO[1])
    row = f"a.xml,Example Bolts Ltd,1,EUR,-12.50,no_order,{MEMO[1]}\n"
    assert out.read_text() == "file,supplier,number,currency,amount,finding,memo\n" + row * 2
    assert memos(out) == {MEMO[1]}


def test_only_the_memo_column_is_searched(out):
    accounting.append(out, finding(supplier=MEMO[2], number=MEMO[2]), memo=MEMO[1])
    assert memos(out) == {MEMO[1]}


@pytest.mark.parametrize(
    ("amount", "saved", "same"),
    [("12.50", "12,5", True), ("-100.00", "-100", True), ("100.00", "10", False), ("1.05", "1.5", False)],
)
def test_a_row_is_known_by_what_it_says_after_a_spreadsheet_saved_it(out, amount, saved, same):
    out.write_text(f"{';'.join(accounting.COLUMNS)}\n'=a.xml;-Büro;1;EUR;{saved};no_order;{MEMO[1]}\n")
    assert (accounting.mark(finding("=a.xml", amount, supplier="-Büro")) in accounting.marks(out)) is same
    assert accounting.find(out, finding("=a.xml", amount, supplier="-Büro")) == (MEMO[1] if same else None)
    assert accounting.memos_of(out, "=a.xml") == [MEMO[1]]


def test_a_missing_folder_proves_no_absence(tmp_path):
    with pytest.raises(Retry, match="No such file"):
        accounting.marks(tmp_path / "unmounted" / "out.csv")


@pytest.mark.parametrize(
    ("text", "cell"),
    [(start + "1+1", f"'{start}1+1") for start in ["=", "+", "-", "@", " =", "＝"]]
    + [("\t=1", "'\t'=1"), ("a;=1+1", "a;'=1+1"), ("Nuts, -Bolts", "Nuts, -Bolts"), ("A-1", "A-1")],
)
def test_text_cannot_become_a_formula_while_amounts_stay_numbers(out, text, cell):
    accounting.append(out, finding(text, "-5.00", supplier=text, number=text), memo=MEMO[1])
    [row] = rows(out)
    assert (row["file"], row["supplier"], row["number"], row["amount"]) == (cell, cell, cell, "-5.00")


def test_a_write_torn_at_any_byte_is_finished_by_its_repeat(out):
    accounting.append(out, AWKWARD, memo=MEMO[1])
    whole = out.read_bytes()
    for length in range(len(whole) - 1):
        out.write_bytes(whole[:length])
        assert (accounting.marks(out), accounting.memos_of(out, "b.xml")) == (set(), [])
        accounting.append(out, AWKWARD, memo=MEMO[1])
        assert out.read_bytes() == whole


def test_a_row_torn_at_any_byte_harms_no_later_row(out):
    accounting.append(out, AWKWARD, memo=MEMO[1])
    whole = out.read_bytes()
    for length in range(len(accounting.HEADER), len(whole)):
        out.write_bytes(whole[:length])
        for memo in [MEMO[2], MEMO[3]]:
            accounting.append(out, finding("c.xml", supplier="Exempel Elnät"), memo=memo)
        assert out.read_bytes().startswith(whole[:length])
        last_two = [(row["file"], row["supplier"], row["memo"]) for row in rows(out)[-2:]]
        assert last_two == [("c.xml", "Exempel Elnät", MEMO[2]), ("c.xml", "Exempel Elnät", MEMO[3])]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("ending", ["\r\n", ""])
def test_a_file_that_a_spreadsheet_saved_is_continued_in_its_layout(out, encoding, ending):
    saved = f"Memo;File;Paid;Supplier;Number;Currency;Amount;Finding\r\n{MEMO[1]};a.xml;yes;Büro AG;1;EUR;12,5;amount"
    out.write_bytes((saved + ending).encode(encoding))
    accounting.append(out, finding("b.xml", "-7.25", supplier="Elnät"), memo=MEMO[2])
    assert out.read_bytes().decode(encoding) == saved + f"\r\n{MEMO[2]};b.xml;;Elnät;1;EUR;-7,25;no_order\r\n"
    assert memos(out) == {MEMO[1], MEMO[2]}


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_a_file_saved_in_another_encoding_is_left_alone(out, encoding):
    accounting.append(out, AWKWARD, memo=MEMO[1])
    out.write_bytes(saved := out.read_bytes().decode().encode(encoding))
    with pytest.raises(BadInput, match="not UTF-8"):
        accounting.check(out)
    with pytest.raises(Retry, match="not UTF-8"):
        accounting.append(out, finding(), memo=MEMO[2])
    assert out.read_bytes() == saved


def test_writers_that_start_together_leave_one_header_and_whole_rows(out):
    start = threading.Barrier(8)

    def write(index):
        start.wait()
        accounting.append(out, finding(), memo=MEMO[index])

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(write, range(16)))
    assert sorted(row["memo"] for row in rows(out)) == sorted(MEMO[index] for index in range(16))


def test_a_locked_file_is_left_alone(out, monkeypatch):
    monkeypatch.setattr(accounting, "LOCK_WAIT_SECONDS", 0.05)
    with out.open("w") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        with pytest.raises(Retry, match="locked"):
            accounting.append(out, finding(), memo=MEMO[1])
        with pytest.raises(Retry, match="locked"):
            accounting.marks(out)
    assert out.read_bytes() == b""


def test_running_out_of_space_leaves_no_half_row(out):
    accounting.append(out, finding(), memo=MEMO[1])
    before = out.read_bytes()
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) + 10, limits[1]))
    try:
        with pytest.raises(Retry, match="too large"):
            accounting.append(out, finding(), memo=MEMO[2])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert out.read_bytes() == before


def test_some_other_file_is_never_written_to(out):
    out.write_text("order,supplier,currency,amount\n")
    with pytest.raises(BadInput, match="no column named file, number, finding, memo"):
        accounting.check(out)
    with pytest.raises(Retry):
        accounting.append(out, finding(), memo=MEMO[1])
    assert out.read_text() == "order,supplier,currency,amount\n"
