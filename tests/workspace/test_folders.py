"""What comes back, and what a restore may touch."""

import os
import random
import shutil
import socket
import subprocess
import tempfile
import threading
from contextlib import chdir, contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from uuid import UUID

import pytest
from django.db import connection
from django.db.models import Sum
from django.db.models.functions import Length

from tests.forks.test_ways_in import command
from tests.support.in_process import forget_local_definitions, wait_until_blocked
from tests.workspace.conftest import listing
from waypost import StepFailed, agent, hand_over, pruning, sleep, submit, unchecked, wait_for
from waypost.examples.coder import git
from waypost.runs.database import clock
from waypost.runs.declarations.exclusions import matcher
from waypost.runs.errors import DoNotRetry
from waypost.runs.models import Blob, BlobUse, Run
from waypost.runs.workspace import cache, contents, disk, trees

ODD_NAMES = [b"caf\xe9", "é ☃".encode(), b"-rf", b"a\nb", b"a\\b", b" ", b"..."]


@pytest.fixture
def run_id(sandbox):
    return UUID(submit(agent(name="idle")(lambda: None)).id)


@pytest.fixture
def folder(run_id):
    folder = cache.new(run_id)
    folder.restore(trees.EMPTY)
    yield folder
    cache.discard(folder)


def save(folder, run_id):
    return folder.save(run_id, lambda data: None)


def test_everything_comes_back_on_another_host_days_later(sandbox, play, files):
    seen = []

    def make(top):
        for name in ODD_NAMES:
            (top / os.fsdecode(name)).mkdir()
            (top / os.fsdecode(name) / os.fsdecode(name)).write_bytes(name)
            (top / f"to {os.fsdecode(name)}").symlink_to(os.fsdecode(name))
        (top / "empty" / "too").mkdir(parents=True)
        (top / "nothing").touch()
        (top / "large").write_bytes(random.Random(1).randbytes(contents.SMALL_BYTES + 1))
        (top / "run.sh").touch(0o751)
        (top / "dangling").symlink_to("/no/such/file")
        for repository in (top / "nested", top):
            repository.mkdir(exist_ok=True)
            (repository / "kept.log").write_text("kept")
            git(repository, "init", "--template=")
            git(repository, "add", "--force", "run.sh" if repository == top else "kept.log")
            git(repository, "commit", "--message=First")
        seen.append(listing(top))

    files.jobs.update(
        make=make, look=lambda top: seen.append(listing(top)), log=lambda top: git(top, "log", "--format=%s")
    )
    run = play(
        lambda: [files.do("make"), sleep(timedelta(days=9)), files.do("look"), files.do("log")],
        workspace_exclude="logs",
    )
    sandbox.advance(timedelta(days=9))

    assert run.result[-1] == "First"
    assert seen[0] == seen[1] and b"nested/.git/logs/HEAD" in seen[1] and b"caf\xe9/caf\xe9" in seen[1]


def scramble(chance, top, outside):
    for _ in range(chance.randint(1, 6)):
        path = top.joinpath(*chance.choices("abc", k=chance.randint(1, 3)))
        if any(one.is_symlink() for one in path.parents if one.is_relative_to(top)):
            continue
        what = chance.choice(["write", "write", "folder", "remove", "link", "link", "hard link", "mode", "pipe"])
        with suppress(FileExistsError, NotADirectoryError, FileNotFoundError):
            path.parent.mkdir(parents=True, exist_ok=True)
            if what == "mode":
                if not path.is_symlink() and (path.is_dir() or path.stat().st_nlink == 1):
                    path.chmod(chance.choice([0o700, 0o755]))
                continue
            shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink(missing_ok=True)
            if what == "write":
                path.write_bytes(chance.randbytes(2))
            elif what == "folder":
                path.mkdir()
            elif what == "link":
                path.symlink_to(chance.choice([outside, outside / "a", outside / "b" / "a", outside / "new"]))
            elif what == "hard link":
                path.hardlink_to(outside / "a")
            elif what == "pipe":
                os.mkfifo(path)


