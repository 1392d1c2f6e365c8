"""The diff in the console, the API and the command."""

import html
import json
import os
import random
import re
import subprocess

import pytest
from django.core.management import CommandError

from tests.api.conftest import Caller
from tests.forks.test_ways_in import command
from tests.support.troubles import signed_in, text
from waypost import tool
from waypost.display import diffs
from waypost.examples.coder import git
from waypost.runs.models import Blob, Step

KEY = "-----BEGIN-----\nhush-line-one\nhush-line-two\n-----END-----"


@pytest.fixture
def asked(play, files, monkeypatch):
    """A run that waits for the approval of a push."""
    monkeypatch.setenv("DEPLOY_TOKEN", "hush-of-the-worker")
    monkeypatch.setenv("DEPLOY_KEY", pem := "hush-in\ntwo-lines")

    def check_out(top):
        (top / "app.py").write_text("".join(f"line {number}\n" for number in range(30)))
        (top / "old.txt").write_text("gone\n"), (top / "run.sh").write_text("true\n"), (top / "same").write_text("same")
        git(top, "init", "--template="), git(top, "add", "--all")

    def edit(top):
        (top / "app.py").write_text((top / "app.py").read_text().replace("line 20", "<script>\u202eevil</script>"))
        (top / "old.txt").unlink(), (top / "run.sh").chmod(0o755), os.utime(top / "same", (1, 1))
        (top / "logo.png").write_bytes(b"\x89PNG\0"), (top / "empty").mkdir(), (top / "link").symlink_to("/etc/passwd")
        (top / os.fsdecode(b"caf\xe9")).write_bytes(b"\xff\n")
        (top / ".env").write_text(f"{KEY}\nTOKEN=hush-of-the-worker\nrun('://:payload@')\n{json.dumps(pem)}\n")
        (top / ".git" / "objects" / "abc").write_text("object")
        (top / ".git" / "config").write_text("url = https://me:hush-password@git.example.com\n")

    files.jobs.update(check_out=check_out, edit=edit)
    push = tool(name="push", workspace=True, approval=True, secret="key")(lambda key: None)
    run = play(lambda: [files.do("check_out"), files.do("edit"), push(KEY)])
    monkeypatch.delenv("DEPLOY_TOKEN"), monkeypatch.delenv("DEPLOY_KEY")
    return run


@pytest.mark.slow
def test_every_way_shows_the_same_changes_and_no_secret(asked):
    request, viewer = asked.approvals[0]["id"], signed_in("reviewer")
    pages = [viewer.get(f"/runs/{asked.id}/steps/{one.id}/") for one in Step.objects.filter(key__in=["do#1", "push#0"])]
    pages.append(viewer.get(f"/approvals/{request}/"))
    printed = command("workspace", asked.id, "--step", "push#0")[0]
    for shown in [*map(text, pages), printed]:
        for part in [
            "line 20",
            "evil",
            "gone",
            "is now a file with mode 755",
            "5 bytes, binary",
            "caf\\xe9",
            "/etc/passwd",
        ]:
            assert part in shown
        assert "payload" in shown and "git.example.com" in shown and "A folder with mode" in shown
        assert "hush" not in shown and "line 3" not in shown and "objects/ab" not in shown and "same" not in shown
    assert all("<script>" not in page.text and "U+202E" in page.text for page in pages) and "\u202e" not in printed
    assert ["Not listed: 1 unchanged file that git checked out" in text(page) for page in pages].count(True) == 2
    assert "line 3" in text(viewer.get(f"/approvals/{request}/?whole=1"))
    answer = Caller("program", "viewer").get(f"/approvals/{request}/diff").json()
    assert answer == {"files": command("workspace", asked.id, "--json")[0], "next": None}
    assert f"workspace {asked.id[:8]} --step 'push#0'" in command("approvals")[0]


@pytest.mark.slow
def test_a_long_diff_has_parts_and_damage_is_told(asked, monkeypatch):
    monkeypatch.setattr(diffs, "FILES_PER_PART", 4)
    address, viewer = f"/approvals/{asked.approvals[0]['id']}/", signed_in("reviewer")
    assert "1–4 of 9 paths" in text(first := viewer.get(address)) and "?files=4&amp;lines=0#diff" in first.text
    assert "9–9 of 9 paths" in text(viewer.get(f"{address}?files=8"))
    assert all(viewer.get(f"{address}?files={start}").status_code == 200 for start in ("-1", "x", "99", "9" * 5000))
    assert len(command("workspace", asked.id, "--json")[0]) == 9

    monkeypatch.setattr(diffs, "LINES_PER_PAGE", 12)
    read, query = "", ["?whole=1"]
    while query:
        read += text(page := viewer.get(address + html.unescape(query[0])))
        query = re.findall(r'href="([^"]*)#diff">Next page', page.text)
    assert re.findall(r"\+ line (\d+)", read) == [str(number) for number in range(30) if number != 20]
    assert read.count("git.example.com") == 1

    Blob.objects.filter(data=b"\xff\n").update(data=b"rotten")
    assert "The files cannot be shown" in text(viewer.get(address))


