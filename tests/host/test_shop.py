"""Waypost inside the project beside this file, with its own server, a real worker and a browser."""

import json
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from django.db import connection
from playwright.sync_api import expect

from tests.support.console import PASSWORD, watch_for_errors
from tests.support.launch import eventually
from tests.support.sandbox import clean_environment, shared_servers
from tests.support.terminal import Terminal
from waypost.local.home import free_port, port_is_free
from waypost.runs.database import sql
from waypost.testing.scratch import empty_database

PROJECT = Path(__file__).parent / "project"
SET_UP = f"""
import json
from django.conf import settings
from django.contrib.auth.models import Group
from django.core.management import call_command
from accounts.models import Person
from waypost.api import tokens
from waypost.notify.items import link

call_command("check", fail_level="WARNING")
call_command("migrate", verbosity=0)
call_command("makemigrations", check=True, dry_run=True, verbosity=0)
own = Group.objects.create(name="admin")
for name in ("clerk", "boss", "root"):
    person = Person(mail=f"{{name}}@example.com", is_superuser=name == "root")
    person.set_password({PASSWORD!r})
    person.save()
    person.groups.add(own)
call_command("adduser", "boss@example.com", "--role=admin")
call_command("runs")
secret = tokens.add(Person.objects.get(mail="boss@example.com"), "tests")[1]
print(json.dumps([secret, link("inbox/"), settings.DATABASES["default"], settings.REDIS_URL]))
"""
SERVE = """
from django.core.servers.basehttp import run
from django.core.wsgi import get_wsgi_application
run("127.0.0.1", {}, get_wsgi_application(), threading=True)
"""


class Shop:
    def __init__(self):
        servers, self.port, self.processes = shared_servers(), free_port(), []
        self.url = f"http://127.0.0.1:{self.port}"
        self.console = f"{self.url}/office/agents"
        database = servers.home.database_url(connection.settings_dict["NAME"])
        env = clean_environment() | {"SHOP_DATABASE": database, "SHOP_QUEUE": servers.redis.url}
        self.options = {"cwd": PROJECT, "env": env, "text": True}

    def manage(self, *arguments):
        done = subprocess.run([sys.executable, "manage.py", *arguments], capture_output=True, **self.options)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def start(self, *arguments):
        self.processes.append(subprocess.Popen([sys.executable, "manage.py", *arguments], **self.options))

    def enter(self, browser, name):
        page = browser.new_page(viewport={"width": 1280, "height": 900})
        page.goto(f"{self.console}/inbox/")
        expect(page.get_by_role("heading", name="The shop")).to_be_visible()
        page.locator("[name=username]").fill(f"{name}@example.com")
        page.locator("[name=password]").fill(PASSWORD)
        page.get_by_role("button", name="Enter").click()
        page.wait_for_url(f"{self.console}/inbox/")
        return page


@pytest.fixture
def shop(browser):
    with empty_database():
        shop = Shop()
        yield shop
        for process in shop.processes:
            process.terminate()
            process.wait(60)


