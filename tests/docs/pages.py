"""Reads the manual."""

import re
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
DOCS = CHECKOUT / "docs"
PAGES = [CHECKOUT / "README.md", *sorted(DOCS.glob("*.md"))]
FENCE = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)


def read(name):
    return next(page for page in PAGES if page.name == name).read_text()


def blocks(name):
    """Each fenced block as (language, text)."""
    return [(language, re.sub(f"(?m)^{indent}", "", text)) for indent, language, text in FENCE.findall(read(name))]


def samples(name, language):
    return [text for found, text in blocks(name) if found == language]


def prose(name):
    return FENCE.sub("", read(name))


def first_cells(text):
    """The code in the first cell of each table row."""
    cells = re.findall(r"(?m)^\| (.+?) (?<!\\)\|", text)
    return [code.replace("\\|", "|") for cell in cells for code in re.findall("`(.+?)`", cell)]
