"""The database of every release is restored and migrated, and a worker of today takes its runs to their ends."""

import json
import re
import shlex
import shutil
import subprocess
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta
from importlib import import_module
from pathlib import Path

import psycopg
import pytest
from django.conf import settings
from django.contrib.auth.models import User
from django.core.management import call_command
from django.db import connection
from django.db.models import Q

from tests.support.in_process import assert_events_tell_the_truth
from tests.support.launch import eventually
from tests.support.sandbox import shared_servers
from waypost import Refused
from waypost.approvals.models import Request
from waypost.forks import starting
from waypost.local.programs import postgres_folder
from waypost.runs.control.explain import explanation
from waypost.runs.database import clock, sql
from waypost.runs.models import BLOCKED_REASONS, WAITING_REASONS, Run, Status
from waypost.runs.models.states import FAILED_REASONS
from waypost.runs.state import blobs
from waypost.testing.scratch import empty_database

RELEASES = sorted(dump.parent for dump in Path(__file__).parent.glob("v*/database.sql"))

# Checks go by name, since PostgreSQL rewords one that it reads from a dump. Django's names hold a hash of the table's.
SCHEMA = """
SELECT concat_ws(' ', table_name, column_name, udt_name, is_nullable, character_maximum_length, numeric_precision)
FROM information_schema.columns WHERE table_schema = 'public'
UNION SELECT regexp_replace(split_part(indexdef, ' WHERE ', 1), '_[0-9a-f]{8}', '')
FROM pg_indexes WHERE schemaname = 'public'
UNION SELECT relname FROM pg_class WHERE relkind = 'S'
UNION SELECT conrelid::regclass || CASE contype WHEN 'f' THEN pg_get_constraintdef(oid) ELSE conname END
FROM pg_constraint WHERE connamespace = 'public'::regnamespace AND contype <> 'n'
UNION SELECT tgname FROM pg_trigger WHERE NOT tgisinternal
UNION SELECT proname || regexp_replace(prosrc, '[[:space:]]+', ' ', 'g')
FROM pg_proc WHERE pronamespace = 'public'::regnamespace
"""

WAITED_FOR = "SELECT FROM pg_locks WHERE NOT granted AND pg_backend_pid() = ANY(pg_blocking_pids(pid))"

CHANGED = "A migration was edited after the dump was made. Add a new one; before a release, run make_dump again."

each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)


def restore(release):
    url = shared_servers().home.database_url(connection.settings_dict["NAME"])
    psql = [postgres_folder(settings.WAYPOST_HOME) / "psql", "--no-psqlrc", "--set=ON_ERROR_STOP=1", url]
    subprocess.run([*psql, f"--file={release / 'database.sql'}"], check=True, stdout=subprocess.DEVNULL)
    return url


def standing(run):
    return f"{run.status} {run.reason}".strip()


def cases():
    """The latest run of each name."""
    runs = Run.objects.filter(parent=None).order_by("link")
    return {(run.key or "fork") + ", earlier" * (run.status == "handed_over"): run for run in runs}


def help_on(run, command):
    pending = Request.objects.filter(Q(run=run) | Q(run__root=run), status="pending").first()
    effect = run.effects.order_by("created_at").last()
    ids = {"RUN": run.id, "REQUEST": pending and pending.id, "EFFECT": effect and effect.handle}
    call_command(*(str(ids.get(word, word)) for word in shlex.split(command)))


def start_worker(cluster, release, url, world, model_server):
    return cluster.load(f"tests.release.{release.name}.agents").start_worker(
        DATABASE_URL=url,
        WAYPOST_TEST_WORLD=str(world),
        OPENAI_BASE_URL=model_server.base_url(),
        OPENAI_API_KEY="none",
    )


def wait_until_nothing_moves():
    due = Q(waits__closed_at=None, waits__due_at__lte=clock.expression(timedelta(minutes=1)))
    moving = Run.objects.filter(Q(status__in=["running", "queued"]) | Q(reason="version_missing") | due)
    eventually(lambda: not moving.exists(), 120)


def done_in(world):
    return Counter(json.loads(line)["what"] for line in world.read_text().splitlines())


