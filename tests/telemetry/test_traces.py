import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from uuid import UUID

import pytest
from django.core.exceptions import ImproperlyConfigured
from django.db import connection, transaction

from tests.agents.front_desk import refunds, squares
from tests.agents.traced import editor
from tests.support.in_process import make_user
from tests.support.launch import eventually
from tests.support.model_server import Answer
from tests.support.sandbox import shared_servers
from waypost import submit
from waypost.approvals import decisions
from waypost.approvals.models import Request
from waypost.runs.database import clock
from waypost.runs.state import events
from waypost.telemetry import configuration, exporting
from waypost.telemetry.models import Bookmark
from waypost.telemetry.otlp import Collector


@pytest.fixture
def export(db, collector, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url)
    monkeypatch.setenv("no_proxy", "*")
    exporting.start_here()

    def export():
        sender = Collector()
        while exporting.export_batch(sender.send):
            pass

    return export


def test_a_tree_of_runs_is_one_trace_and_one_thread_of_logs_across_a_killed_worker(cluster, collector, model_server):
    model_server.add_model(input_price=1, output_price=2)
    model_server.script += [Answer("Dear Acme", usage=(12, 7))] * 2
    cluster.load("tests.agents.traced").env |= {
        "OTEL_EXPORTER_OTLP_ENDPOINT": collector.url,
        "OTEL_EXPORTER_OTLP_HEADERS": "x-tenant=billing",
        "OTEL_RESOURCE_ATTRIBUTES": "deployment.environment.name=test",
        "WAYPOST_LOG_FORMAT": "json",
        "SHOP_API_KEY": "not-for-the-logs",
        "no_proxy": "*",
    }
    # The first worker gets nothing through, so all that it did must come from the journal.
    collector.status = 401
    trap, first = cluster.trap("after_call", "generate"), cluster.start_worker()
    eventually(Bookmark.objects.exists)
    run = submit(editor, {"customer": "Acme"})
    trap.wait()
    first.kill()
    collector.status = 200
    cluster.start_worker()
    decisions.approve(eventually(Request.objects.first), make_user("reviewer", "reviewer"))
    (root,) = eventually(lambda: collector.named("invoke_agent editor"))

    assert {span.trace for span in collector.spans} == {UUID(run.id).hex}
    assert len({span.id for span in collector.spans}) == len(collector.spans)
    assert {line.removeprefix("invoke_agent editor > ") for line in collector.lineages()} >= {
        "queued",
        "running",
        "step fetch_customer > attempt.failed",
        "step fetch_customer > waiting retry",
        "invoke_agent drafter > run.crashed",
        "invoke_agent drafter > model generate > chat default-model",
        "execute_tool publish_letter > waiting approval",
    }
    assert len({span.attributes["waypost.worker"] for span in collector.named("running")}) == 2
    went_on = {
        (one.attributes["waypost.cause"], one.attributes.get("waypost.step.key")) for one in collector.named("resume")
    }
    assert went_on >= {("crash", "generate#0"), ("wait", "fetch_customer#0"), ("wait", "publish_letter#0")}
    lost, answered = sorted(collector.named("chat default-model"), key=lambda span: not span.failed)
    assert lost.attributes["error.type"] == "lost" and "gen_ai.usage.input_tokens" not in lost.attributes
    assert {name: value for name, value in answered.attributes.items() if name.startswith("gen_ai")} == {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "openai",
        "gen_ai.request.model": "default-model",
        "gen_ai.usage.input_tokens": 12,
        "gen_ai.usage.output_tokens": 7,
    }
    assert answered.attributes["waypost.cost"] == pytest.approx(26e-6)
    assert root.resource == {"service.name": "waypost", "deployment.environment.name": "test"}
    assert collector.headers["x-tenant"] == "billing" and b"Acme" not in collector.raw

    lines = [json.loads(line) for line in first.output.splitlines()]
    logged = [
        (one["run"], one["trace_id"], one["step"], one["attempt"], one["message"]) for one in lines if "step" in one
    ]
    assert logged == [(run.id, root.trace, "fetch_customer#0", attempt, "Calling with [hidden]") for attempt in (1, 2)]


def test_a_wait_is_sent_with_its_length_and_a_cancelled_run_leaves_no_orphan(sandbox, export, collector):
    run = sandbox.run(refunds, {"amounts": [1]})
    sandbox.advance(timedelta(hours=3))
    export()
    assert {span.name for span in collector.spans} == {"queued", "running"}
    run.cancel()
    export()
    assert collector.named("waiting approval")[0].seconds == pytest.approx(3 * 3600, abs=120)
    assert "invoke_agent refunds > execute_tool desk_refund > waiting approval" in collector.lineages()


