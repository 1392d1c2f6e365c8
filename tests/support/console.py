"""Drives the console in a real browser, and checks its pages with axe-core."""

from functools import cache

PASSWORD = "correct-horse-battery"
PHONE = {"width": 375, "height": 800}
RULES_OF_APPEARANCE = ["link-in-text-block", "scrollable-region-focusable"]
# Contrast is most of axe's work, so it is not measured again for text that looks exactly like some that has passed.
RUN_AXE = """async ([options, legible]) => {
    const layers = element => {
        if (!element) return "";
        const {backgroundColor, backgroundImage, opacity, filter, mixBlendMode} = getComputedStyle(element);
        const layer = [backgroundColor, backgroundImage, opacity, filter, mixBlendMode].join();
        return (layer == "rgba(0, 0, 0, 0),none,1,none,normal" ? "" : layer) + layers(element.parentElement);
    };
    const look = element => {
        const {color, fontSize, fontWeight, textShadow, colorScheme} = getComputedStyle(element);
        return [color, fontSize, fontWeight, textShadow, colorScheme, layers(element)].join();
    };
    const hasText = element => element.matches("input, select, textarea")
        || [...element.childNodes].some(node => node.nodeType == Node.TEXT_NODE && node.data.trim());
    const unproven = [...document.querySelectorAll("body, body *")]
        .filter(element => hasText(element) && element.checkVisibility() && !legible.includes(look(element)));

    // Contrast comes next. The others are costly, and find nothing that counts as serious.
    const skipped = /^(color-contrast|region|landmark-|heading-order|page-has-heading-one|empty-|aria-allowed-role)/;
    const rules = Object.fromEntries(
        axe.getRules().filter(({ruleId}) => skipped.test(ruleId)).map(({ruleId}) => [ruleId, {enabled: false}]));
    const {violations} = await axe.run({...options, rules, preload: false, resultTypes: ["violations"]});
    if (!unproven.length) return [violations, []];
    const contrast = await axe.run(unproven, {runOnly: ["color-contrast"], preload: false, elementRef: true});
    const passed = contrast.passes.flatMap(rule => rule.nodes).filter(node => node.any[0]?.data?.contrastRatio);
    return [[...violations, ...contrast.violations], passed.map(node => look(node.element))];
}"""

_legible = set()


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
        page.evaluate("source => { (0, eval)(source) }", _axe_source())
        page.add_init_script(_axe_source())  # So that later pages get it already compiled.
    violations, legible = page.evaluate(RUN_AXE, [options, list(_legible)])
    _legible.update(legible)
    return [
        f"{page.url}: {violation['id']}: {node['html'][:160]} {node.get('failureSummary', '')}"
        for violation in violations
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