@pytest.mark.slow
def test_any_tree_is_restored_over_any_mess_and_nothing_outside_is_touched(folder, run_id, tmp_path):
    chance, outside, known = random.Random(7), tmp_path / "outside", {trees.EMPTY: {}}
    (outside / "b").mkdir(parents=True)
    (outside / "a").write_text("mine"), (outside / "b" / "a").write_text("mine too")
    untouched = listing(outside)
    for _ in range(60):
        scramble(chance, folder.path, outside)
        left = {path: one for path, one in listing(folder.path).items() if not one[0].startswith("p")}
        known[save(folder, run_id)] = left
        scramble(chance, folder.path, outside)
        folder.restore(tree := chance.choice(list(known)))

        assert listing(folder.path) == known[tree]
        assert listing(outside) == untouched and (outside / "a").stat().st_nlink == 1
    assert len(known) > 40


def test_the_folder_itself_may_be_removed_but_not_replaced_by_a_link(play, files, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    files.jobs.update(remove=shutil.rmtree, link=lambda top: (shutil.rmtree(top), top.symlink_to(outside)))
    run = play(
        lambda: [files.write("a", "1"), files.do("remove"), files.write("b", "2"), files.do("link"), files.read()]
    )
    assert "replaced by a link" in run.explanation

    files.jobs["link"] = lambda top: None
    run.resume()
    assert (run.result[-1], listing(outside)) == ({"b": "2"}, {})


def test_a_link_to_a_file_of_the_folder_leads_there_in_any_other(sandbox, play, files):
    def link(top):
        (top / "in" / "near").symlink_to(top / "a"), (top / "top").symlink_to(top), (top / "far").symlink_to(f"{top}2")

    files.jobs.update(link=link, look=lambda top: [os.readlink(top / name) for name in ("in/near", "top", "far")])
    run = play(lambda: [files.write("in/b", ""), files.do("link"), files.do("look"), sleep(5), files.do("look")])
    sandbox.advance(5)
    assert run.result[2] == run.result[4] and run.result[2][:2] == ["../a", "."]
    assert run.result[2][2].endswith("/files2")


def test_a_copy_of_the_folder_can_be_read_by_others(play, files, tmp_path):
    files.jobs["publish"] = lambda top: [shutil.copytree(top, tmp_path / "site"), top.parent.stat().st_mode & 0o777][1]
    assert play(lambda: files.do("publish")).result == 0o700
    assert (tmp_path / "site").stat().st_mode & 0o777 == 0o755


def test_the_default_place_is_not_one_that_systems_keep_in_memory(settings, monkeypatch, tmp_path):
    """There, a write through `mmap` changes none of a file's times."""
    settings.WAYPOST_WORKSPACE_DIR = ""
    monkeypatch.setattr(cache, "ON_DISK", str(tmp_path))
    monkeypatch.delenv("TMPDIR", raising=False)
    assert cache._root().parent == tmp_path


def test_a_change_that_keeps_size_and_time_is_seen_on_a_coarse_clock(folder, run_id, monkeypatch):
    """The file system's clock is made to stand still until somebody waits for it."""
    ticks, changed_at, stamp_of = [0], [0], disk.stamp_of
    monkeypatch.setattr(disk, "await_tick", lambda _: ticks.append(ticks[-1] + 1))
    monkeypatch.setattr(disk, "stamp_of", lambda status: (*stamp_of(status)[:3], changed_at[0], 0, 1))

    def write(text):
        (folder.path / "a").write_text(text)
        os.utime(folder.path / "a", ns=(1, 1))
        changed_at[0] = ticks[-1]

    write("1")
    first = save(folder, run_id)
    write("2")
    assert save(folder, run_id) != first
    changed_at[0] = ticks[-1]
    folder.restore(first)
    write("3")
    assert save(folder, run_id) != first


def test_the_real_clock_has_moved_after_a_tick(folder):
    for _ in range(20):
        (folder.path / "a").write_text("1")
        before = (folder.path / "a").stat().st_ctime_ns
        disk.await_tick(folder.descriptor)
        (folder.path / "a").write_text("2")
        assert (folder.path / "a").stat().st_ctime_ns > before


@contextmanager
def without_privileges():
    if is_root := os.geteuid() == 0:
        try:
            os.seteuid(65534)
        except OSError:
            pytest.skip("There is no user here but root, whom permissions do not bind.")
    try:
        yield
    finally:
        if is_root:
            os.seteuid(0)


def test_files_and_folders_that_their_owner_may_not_read_or_change(run_id, settings):
    with without_privileges(), tempfile.TemporaryDirectory(dir="/tmp") as settings.WAYPOST_WORKSPACE_DIR:
        (folder := cache.new(run_id)).restore(trees.EMPTY)
        modes = {"shut/in/file": 0, "shut/in": 0o500, "shut": 0, "fixed/file": 0o444, "fixed": 0o555}
        for path, mode in modes.items():
            if path.endswith("file"):
                (folder.path / path).parent.mkdir(parents=True)
                (folder.path / path).write_text(path)
            (folder.path / path).chmod(mode)
        tree = save(folder, run_id)
        assert (folder.path / "shut").stat().st_mode & 0o777 == 0
        folder.restore(trees.EMPTY)
        assert list(folder.path.iterdir()) == []

        folder.restore(tree)
        for path, mode in reversed(modes.items()):
            assert (folder.path / path).stat().st_mode & 0o777 == mode
            (folder.path / path).chmod(0o700)
        assert (folder.path / "shut/in/file").read_text() == "shut/in/file"
        folder.restore(tree)
        cache.discard(folder)
        assert not folder.home.exists()


def test_the_next_call_finds_no_socket_and_no_hard_link_even_on_the_same_host(play, files):
    def make(top):
        (top / "a").write_text("1")
        (top / "b").hardlink_to(top / "a")
        with unchecked(), chdir(top), socket.socket(socket.AF_UNIX) as listener:
            listener.bind("socket")

    files.jobs.update(make=make, names=lambda top: sorted(os.listdir(top)))
    run = play(lambda: [files.do("make"), files.write("a", "2"), files.read(), files.do("names")])
    assert run.result[2:] == [{"a": "2", "b": "1"}, ["a", "b"]]


def test_one_changed_file_stores_little_even_in_one_huge_folder(folder, run_id):
    def stored():
        return Blob.objects.aggregate(bytes=Sum(Length("data")))["bytes"]

    for number in range(1500):
        (folder.path / str(number)).write_text(str(number))
    first, before = save(folder, run_id), stored()
    (folder.path / "7").write_text("seven")
    (folder.path / "8").rename(folder.path / "eight")

    assert set(trees.differences(first, save(folder, run_id))) == {"7", "8", "eight"}
    assert stored() - before < 10_000


@pytest.mark.parametrize(
    ("pattern", "left_out", "kept"),
    [
        (".venv/", [".venv", "a/.venv"], ["my.venv", ".git/.venv"]),
        ("*.pyc", ["a.pyc", "a/b.pyc", "a\n.pyc"], ["a.pyc.txt"]),
        ("/build", ["build", "build/a/b"], ["a/build"]),
        ("./docs/*", ["docs/a"], ["docs", "a/docs/a"]),
        ("**/a/b", ["a/b", "c/a/b"], ["b"]),
    ],
)
def test_what_a_pattern_leaves_out(pattern, left_out, kept):
    assert list(filter(matcher((pattern,)), left_out + kept)) == left_out


@pytest.mark.parametrize("pattern", ["", "!keep", "../up", "a/**/b", "/", Path("a")])
def test_a_pattern_that_would_not_do_what_it_says_is_refused(pattern):
    with pytest.raises(ValueError, match="workspace_exclude= takes"):
        agent(name="work", workspace_exclude=[pattern])(lambda: None)


def test_what_is_left_out_lasts_as_long_as_the_folder(sandbox, play, files):
    def work():
        files.write(".venv/lib", "big"), files.write("a", "1")
        return [files.read(), sleep(60), files.read()]

    run = play(work, workspace_exclude=[".venv"])
    sandbox.advance(60)
    assert run.result == [{".venv/lib": "big", "a": "1"}, None, {"a": "1"}]
    assert not Blob.objects.filter(data=b"big").exists()


def test_what_a_failed_attempt_half_made_is_gone_although_it_is_left_out(play, files):
    def fail(top):
        raise DoNotRetry

    def work():
        found = []
        for job in ("fail", "install"):
            files.write(".venv/whole", "")
            with suppress(StepFailed):
                files.do(job)
            found.append(files.do("look"))
        return found

    files.jobs.update(fail=fail, install=lambda top: fail((top / ".venv" / "half").mkdir()))
    files.jobs["look"] = lambda top: [one.name for one in top.glob(".venv/*")]
    assert play(work, workspace_exclude=[".venv"]).result == [["whole"], []]


@pytest.mark.parametrize(("version", "hashes"), [("2", "sha1"), ("4", "sha1"), ("3", "sha256")])
def test_what_git_tracks_is_never_left_out(play, files, version, hashes):
    """Or a tool that commits its files would push a deletion that no diff has shown."""
    tracked = ["app/build/in/" + "long" * 40, "app/build/z", "app/later.log", "app/tests/a.log"]

    def check_out(top):
        for path in [*tracked, "app/build/in/made", "app/a.log", "tests/a.log"]:
            (top / path).parent.mkdir(parents=True, exist_ok=True), (top / path).touch()
        git(top / "app", "init", "--template=", f"--object-format={hashes}")
        git(top / "app", "add", *(str(top / path) for path in tracked), GIT_INDEX_VERSION=version)
        if version == "3":
            git(top / "app", "update-index", "--skip-worktree", "build/z")

    files.jobs["check_out"] = check_out
    run = play(lambda: files.do("check_out"), workspace_exclude=["build", "*.log"])
    assert sorted(path for path in run.files if ".git" not in path) == tracked


@pytest.mark.parametrize(
    ("setting", "limit", "named"), [("MB", 1, "app/cache (1.9 MB)"), ("FILES", 10, "app/cache (21)")]
)
def test_past_a_limit_the_run_blocks_and_names_the_largest(play, files, settings, setting, limit, named):
    def grow(top):
        for number in range(20):
            (top / "app" / "cache" / str(number)).write_bytes(bytes(100_000))

    def work():
        return [files.write("a", "1"), files.do("start"), files.do("grow")]

    setattr(settings, f"WAYPOST_WORKSPACE_MAX_{setting}", limit)
    files.jobs.update(start=lambda top: (top / "app" / "cache").mkdir(parents=True), grow=grow)
    run = play(work)
    assert (run.status, run.files) == ("blocked", {"a": b"1"})
    assert f"The largest: {named}, a (" in run.explanation and f"WAYPOST_WORKSPACE_MAX_{setting}" in run.explanation

    forget_local_definitions()
    agent(name="work", workspace_exclude=["cache"])(work)
    run.resume()
    assert (run.status, run.files) == ("succeeded", {"a": b"1"})


def test_a_waiting_run_keeps_its_folder_only_within_the_bound(sandbox, files, folders, caching, settings):
    @agent
    def work(size: int):
        files.write("a", "x" * size)
        wait_for("go")
        return files.do("where"), len(files.read()["a"])

    settings.WAYPOST_WORKSPACE_CACHE_MB = 1
    files.jobs["where"] = str
    (foreign := Path(settings.WAYPOST_WORKSPACE_DIR, "run-of-mine")).mkdir(parents=True)
    old, new = (sandbox.run(work, {"size": 600_000}) for _ in range(2))
    [kept] = folders()
    (kept / "a").write_text("tampered with"), (kept / "stray").touch()
    new.signal("go"), old.signal("go")

    assert new.result == (str(kept), 600_000) and old.result[1] == 600_000
    assert new.files.keys() == {"a"} and folders() == [] and foreign.exists()


def test_a_folder_is_never_shared_and_a_dead_workers_is_removed(run_id, folders):
    frozen, killed = cache.take(run_id), cache.take(run_id)
    frozen.restore(trees.EMPTY), killed.restore(trees.EMPTY)
    os.close(killed.descriptor)
    (successor := cache.take(run_id)).restore(trees.EMPTY)
    cache.trim()

    assert folders() == sorted([frozen.path, successor.path]) and successor.path != killed.path
    cache.discard(frozen), cache.discard(successor)


@pytest.mark.parametrize(("fails", "inside"), [(True, True), (False, True), (False, False)])
def test_a_program_that_outlives_its_call_reaches_no_later_one(play, files, tmp_path, fails, inside):
    programs = []

    def start(top):
        script = 'exec 3>>log; echo; read _; echo late >&3; echo late >near; echo late >"$0/far"'
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        programs.append(subprocess.Popen(["sh", "-c", script, top], cwd=top if inside else tmp_path, **pipes))
        programs[0].stdout.readline()
        if fails:
            raise DoNotRetry

    def work():
        files.write("log", "")
        with suppress(StepFailed):
            files.do("start")
        files.do("let it write")
        return files.read()

    files.jobs.update({"start": start, "let it write": lambda top: bool(programs[0].communicate(b"\n", 30))})
    assert play(work).result == {"log": ""}


def test_damage_blocks_the_run_and_a_fork_mends_it(sandbox, play, files):
    run = play(lambda: [files.write("a", "precious"), sleep(60), files.read()])
    blob = Blob.objects.filter(digest=Blob.objects.get(data=b"precious").digest)
    blob.update(data=b"rotten")
    sandbox.advance(60)
    assert run.reason == "checkpoint_corrupt" and "The workspace for step read#0 is damaged" in run.explanation

    fork = run.fork("write#0")  # It stores the same bytes again.
    sandbox.advance(60)
    assert fork.result[-1] == {"a": "precious"}


@pytest.mark.django_db(transaction=True)
def test_a_large_file_goes_to_the_storage_and_waits_out_its_outage(
    sandbox, long_backoff, play, files, settings, tmp_path
):
    backend = {"BACKEND": "django.core.files.storage.FileSystemStorage", "OPTIONS": {"location": tmp_path / "storage"}}
    without, size = settings.STORAGES, contents.SMALL_BYTES + 1
    settings.STORAGES = without | {"waypost": backend}
    files.jobs.update(
        make=lambda top: (top / "a").write_text("x" * size), count=lambda top: (top / "a").read_text().count("x")
    )
    run = play(lambda: [files.do("make"), sleep(60), files.do("count")])
    assert [one.stat().st_size for one in (tmp_path / "storage").rglob("*") if one.is_file()] == [size]

    settings.STORAGES = without
    sandbox.advance(60)
    assert (run.status, run.reason) == ("waiting", "retry") and "cannot be restored" in run.explanation
    settings.STORAGES = without | {"waypost": backend}
    sandbox.advance(100)
    assert run.result[-1] == size


def test_a_place_that_anybody_may_change_is_refused(play, files, settings):
    os.mkdir(settings.WAYPOST_WORKSPACE_DIR), os.chmod(settings.WAYPOST_WORKSPACE_DIR, 0o777)
    run = play(lambda: files.read())
    assert run.status == "blocked" and "anybody may change it" in run.explanation


def prune():
    return list(pruning.prune_runs(clock.now() + timedelta(seconds=1)))


@pytest.mark.slow
def test_prune_frees_what_no_run_needs_and_a_successor_needs_no_predecessor(sandbox, files):
    @agent
    def relay(link: int = 0):
        if link == 3:
            return wait_for("go"), files.read()
        files.write("a", f"first of {link}"), files.write("a", f"last of {link}"), files.write(str(link), "kept")
        hand_over({"link": link + 1})

    run = sandbox.run(relay)
    prune()
    assert Run.objects.count() == 2 and not Blob.objects.filter(data__in=[b"last of 1", b"first of 2"]).exists()
    assert command("workspace", run.id, "--json")[0][-1]["patch"][1].startswith("-first of 0")

    fork = run.fork("wait_for:go#0")
    fork.signal("go")
    assert fork.result[-1] == {"a": "last of 2"} | dict.fromkeys("012", "kept")
    prune()
    assert not Blob.objects.exists()


def test_files_count_towards_the_size_of_a_batch_of_prune(sandbox, files, monkeypatch):
    monkeypatch.setattr(pruning, "STEPS_PER_BATCH", 7)
    work = agent(name="work")(lambda: files.write("a/b", "1"))
    sandbox.run(work), sandbox.run(work)
    assert [batch["trees"] for batch in prune()] == [1, 1]


@pytest.mark.django_db(transaction=True)
def test_a_file_that_prune_is_just_removing_is_stored_again(play, files, run_id, monkeypatch):
    play(lambda: files.write("a", "shared"))
    Run.objects.filter(id=run_id).update(created_at=clock.now() + timedelta(days=1))
    remove_unused = pruning._remove_unused

    def store():
        batch = contents.Batch(run_id)
        batch.add(b"shared"), batch.flush()
        connection.close()

    def and_meanwhile(*arguments):
        remove_unused(*arguments)
        rival.start()
        wait_until_blocked()

    rival = threading.Thread(target=store)
    monkeypatch.setattr(pruning, "_remove_unused", and_meanwhile)
    prune(), rival.join(30)
    assert [bytes(use.blob.data) for use in BlobUse.objects.filter(run=run_id)] == [b"shared"]
