"""Reads a UTF-8 CSV file in any layout that a spreadsheet saves, and remembers the layout."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from .errors import BadInput

DELIMITERS = ",;\t|"
HEADER_WITHIN_LINES = 100
WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
# Nothing in a file says which other encoding it has, and a wrong guess would change a supplier's name.
NOT_UTF_8 = 'is not UTF-8 text. Save the file as "CSV UTF-8".'
STRAY_BYTE = re.compile("[\udc80-\udcff]")


@dataclass(frozen=True)
class Table:
    delimiter: str
    newline: str
    header: list[str]
    header_line: int
    body: str

    def rows(self, *, strict: bool = False) -> Iterator[tuple[int, list[str]]]:
        """Each row under the header that is not blank, with the line on which it starts.

        Unless `strict`, a row may be torn: it may end inside quotes, or inside a character.
        """
        reader = csv.reader(
            io.StringIO(self.body, newline=""),
            delimiter=self.delimiter,
            skipinitialspace=True,
            strict=strict,
        )
        line = self.header_line + 1
        try:
            for cells in reader:
                if STRAY_BYTE.search("".join(cells if strict else cells[:-1])):
                    raise BadInput(f"line {line} {NOT_UTF_8}")
                if any(cell.strip() for cell in cells):
                    yield line, cells
                line = self.header_line + reader.line_num + 1
        except csv.Error as error:
            raise BadInput(f"line {line} is not CSV ({error}). Check its quotes.") from error


def parse(content: bytes, columns: Sequence[str]) -> Table:
    """Find the line that names all the `columns`. What stands above it is a title."""
    if content.startswith(WORKBOOK_SIGNATURES):
        raise BadInput("it is a workbook or an archive. Save the sheet as CSV.")
    text = content.decode("utf-8-sig", "surrogateescape")
    lines = list(io.StringIO(text, newline=""))
    closest: list[str] = []
    for index, line in enumerate(lines[:HEADER_WITHIN_LINES]):
        if STRAY_BYTE.search(line) or "\x00" in line:
            raise BadInput(f"line {index + 1} {NOT_UTF_8}")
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
            return Table(delimiter, newline, header, index + 1, body)
    missing = ", ".join(column for column in columns if column not in closest)
    problem = f"it has no column named {missing}" if closest else "it has no header"
    raise BadInput(f"{problem}. The header needs these columns: {', '.join(columns)}.")


def column_name(cell: str) -> str:
    return re.sub(r"[\W_]+", "", cell).casefold()


def _names(line: str, delimiter: str) -> list[str]:
    start = line[: csv.field_size_limit()]
    cells = next(csv.reader([start], delimiter=delimiter, skipinitialspace=True), [])
    return [column_name(cell) for cell in cells]