def test_a_failed_run_is_an_error(sandbox, export, collector):
    sandbox.run(refunds, {"amounts": [1]}).reject()
    export()
    assert {span.name for span in collector.spans if span.failed} == {
        "invoke_agent refunds",
        "execute_tool desk_refund",
    }


def test_spans_wait_for_a_collector_that_refuses_them_and_go_once(sandbox, export, collector, monkeypatch):
    monkeypatch.setattr(exporting, "BATCH", 7)
    sandbox.run(squares, {"count": 20})
    collector.status = 401
    with pytest.raises(ConnectionError):
        export()
    collector.status = 200
    export()
    export()
    assert len(collector.named("step square_of")) == 20


def test_spans_refused_as_invalid_are_dropped_and_hold_up_no_others(sandbox, export, collector, caplog):
    collector.invalid = b"invoke_agent squares"
    sandbox.run(squares, {"count": 20})
    export()
    assert (len(collector.named("step square_of")), collector.named("invoke_agent squares")) == (20, [])
    assert "refused 1 of" in caplog.text

    collector.invalid, collector.status = None, 400
    sandbox.run(squares, {"count": 100})
    export()
    collector.status = 200
    sandbox.run(squares, {"count": 3})
    export()
    assert len(collector.named("step square_of")) == 23


def test_a_sampler_keeps_or_drops_whole_traces(sandbox, export, collector, monkeypatch):
    monkeypatch.setenv("OTEL_TRACES_SAMPLER", "parentbased_traceidratio")
    monkeypatch.setenv("OTEL_TRACES_SAMPLER_ARG", "0.45")
    for _ in range(40):
        sandbox.run(squares)
    export()
    kept = len({span.trace for span in collector.spans})
    assert 0 < kept < 40 and len(collector.spans) == 4 * kept


def test_an_event_that_commits_after_a_later_one_is_still_read_and_a_rolled_back_one_is_given_up(transactional_db):
    events.log(None, "before")
    exporting.start_here()
    bookmark, inserted, commit = Bookmark.objects.get(), threading.Event(), threading.Event()

    def slow():
        with transaction.atomic():
            events.log(None, "slow")
            inserted.set()
            commit.wait(60)
        connection.close()

    def read():
        return [event.kind for event in exporting.advance(bookmark)]

    with ThreadPoolExecutor() as pool:
        pool.submit(slow)
        assert inserted.wait(60)
        with transaction.atomic():
            events.log(None, "undone")
            transaction.set_rollback(True)
        events.log(None, "quick")
        early = read()
        commit.set()
    assert (early, read(), read(), len(bookmark.gaps)) == (["quick"], ["slow"], [], 1)
    bookmark.gaps[0][2] = clock.now().timestamp() - exporting.PATIENCE_SECONDS
    assert (read(), bookmark.gaps) == ([], [])


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, False),
        ({"TRACES_EXPORTER": "otlp"}, False),
        ({"EXPORTER_OTLP_TRACES_ENDPOINT": "https://collector.example/v1/traces"}, True),
        ({"EXPORTER_OTLP_ENDPOINT": "http://collector.example", "SDK_DISABLED": "true"}, False),
        ({"EXPORTER_OTLP_ENDPOINT": "http://collector.example", "TRACES_EXPORTER": "none"}, False),
        ({"EXPORTER_OTLP_ENDPOINT": "http://collector.example", "EXPORTER_OTLP_PROTOCOL": "grpc"}, "http/protobuf"),
        ({"EXPORTER_OTLP_ENDPOINT": "collector.example:4318"}, "must look like"),
    ],
)
def test_traces_are_on_only_with_an_address(monkeypatch, variables, expected):
    for name, value in variables.items():
        monkeypatch.setenv(f"OTEL_{name}", value)
    if isinstance(expected, bool):
        assert configuration.exports_traces() is expected
    else:
        with pytest.raises(ImproperlyConfigured, match=expected):
            configuration.exports_traces()


def test_a_command_starts_without_the_libraries_for_the_api_traces_metrics_or_cron():
    code = "import sys; from waypost import cli; sys.argv[1:] = ['--help']; cli.main(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], env=shared_servers().env, text=True).split()
    assert "waypost.schedules.firing" in loaded
    assert not {"ninja", "opentelemetry", "prometheus_client", "cronsim", "waypost.telemetry.exporting"} & set(loaded)
