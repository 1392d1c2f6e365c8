"""Drives the console in a real browser, and checks its pages with axe-core."""

from functools import cache

PASSWORD = "correct-horse-battery"
PHONE = {"width": 375, "height": 800}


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
def _axe():
    from axe_playwright_python.sync_playwright import Axe

    return Axe()


def serious_findings(page):
    return [
        f"{page.url}: {violation['id']}: {node['html'][:160]} {node.get('failureSummary', '')}"
        for violation in _axe().run(page).response["violations"]
        if violation["impact"] in ("serious", "critical")
        for node in violation["nodes"][:3]
    ]


def assert_accessible(page):
    """No serious finding on the open page, in light at its present width and in dark on a phone, which it fits."""
    size = page.viewport_size
    findings = serious_findings(page)
    page.emulate_media(color_scheme="dark")
    page.set_viewport_size(PHONE)
    findings += serious_findings(page)
    width = page.evaluate("document.documentElement.scrollWidth")
    page.emulate_media(color_scheme="light")
    page.set_viewport_size(size)
    assert not findings, "\n".join(findings)
    assert width <= PHONE["width"], f"{page.url} is {width} pixels wide on a phone."