@pytest.mark.slow
def test_a_request_shows_what_the_first_step_wrote_and_is_approved_only_on_its_page(play, files):
    publish = tool(name="publish", workspace=True, approval=True)(lambda: None)
    run = play(lambda: [files.write("a\nb", "the first page\n"), files.write("z", "the second page\n"), publish()])
    request, reviewer = run.approvals[0]["id"], signed_in("reviewer")
    pages = [f"/approvals/{request}/", f"/runs/{run.id}/steps/{Step.objects.get(key='publish#0').id}/"]
    for shown in [*(text(reviewer.get(page)) for page in pages), command("workspace", run.id, "--step=publish#0")[0]]:
        assert shown.index("the second page") < shown.index("a\\nb") < shown.index("the first page")
    answer = Caller("program", "viewer").get(f"/approvals/{request}/diff").json()["files"]
    assert [(one["change"], one["patch"][-1]) for one in answer] == [
        ("added", "+the second page"),
        ("unchanged", " the first page"),
    ]

    chosen = {"id": request, "verdict": "approve"}
    assert "which only its own page shows" in text(reviewer.get("/approvals/selection/", chosen))
    reviewer.post("/approvals/selection/decide/", chosen)
    assert len(run.approvals) == 1
    reviewer.post("/approvals/selection/decide/", chosen | {"verdict": "reject", "reason": "No."})
    assert run.approvals == []


def test_a_request_shows_a_file_that_the_first_step_checked_out_and_then_changed(play, files):
    def check_out(top):
        (top / "app").mkdir(), (top / "app" / "kept").write_text("1"), (top / "app" / "patched").write_text("1")
        git(top / "app", "init", "--template="), git(top / "app", "add", "--all")
        (top / "app" / "patched").write_text("22")

    files.jobs["check_out"] = check_out
    publish = tool(name="publish", workspace=True, approval=True)(lambda: None)
    run = play(lambda: [files.do("check_out"), files.write("later", ""), publish()])
    shown = command("workspace", run.id, "--step=publish#0", "--json")[0]
    assert [file["path"] for file in shown] == ["later", "app/patched"]


def test_a_file_that_can_no_longer_be_shown_does_not_look_emptied(play, files):
    run = play(lambda: [files.write("a", "kept\n"), files.write("a", "kept\n\0")])
    [file] = command("workspace", run.id, "--json")[0]
    assert (file["notes"], file["patch"]) == (["After: 6 bytes, binary."], [])


def test_the_files_can_be_copied_out(asked, tmp_path):
    command("workspace", asked.id, "--step", "do#0", "--to", str(tmp_path / "out"))
    assert (tmp_path / "out" / "old.txt").read_text() == "gone\n"
    with pytest.raises(CommandError, match="is not empty"):
        command("workspace", asked.id, "--to", str(tmp_path / "out"))


@pytest.mark.parametrize("budget", [diffs.MOST_COMPARISONS, 0])
def test_git_can_apply_every_patch(tmp_path, monkeypatch, budget):
    monkeypatch.setattr(diffs, "MOST_COMPARISONS", budget)
    chance, wanted, patch = random.Random(3), {}, []
    for name in map(str, range(60)):
        old = chance.choices(["a\n", "b\n", "c\n", "\n"], k=chance.randint(1, 40))
        new = list(old)
        for _ in range(chance.randint(1, 3)):
            at = chance.randint(0, len(new))
            new[at : at + chance.randrange(3)] = chance.choices(["a\n", "x\n"], k=chance.randrange(3))
        (tmp_path / name).write_text("".join(old))
        wanted[name] = "".join(new)
        if new != old:
            lines = list(diffs._lines("".join(old), wanted[name]))
            patch += [f"--- a/{name}", f"+++ b/{name}", *diffs.File(name, "changed", lines=lines).patch]
    subprocess.run(["git", "apply"], input="\n".join(patch) + "\n", text=True, cwd=tmp_path, check=True)
    assert {name: (tmp_path / name).read_text() for name in wanted} == wanted
