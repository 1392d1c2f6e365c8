"""The accounting queue: an append-only CSV file.

Like many real systems it has no idempotency: append twice and it holds two rows. All that it
offers is a memo on each row, which can be searched.
"""

import csv
import fcntl
import hashlib
import io
import json
import os
import re
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path

from waypost import Retry

from . import amounts, table
from .errors import BadInput
from .records import Finding

COLUMNS = ("file", "supplier", "number", "currency", "amount", "finding", "memo")
HEADER = ",".join(COLUMNS).encode() + b"\n"
MEMO_LENGTH = 36  # That of a UUID.
LOCK_WAIT_SECONDS = 2.0
FORMULA_START = r"""(?=[\s"]*[=+\-@\uff1d\uff0b\uff0d\uff20])"""


def check(out: Path) -> Path:
    """Return the real path of `out` if postings can be added there. Nothing is written."""
    real = Path(os.path.realpath(out))
    try:
        if not real.parent.is_dir():
            raise BadInput(f"there is no folder {real.parent}.")
        exists = os.path.lexists(real)
        if exists and not real.is_file():
            raise BadInput("it is not a file.")
        if not os.access(real if exists else real.parent, os.W_OK):
            raise BadInput("the worker has no permission to write there.")
        if exists:
            list(_parse(real.read_bytes()).rows())
    except OSError as error:
        raise BadInput(f"Cannot post to {out}: {error.strerror}.") from error
    except BadInput as error:
        raise BadInput(f"Cannot post to {out}: {error}") from error
    return real


def marks(out: Path) -> set[str]:
    """What each posting can be known by: its memo, and the `mark` of what it says."""
    return {one for row in _postings(out) for one in (row["memo"], _mark(row))}


def mark(finding: Finding) -> str:
    """Unlike a memo, it is the same whichever run or database posts the finding."""
    return _mark(_texts(finding) | {"amount": f"{finding.invoice.amount:f}"})


def find(out: Path, finding: Finding) -> str | None:
    """The memo of the row that says what this finding says."""
    wanted = mark(finding)
    return next((row["memo"] for row in _postings(out) if _mark(row) == wanted), None)


def memos_of(out: Path, file: str) -> list[str]:
    return [row["memo"] for row in _postings(out) if _bare(row["file"]) == _bare(file)]


def append(out: Path, finding: Finding, *, memo: str) -> None:
    """Add one row, in the layout that the file has now, and return once it is on the disk."""
    with ExitStack() as stack:
        try:
            file = stack.enter_context(_locked(out, "a+b", fcntl.LOCK_EX))
            file.seek(0)
            content = file.readall()
            addition = _addition(content, finding, memo)
        except (OSError, BadInput) as error:
            raise Retry(f"Cannot post to {out}: {error}") from error
        try:
            while addition:
                addition = addition[file.write(addition) :]
        except OSError as error:
            file.truncate(len(content))  # A full disk must not leave half a row.
            raise Retry(f"Cannot post to {out}: {error}") from error
        os.fsync(file.fileno())
        if not content:
            _sync_folder(out.parent)


def _postings(out: Path) -> list[dict[str, str]]:
    """The rows with a whole memo. Raises if the file cannot be read, as that proves no absence."""
    try:
        with _locked(out, "rb", fcntl.LOCK_SH) as file:
            sheet = _parse(file.readall())
        rows = [dict(zip_longest(sheet.header, map(str.strip, cells), fillvalue="")) for _, cells in sheet.rows()]
    except (OSError, BadInput) as error:
        if isinstance(error, FileNotFoundError) and out.parent.is_dir():
            return []
        raise Retry(f"Cannot read {out}: {error}") from error
    return [row for row in rows if len(row["memo"]) >= MEMO_LENGTH]


def _mark(row: dict[str, str]) -> str:
    """A spreadsheet may have saved 12.50 as 12,5."""
    amount = re.sub(r"\.0*$|(\.\d*?)0+$", r"\1", row["amount"].replace(",", "."))
    texts = [_bare(row[column]) for column in ("file", "supplier", "number", "currency", "finding")]
    return hashlib.sha256(json.dumps([*texts, amount]).encode()).hexdigest()[:32]


@contextmanager
def _locked(out: Path, mode: str, kind: int) -> Iterator[io.FileIO]:
    give_up = time.monotonic() + LOCK_WAIT_SECONDS
    while time.monotonic() < give_up:
        with io.FileIO(out, mode) as file:
            try:
                fcntl.flock(file, kind | fcntl.LOCK_NB)
            except BlockingIOError:
                time.sleep(0.005)
                continue
            # Editors save by replacing the file, which leaves this one without a name.
            if os.path.samestat(os.fstat(file.fileno()), out.stat()):
                yield file
                return
    raise TimeoutError("another program keeps it locked.")


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _is_new(content: bytes) -> bool:
    return HEADER.startswith(content) or not content.strip(b"\xef\xbb\xbf \r\n")


def _parse(content: bytes) -> table.Table:
    return table.parse(HEADER if _is_new(content) else content, COLUMNS)


def _column(sheet: table.Table, name: str) -> list[str]:
    index = sheet.header.index(name)
    return [cells[index].strip() for _, cells in sheet.rows() if len(cells) > index]


def _addition(content: bytes, finding: Finding, memo: str) -> bytes:
    """The bytes that give `content` one more whole row."""
    if _is_new(content):
        header = HEADER.removeprefix(content)
        return header + _row(_parse(content), finding, memo).encode()
    sheet = _parse(content)
    row = _row(sheet, finding, memo).encode()
    newline = sheet.newline.encode()
    if _ends_inside_quotes(sheet):
        newline = b'"' + newline
    elif content.endswith((b"\n", b"\r")):
        return row
    # The last line is torn, or an editor dropped its end. Finish it if it starts this very row.
    last_line = content.splitlines(keepends=True)[-1]
    return row.removeprefix(last_line) if row.startswith(last_line) else newline + row


def _ends_inside_quotes(sheet: table.Table) -> bool:
    *_, (_, last_row) = replace(sheet, body=sheet.body + "\nend").rows()
    return last_row != ["end"]


def _texts(finding: Finding) -> dict[str, str]:
    invoice = finding.invoice
    return {
        "file": invoice.file,
        "supplier": invoice.supplier,
        "number": invoice.number,
        "currency": invoice.currency,
        "finding": finding.kind,
    }


def _row(sheet: table.Table, finding: Finding, memo: str) -> str:
    cells = {column: _defuse(text, sheet.delimiter) for column, text in _texts(finding).items()}
    cells["memo"] = memo
    point = "," if amounts.decimal_marks(_column(sheet, "amount")[-50:]) == {","} else "."
    cells["amount"] = f"{finding.invoice.amount:f}".replace(".", point)
    line = io.StringIO()
    writer = csv.writer(line, delimiter=sheet.delimiter, lineterminator=sheet.newline)
    writer.writerow(cells.get(column, "") for column in sheet.header)
    return line.getvalue()


def _defuse(text: str, delimiter: str) -> str:
    """Put an apostrophe wherever a spreadsheet could see a formula start.

    A spreadsheet in another locale splits at another delimiter, so a cell can start there too.
    """
    others = re.escape(table.DELIMITERS.replace(delimiter, ""))
    return re.sub(rf"(^|[{others}]){FORMULA_START}", r"\1'", text)


def _bare(text: str) -> str:
    """Without the apostrophes of `_defuse`, which a spreadsheet may keep or drop."""
    return re.sub(f"'{FORMULA_START}", "", text).strip()
