"""Reads a CSV file however a spreadsheet saved it, and remembers how that was."""

import codecs
import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from .errors import BadInput

DELIMITERS = ",;\t|"
HEADER_WITHIN_LINES = 100
# UTF-32 first: its little-endian mark starts with that of UTF-16.
MARKED_ENCODINGS = ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be")
WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


@dataclass(frozen=True)
class Table:
    encoding: str
    delimiter: str
    newline: str
    header: list[str]
    header_line: int
    body: str

    def rows(self, *, strict: bool = False) -> Iterator[tuple[int, list[str]]]:
        """Each row under the header that is not blank, with the line on which it starts."""
        reader = csv.reader(
            io.StringIO(self.body, newline=""),
            delimiter=self.delimiter,
            skipinitialspace=True,
            strict=strict,
        )
        line = self.header_line + 1
        try:
            for cells in reader:
                if any(cell.strip() for cell in cells):
                    yield line, cells
                line = self.header_line + reader.line_num + 1
        except csv.Error as error:
            raise BadInput(f"line {line} is not CSV ({error}). Check its quotes.") from error


def parse(content: bytes, columns: Sequence[str]) -> Table:
    """Find the line that names all the `columns`. What stands above it is a title."""
    if content.startswith(WORKBOOK_SIGNATURES):
        raise BadInput("it is a workbook or an archive. Save the sheet as CSV.")
    text, encoding = _decode(content)
    lines = list(io.StringIO(text, newline=""))
    closest: list[str] = []
    for index, line in enumerate(lines[:HEADER_WITHIN_LINES]):
        for delimiter in DELIMITERS:
            header = _names(line, delimiter)
            present = [column for column in columns if column in header]
            closest = max(closest, present, key=len)
            if len(present) < len(columns):
                continue
            for column in columns:
                if header.count(column) > 1:
                    raise BadInput(f"line {index + 1} has two columns named {column}. Rename one.")
            newline = line[len(line.rstrip("\r\n")) :] or "\n"
            body = "".join(lines[index + 1 :])
            return Table(encoding, delimiter, newline, header, index + 1, body)
    missing = ", ".join(column for column in columns if column not in closest)
    problem = f"it has no column named {missing}" if closest else "it has no header"
    raise BadInput(f"{problem}. The header needs these columns: {', '.join(columns)}.")


def column_name(cell: str) -> str:
    return re.sub(r"[\W_]+", "", cell).casefold()


def _names(line: str, delimiter: str) -> list[str]:
    start = line[: csv.field_size_limit()]
    cells = next(csv.reader([start], delimiter=delimiter, skipinitialspace=True), [])
    return [column_name(cell) for cell in cells]


def _decode(content: bytes) -> tuple[str, str]:
    for encoding in MARKED_ENCODINGS:
        if content.startswith("\ufeff".encode(encoding)):
            return content.decode(encoding, "replace")[1:], encoding
    # Line by line, since rows that another program added may be in another encoding.
    lines, encoding = [], "utf-8"
    for line in content.removeprefix(codecs.BOM_UTF8).splitlines(keepends=True):
        try:
            lines.append(line.decode())
        except UnicodeDecodeError:
            lines.append(line.decode("cp1252", "replace"))
            encoding = "cp1252"
    return "".join(lines), "utf-8" if content.startswith(codecs.BOM_UTF8) else encoding
