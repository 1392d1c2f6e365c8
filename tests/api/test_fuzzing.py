"""Schemathesis against a real server. WAYPOST_TEST_EXAMPLES=500 makes it thorough."""

import json
import os
import subprocess
import sys

import pytest

from tests.agents.front_desk import asks_how_many, awaits_check, awaits_go, refunds, squares
from tests.support.in_process import assert_events_tell_the_truth, make_user
from tests.support.web import serving
from waypost.api import tokens
from waypost.approvals.models import Request
from waypost.runs.models import Run
from waypost.testing import Sandbox
from waypost.tools.models import Effect

EXAMPLES = int(os.environ.get("WAYPOST_TEST_EXAMPLES", "4"))
CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"


def real_values():
    """Random ids would get no further than a 404."""
    ids = {
        "runs": Run.objects.values_list("id", flat=True),
        "requests": Request.objects.values_list("id", flat=True),
        "effects": Effect.objects.values_list("id", flat=True),
        "agents": ["squares", "refunds", "awaits_go"],
    }
    text = "".join(f"[dictionaries.{name}]\nvalues = {json.dumps(list(map(str, ids[name])))}\n" for name in ids)
    for paths, parameter, name in (
        ("/runs/", "path.id", "runs"),
        ("/approvals/", "path.id", "requests"),
        ("/effects/", "path.key", "effects"),
        ("/runs$", "body.agent", "agents"),
    ):
        text += f'[[operations]]\ninclude-path-regex = "{paths}"\n'
        text += f'parameters = {{ "{parameter}" = {{ dictionary = "{name}", probability = 0.9 }} }}\n'
    return text


@pytest.mark.timeout(300 + 3 * EXAMPLES)
def test_no_request_gets_a_500_or_an_answer_that_the_schema_does_not_describe(waypost_env, tmp_path):
    _, secret = tokens.add(make_user("admin", "admin"), "fuzzing")
    with Sandbox() as sandbox:
        for _ in range(1 + EXAMPLES // 20):
            sandbox.run(refunds, {"amounts": [1, 2, 3]}).approve()
            for agent in (squares, awaits_go, asks_how_many, awaits_check):
                sandbox.run(agent)
    (tmp_path / "schemathesis.toml").write_text(real_values())
    with serving(waypost_env, tmp_path / "log", WAYPOST_AGENTS="tests.agents.front_desk") as web:
        command = [sys.executable, "-m", "schemathesis.cli", "run", str(web.base_url.join("/api/v1/openapi.json"))]
        command += [f"--header=Authorization: Bearer {secret}", f"--checks={CHECKS}", f"--max-examples={EXAMPLES}"]
        command += ["--seed=1", "--generation-database=none"] + ["--phases=fuzzing"] * (EXAMPLES < 50)
        command += ["--exclude-path-regex=/stream$"]  # That of a waiting run never ends.
        result = subprocess.run(
            command, cwd=tmp_path, env=waypost_env | {"no_proxy": "*"}, capture_output=True, text=True
        )
    print(result.stdout, result.stderr)
    assert result.returncode == 0
    assert Run.objects.filter(events__actor="admin").exists(), "No request got as far as changing a run."
    assert_events_tell_the_truth()
