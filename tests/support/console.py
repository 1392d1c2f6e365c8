"""Drives the console in a real browser, and checks its pages with axe-core."""

from functools import cache

PASSWORD = "correct-horse-battery"
PHONE = {"width": 375, "height": 800}
RULES_OF_APPEARANCE = ["color-contrast", "link-in-text-block", "scrollable-region-focusable"]


def sign_in(page, url, name, password=PASSWORD):
    page.goto(f"{url}/login/")
    page.get_by_label("Username").fill(name)
    page.get_by_label("Password").fill(password)
    page.get_by_role("button", name="Sign in").click()
    page.wait_for_url(lambda address: "/login/" not in address)


def watch_for_errors(page):
    """A list that fills with script errors and with whatever the content security policy blocks."""
    errors = []
    page.on("pageerror", lambda error: errors.append(str(error)))
    page.on("console", lambda line: "Content Security Policy" in line.text and errors.append(line.text))
    return errors


@cache
def _axe_source():
    from axe_playwright_python.sync_playwright import Axe

    return Axe().axe_script


def serious_findings(page, **options):
    if not page.evaluate("'axe' in window"):
        page.evaluate(_axe_source())
    run = "async (options) => (await axe.run(options)).violations"
    return [
        f"{page.url}: {violation['id']}: {node['html'][:160]} {node.get('failureSummary', '')}"
        for violation in page.evaluate(run, {"resultTypes": ["violations"]} | options)
        if violation["impact"] in ("serious", "critical")
        for node in violation["nodes"][:3]
    ]


def findings(page):
    """What is wrong with the open page, in light at its present width and in dark on a phone, which it must fit."""
    size, found = page.viewport_size, serious_findings(page)
    page.emulate_media(color_scheme="dark")
    page.set_viewport_size(PHONE)
    found += serious_findings(page, runOnly=RULES_OF_APPEARANCE)
    if (width := page.evaluate("document.documentElement.scrollWidth")) > PHONE["width"]:
        found.append(f"{page.url} is {width} pixels wide on a phone.")
    page.emulate_media(color_scheme="light")
    page.set_viewport_size(size)
    return found