def test_an_order_goes_from_the_shops_view_through_its_worker_and_a_reviewer(shop, browser, capfd):
    *said, facts = shop.manage("shell", "-v0", "-c", SET_UP).splitlines()
    secret, link, database, redis_url = json.loads(facts)
    assert said[-2:] == ["Added boss@example.com as admin.", "The shop's delivery runs."]
    assert (link, redis_url) == ("https://shop.example.com/office/agents/inbox/", "unix:///the/shops/own")
    assert (database["OPTIONS"], database["CONN_MAX_AGE"], database["ATOMIC_REQUESTS"]) == ({}, 60, True)
    shop.start("worker", "--concurrency=2")
    shop.start("shell", "-v0", "-c", SERVE.format(shop.port))
    eventually(lambda: not port_is_free(shop.port))

    clerk = shop.enter(browser, "clerk")
    expect(clerk.get_by_role("heading", name="Not allowed")).to_be_visible()  # The shop's `admin` grants nothing.
    home = clerk.goto(shop.url)
    assert "OPEN /order/ /admin/" in home.text() and "content-security-policy" not in home.headers
    assert clerk.goto(f"{shop.url}/order/?amount=-1").status == 500
    run = clerk.goto(f"{shop.url}/order/?amount=1250").text()
    assert sql.rows("SELECT (SELECT count(*) FROM shop_order), count(*) FROM waypost_run") == [(1, 1)]

    boss = shop.enter(browser, "boss")
    errors = watch_for_errors(boss)
    waits = eventually(lambda: sql.rows("SELECT reason, detail FROM waypost_wait"))
    assert waits[0][0] == "approval", waits
    boss.locator("a[data-row]").click()  # The inbox refreshes itself.
    boss.get_by_role("button", name="Approve", exact=True).click()
    eventually(lambda: sql.rows("SELECT status FROM waypost_run") == [("succeeded",)])
    assert sql.rows("SELECT refunded_by FROM shop_order") == [("clerk@example.com",)]
    answer = boss.request.get(f"{shop.console}/api/v1/runs/{run}", headers={"Authorization": f"Bearer {secret}"})
    assert answer.json()["result"] == {"amount": 1250, "pooled": True, "celery": "shop"}
    assert [one["id"] for one in json.loads(shop.manage("waypost", "runs", "--json"))] == [run]
    refund = {"agent": answer.json()["agent"], "input": {"order": 1}}
    sent = boss.request.post(f"{shop.console}/api/v1/runs", data=refund, headers={"Authorization": f"Bearer {secret}"})
    assert (sent.status, sent.headers["location"]) == (201, f"/office/agents/api/v1/runs/{sent.json()['id']}")

    a_run_is_approved_at_the_prompt(shop)
    every_link_opens_under_the_prefix(boss, shop.console)
    an_admin_gives_roles_and_nothing_else(boss, shop.console)
    assert clerk.goto(f"{shop.console}/inbox/").status == 200
    assert errors == []
    assert "serves reconcile@1" in capfd.readouterr().err
    assert sql.rows("SELECT count(*) FROM django_admin_log") == [(0,)]


def a_run_is_approved_at_the_prompt(shop):
    [(order,)] = sql.rows("SELECT id FROM shop_order")
    command = [sys.executable, "manage.py", "run", "reconcile", f"order={order}", "--as=root@example.com"]
    with closing(Terminal(command, PROJECT, shop.options["env"])) as terminal:
        terminal.expect("to others: ", "a")
        terminal.expect("user name: ", "boss@example.com")
        assert terminal.exit_code() == 0, terminal.output
    assert sql.rows("SELECT refunded_by FROM shop_order") == [("root@example.com",)]


def every_link_opens_under_the_prefix(page, console):
    ahead, seen = [f"{console}/overview/"], set()
    while ahead:
        if (kind := (address := ahead.pop()).partition("?")[0]) not in seen and "export" not in address:
            seen.add(kind)
            assert address.startswith(f"{console}/") and page.goto(address).status == 200, address
            ahead += page.eval_on_selector_all("a[href]:not([href^='#'])", "links => links.map(one => one.href)")
    assert len(seen) > 30


def an_admin_gives_roles_and_nothing_else(page, console):
    people = f"{console}/admin/accounts/person/"
    page.goto(people)
    expect(page.locator("a[data-row]")).to_have_text(["boss@example.com", "root@example.com"])
    assert [page.request.get(url).status for url in (f"{people}add/", f"{console}/admin/auth/group/")] == [403, 404]
    page.goto(f"{people}?q=clerk@example.com")
    page.get_by_role("link", name="clerk@example.com").click()
    expect(page.locator("form.settings input:not([type=hidden])")).to_have_count(4)
    page.get_by_label("waypost:viewer").check()
    page.get_by_role("button", name="Save").click()
    expect(page.locator(".banner.success")).to_contain_text("Saved")
    groups = "SELECT name FROM auth_group g JOIN accounts_person_groups ON group_id = g.id JOIN accounts_person p"
    assert sql.rows(f"{groups} ON person_id = p.id WHERE mail ^@ 'clerk' ORDER BY 1") == [
        ("admin",),
        ("waypost:viewer",),
    ]
