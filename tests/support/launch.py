"""Runs `up` or `demo` as a user would, in a folder of its own, and ends whatever it leaves behind."""

import http.cookiejar
import re
import signal
import subprocess
import sys
import time
import urllib.parse
import urllib.request

import psutil
import pytest

from tests.support.sandbox import clean_environment
from waypost.local.children import Task, Worker
from waypost.local.home import Home
from waypost.local.postgres import Postgres
from waypost.local.process import Process, identity_of
from waypost.local.redis import Redis

WAYPOST = (sys.executable, "-P", "-m", "waypost")


def eventually(condition, seconds=120):
    began = time.monotonic()
    while True:
        asked = time.monotonic()
        if result := condition():
            return result
        assert asked < began + seconds, f"Still not true after {seconds} s."
        # The longer the wait, or the dearer the question, the less often it takes a core from what it waits for.
        now = time.monotonic()
        time.sleep(max(0.05, min(now - asked, 2), min((now - began) / 10, 0.25)))


def alive(pid):
    return identity_of(pid) is not None


class Launch:
    def __init__(self, command, folder, env, log):
        self.log = log
        with log.open("w") as output:
            self.process = subprocess.Popen(
                command, cwd=folder, env=env, stdout=output, stderr=output, start_new_session=True
            )
        self._browser = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor(http.cookiejar.CookieJar())
        )

    @property
    def output(self):
        return self.log.read_text()

    @property
    def url(self):
        return re.search(r"ready at (\S+)/", self.output)[1]

    def ready(self):
        eventually(lambda: "Ctrl-C stops it" in self.output or self.process.poll() is not None, 180)
        assert self.process.poll() is None, self.output
        return self

    def descendants(self):
        return [child.pid for child in psutil.Process(self.process.pid).children(recursive=True)]

    def get(self, path, form=None):
        data = urllib.parse.urlencode(form).encode() if form else None
        with self._browser.open(urllib.parse.urljoin(self.url, path), data, timeout=60) as response:
            response.text = response.read().decode()
            return response

    def healthy(self):
        try:
            return self.get("/healthz").status == 200
        except OSError:
            return False

    def stop(self, number=signal.SIGINT):
        self.process.send_signal(number)
        return self.process.wait(90)


class Installation:
    """A working directory with the default home in it."""

    def __init__(self, folder):
        self.folder = folder
        self.home = Home(folder / ".waypost")
        self.env = clean_environment()
        self.program = WAYPOST
        self._launches = []

    def launch(self, *arguments, port=0):
        log = self.folder / f"launch-{len(self._launches)}.log"
        self._launches.append(Launch([*self.program, *arguments, f"--port={port}"], self.folder, self.env, log))
        return self._launches[-1]

    def run(self, *arguments, **env):
        command = [*self.program, *arguments]
        return subprocess.run(
            command, cwd=self.folder, env={**self.env, **env}, capture_output=True, text=True, timeout=300
        )

    def refusal(self, *arguments, **env):
        """The one line with which a command exits 2."""
        result = self.run(*arguments, **env)
        assert (result.returncode, len(result.stderr.splitlines())) == (2, 1), result.stderr
        return result.stderr

    def pid(self, child):
        return int(self.home.read(f"pids/{child}").partition(" ")[0] or 0)

    def close(self):
        for launch in self._launches:
            launch.process.kill()
            launch.process.wait()
        if (self.home.path / "pids").is_dir():
            home = self.home
            for process in (Task(home), Worker(home), Process(home, "web"), Redis(home), Postgres(home)):
                process.stop_orphan()


@pytest.fixture
def installation(tmp_path):
    (tmp_path / "my project").mkdir(0o700)
    installation = Installation(tmp_path / "my project")
    yield installation
    installation.close()
