"""The `web` command on the test's database."""

import re
import subprocess
from contextlib import contextmanager

import httpx2

from tests.support.cluster import ROOT
from tests.support.launch import WAYPOST, eventually


@contextmanager
def serving(env, log, **settings):
    """Yields a client for it."""
    with log.open("w") as output:
        command = [*WAYPOST, "web", "--port=0", "--processes=1"]
        process = subprocess.Popen(command, cwd=ROOT, env=env | settings, stdout=output, stderr=output)
    try:
        eventually(lambda: "listening at" in log.read_text() or process.poll() is not None)
        assert process.poll() is None, log.read_text()
        with httpx2.Client(
            base_url=re.search(r"http://\S+", log.read_text())[0], trust_env=False, timeout=60
        ) as client:
            assert client.get("/healthz").status_code == 200
            yield client
    finally:
        process.terminate()
        status = process.wait(60)
        print(log.read_text())
    assert status == 0
