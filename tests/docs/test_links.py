import re

import pytest

from tests.docs import pages


def links(page):
    text = re.sub("`[^`]*`", "", pages.prose(page.name))
    return [target for target in re.findall(r"\]\(([^)\s]+)\)", text) if "://" not in target]


def anchors(name):
    """As GitHub makes them from headings."""
    headings = re.findall("(?m)^#+ (.+)", pages.prose(name))
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target.name))


def test_every_link_leads_to_a_file_and_a_heading():
    found = [(page, link) for page in pages.PAGES for link in links(page)]

    assert found
    assert [f"{page.name}: {link}" for page, link in found if not leads_somewhere(page, link)] == []


@pytest.mark.parametrize("page", pages.PAGES[1:], ids=lambda page: page.name)
def test_the_readme_lists_the_page(page):
    assert re.search(rf"(?m)^\| \[.+\]\(docs/{page.name}\) \|", pages.read("README.md"))


def test_every_file_of_the_checkout_that_a_page_names_exists():
    pattern = r"(?<![\w/.])(?:approvals|benchmarks|config|runs|scripts|tests|tools|waypost)/[\w/]+(?:\.py)?(?=[`\s])"
    named = {path for page in pages.PAGES for path in re.findall(pattern, page.read_text())}

    assert "runs/state/lifecycle.py" in named
    assert [path for path in named if not (pages.CHECKOUT / path).exists()] == []
