"""Follows the tutorial block by block. tests/packaging covers its first step, the installation."""

import os
import re
import subprocess
import sysconfig

from playwright.sync_api import expect

from tests.docs import pages
from tests.support.console import PASSWORD, sign_in
from tests.support.launch import eventually

NEEDS_A_PERSON = 3


class Reader:
    """Saves each file, types each command, and compares what is printed with what the page shows."""

    def __init__(self, installation):
        self.installation = installation
        self.up = None
        self.printed = ""
        self.exit_codes = {}
        del installation.env["WAYPOST_ENV_FILE"]
        installation.env["PATH"] = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
        installation.env["WAYPOST_PASSWORD"] = PASSWORD
        # The reader has only pytest, and none of the plugins that our own tests need.
        installation.env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"

    def follow(self, language, text):
        if language == "python":
            (self.installation.folder / re.match(r"# (\w+\.py)\n", text)[1]).write_text(text)
        elif language == "sh":
            self.printed = "".join(map(self.type, text.splitlines()))
        else:
            assert re.search(".*".join(re.escape(part.strip()) for part in text.split("…")), self.printed, re.DOTALL)

    def type(self, line):
        if line == "waypost up":
            assert self.up is None or self.up.stop() == 0
            self.up = self.installation.launch("up").ready()
            return self.up.output
        folder, env = self.installation.folder, self.installation.env
        done = subprocess.run(line, shell=True, cwd=folder, env=env, capture_output=True, text=True, timeout=120)
        self.exit_codes[line] = done.returncode
        print(f"$ {line}\n{done.stdout}{done.stderr}")
        return done.stdout


def test_the_tutorial_leads_from_an_empty_folder_to_an_approved_refund(installation, page):
    reader = Reader(installation)
    (_, installing), *steps = pages.blocks("tutorial.md")
    assert "pip install" in installing

    for language, text in steps:
        reader.follow(language, text)
        if text.startswith("waypost adduser"):
            sign_in(page, reader.up.url, "me")
            page.goto(f"{reader.up.url}/inbox/")
            page.get_by_role("link", name="Refund order A-2").click()
            assert "A-2" not in (installation.folder / "bank.txt").read_text()
            page.get_by_role("button", name="Approve", exact=True).click()
            expect(page.get_by_text("Done", exact=True)).to_be_visible(timeout=60_000)
            eventually(lambda: installation.run("runs").stdout.count("succeeded") == 2)

    failed = {line: code for line, code in reader.exit_codes.items() if code}
    assert failed == {"waypost submit refund_order order=A-2 --wait": NEEDS_A_PERSON}
    assert len((installation.folder / "bank.txt").read_text().splitlines()) == 2
    assert reader.up.stop() == 0
