"""A console behind a proxy that signs people in, and a worker that mails through an SMTP server, all on loopback."""

import re
from base64 import b64decode
from contextlib import closing
from http.client import HTTPConnection

import httpx2
from django.contrib.auth.models import User

from tests.console.desk import bill, bills
from tests.support.in_process import make_user
from tests.support.launch import eventually
from tests.support.web import serving
from tests.support.web_server import Handler
from waypost import submit
from waypost.approvals.models import Decision

HEADER = "X-Forwarded-User"


def proxy_to(port):
    class Proxy(Handler):
        """It takes the name from Basic authentication, and overwrites the header as the manual asks."""

        def forward(self):
            name = b64decode(self.headers.get("Authorization", "").removeprefix("Basic ")).decode().partition(":")[0]
            del self.headers[HEADER], self.headers["Authorization"]
            headers = dict(self.headers) | ({HEADER: name} if name else {})
            with closing(HTTPConnection("127.0.0.1", port, timeout=60)) as console:
                console.request(
                    self.command, self.path, self.rfile.read(int(self.headers["Content-Length"] or 0)), headers
                )
                answer = console.getresponse()
                body = answer.read()
            self.send_response_only(answer.status)
            for header in answer.getheaders():
                if header[0] != "Transfer-Encoding":
                    self.send_header(*header)
            self.end_headers()
            self.wfile.write(body)

        do_GET = do_POST = forward

    return Proxy


def send(browser, page, action, **values):
    token = re.search(r'name="csrfmiddlewaretoken" value="(\w+)"', page.text)[1]
    origin = {"Origin": str(browser.base_url).rstrip("/")}
    return browser.post(action, data={"csrfmiddlewaretoken": token} | values, headers=origin)


def test_a_mailed_link_leads_through_the_proxy_to_a_decision_in_that_persons_name(cluster, mail_server, web, tmp_path):
    make_user("admin", "admin")
    User.objects.filter(pk=make_user("rita", "reviewer").pk).update(email="rita@example.com")
    mail_server.password = "smtp-secret"
    mail = {"EMAIL_URL": mail_server.url.replace("//", "//waypost:smtp-secret@"), "WAYPOST_URL": web.url}
    cluster.load("tests.console.desk").start_worker(DEFAULT_FROM_EMAIL="agents@example.com", **mail)
    single_sign_on = {"WAYPOST_SSO_HEADER": HEADER, "WAYPOST_SSO_PROXIES": "127.0.0.1"}
    with (
        serving(cluster.env, tmp_path / "log", **single_sign_on) as console,
        httpx2.Client(base_url=web.url, trust_env=False, timeout=60, follow_redirects=True) as browser,
    ):
        web.RequestHandlerClass = proxy_to(console.base_url.port)
        browser.auth = ("admin", "")
        channel = {"name": "people", "kind": "mail", "quiet_time": "0 s"}
        channel |= dict.fromkeys(("enabled", "to_people", "on_request"), "on")
        page = browser.get("/admin/notify/channel/add/")
        assert "Saved notification channel people" in send(browser, page, page.url, **channel).text

        run = submit(bills, {"items": [bill("Müller")]})
        [notice] = eventually(lambda: mail_server.kept, 60)
        assert (notice["From"], notice.recipients) == ("agents@example.com", ["rita@example.com"])
        assert "Pay Müller" in notice["Subject"]
        link = re.search(r"http://\S+", notice.get_content())[0]

        browser.auth = ("newcomer", "")
        assert browser.get(link).status_code == 403
        browser.auth = None
        assert browser.get(link).url.path == "/login/"
        browser.auth = ("rita", "")
        assert send(browser, browser.get(link), f"{link}approve/").status_code == 200
    cluster.wait(run)
    assert Decision.objects.get().user.username == "rita"