@each_release
def test_every_run_of_a_release_comes_to_its_end_and_repeats_nothing(release, cluster, model_server, tmp_path):
    frozen = import_module(f"tests.release.{release.name}.cases")
    world = Path(shutil.copy(release / "world.jsonl", tmp_path))
    model_server.respond = "Done."
    fresh_schema = set(sql.rows(SCHEMA))
    with empty_database():
        url = restore(release)
        # As if a pruned `once` result had the report.
        pin = "UPDATE runs_blob SET pinned = true WHERE data = 'total,42' RETURNING digest, '', NULL"
        pinned = sql.rows(pin) if release == RELEASES[0] else None
        call_command("migrate", verbosity=0)
        assert pinned is None or sql.rows("SELECT blob_id, tenant, expires_at FROM waypost_blobpin") == pinned != []
        sql.rows("DROP TABLE IF EXISTS django_admin_log")  # Only a host project's admin site still writes to it.
        assert set(sql.rows(SCHEMA)) ^ fresh_schema == set(), CHANGED
        found = {key: standing(run) for key, run in cases().items()}
        assert found == {key: case[0] for key, case in frozen.CASES.items()}

        worker = start_worker(cluster, release, url, world, model_server)
        try:
            wait_until_nothing_moves()
            for key, run in cases().items():
                if command := frozen.CASES[key][1]:
                    help_on(run, command)
            wait_until_nothing_moves()
        finally:
            worker.kill()

        endless = [key for key, case in frozen.CASES.items() if case[2] == "waiting"]
        assert {run.key: explanation(run) for run in Run.objects.filter(ended_at=None).exclude(key__in=endless)} == {}
        endings = {key: (run.status, blobs.readable(run.result)) for key, run in cases().items()}
        assert endings == {key: case[2:] for key, case in frozen.CASES.items()}
        assert done_in(world) == done_in(release / "world.jsonl") + Counter(frozen.STILL_TO_DO)
        assert max(done_in(world).values()) == 1 and len(model_server.requests) == frozen.MODEL_CALLS_TO_COME
        assert not any(user.has_usable_password() for user in User.objects.all())
        assert_events_tell_the_truth()


@each_release
def test_a_fork_of_any_run_of_a_release_repeats_nothing(release, cluster, model_server, tmp_path):
    world = Path(shutil.copy(release / "world.jsonl", tmp_path))
    model_server.respond = "Done."
    with empty_database():
        url = restore(release)
        call_command("migrate", verbosity=0)
        forks = {}
        for run in Run.objects.filter(parent=None):
            with suppress(Refused):  # Its write is in doubt.
                forks[run.key] = starting.fork(run, run.steps.order_by("id").values_list("key", flat=True)[1:].first())
        worker = start_worker(cluster, release, url, world, model_server)
        try:
            wait_until_nothing_moves()
        finally:
            worker.kill()

        now = {key: standing(Run.objects.get(id=fork.id)) for key, fork in forks.items()}
        assert [now[key] for key in ("succeeded", "landed", "loop", "approval")] == [
            *("succeeded", "succeeded", "waiting signal", "waiting approval")
        ]
        twice = {what for what, times in done_in(world).items() if times > 1}
        # That is a step's note of having run, which is no action.
        assert len(now) > 35 and all(what.startswith("priced ") for what in twice), twice
        assert_events_tell_the_truth()


@pytest.mark.slow
def test_the_upgrade_does_not_deadlock_with_autovacuum(transactional_db):
    def analyse_once_waited_for():
        eventually(lambda: vacuum.execute(WAITED_FOR).rowcount, 120)
        vacuum.execute("ANALYZE runs_step")
        vacuum.commit()

    with empty_database(), psycopg.connect(restore(RELEASES[0])) as vacuum, ThreadPoolExecutor(1) as pool:
        vacuum.execute("LOCK runs_step IN SHARE UPDATE EXCLUSIVE MODE")
        analysed = pool.submit(analyse_once_waited_for)
        analysed.add_done_callback(lambda _: vacuum.rollback())
        call_command("migrate", "waypost", "0001", verbosity=0)
        assert analysed.exception() is None and sql.rows("SELECT id FROM waypost_step")


def test_the_dumps_have_a_run_in_every_status_for_every_reason():
    cases = [import_module(f"tests.release.{release.name}.cases").CASES for release in RELEASES]
    reasons = {"blocked": BLOCKED_REASONS, "waiting": WAITING_REASONS, "failed": FAILED_REASONS}
    possible = {f"{status} {reason}".strip() for status in Status.values for reason in reasons.get(status, [""])}
    assert {case[0] for one in cases for case in one.values()} == possible


@each_release
def test_a_dump_names_no_absolute_path(release):
    text = (release / "database.sql").read_text()
    stored = [bytes.fromhex(digits).decode(errors="replace") for digits in re.findall(r"\\\\x([0-9a-f]+)", text)]
    assert stored and re.findall(r"""(?:^|[\s"'])/\w[\w.-]*/\S*""", "\n".join([text, *stored])) == []


def test_up_lists_who_got_the_new_roles(installation, transactional_db):
    with empty_database():
        installation.env["DATABASE_URL"] = restore(RELEASES[0])
        up = installation.launch("up", "--no-worker").ready()
        assert up.stop() == 0
    assert "waypost:reviewer: colleague, reviewer" in up.output
