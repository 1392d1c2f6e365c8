import json
import sys

from tests.local.test_up import query
from tests.support.launch import alive, eventually
from waypost.local import reloading

AGENTS = """
import pathlib, time
from waypost import agent, step, tool

@tool
def pay() -> str:
    pathlib.Path("began").touch()
    while not pathlib.Path("go").exists():
        time.sleep(0.05)
    with open("ledger", "a") as ledger:
        ledger.write("paid")
    return "paid"

@step
def greet() -> str:
    from words import WORD
    return WORD

@agent
def {name}(paying: bool = False) -> list:
    return [pay() if paying else None, greet()]
"""


def test_a_reload_survives_broken_code_and_cuts_off_no_write(migrated):
    def appears(text, times=1):
        eventually(lambda: up.output.count(text) >= times or up.process.poll() is not None)
        assert up.process.poll() is None, up.output

    def result_of(*arguments):
        return json.loads(migrated.run("submit", *arguments, "--wait", "--json").stdout)["result"]

    agents, words = migrated.folder / "my_agents.py", migrated.folder / "words.py"
    agents.write_text("def broken(:")
    words.write_text("WORD = 'old'")
    migrated.env["WAYPOST_AGENTS"] = "my_agents"
    up = migrated.launch("up", "--reload").ready()
    appears("until that is fixed")
    assert "my_agents.py, line 1" in up.output and up.healthy()

    agents.write_text(AGENTS.format(name="greeter"))
    appears("has the new code")
    assert result_of("greeter") == [None, "old"]
    paying = json.loads(migrated.run("submit", "greeter", "paying=true", "--key=k", "--json").stdout)
    eventually((migrated.folder / "began").exists)
    first_worker = migrated.pid("worker")

    agents.write_text("import not_there")
    appears("until that is fixed", 2)
    words.write_text("WORD = 'new'")
    agents.write_text(AGENTS.format(name="greeter"))
    appears("has the new code", 2)
    assert result_of("greeter") == [None, "new"] and alive(first_worker)

    (migrated.folder / "go").touch()
    assert result_of("greeter", "paying=true", "--key=k") == ["paid", "new"], paying
    assert (migrated.folder / "ledger").read_text() == "paid"
    assert query(migrated, "SELECT status, attempt FROM waypost_effect") == [("done", 1)]
    eventually(lambda: not alive(first_worker))
    processes = up.descendants()
    assert up.healthy() and up.stop() == 0
    eventually(lambda: not any(map(alive, processes)), 30)


def test_what_agents_import_is_watched_and_none_of_it_is_run(settings, tmp_path, monkeypatch):
    files = {
        "watched_shop/__init__.py": "raise SystemExit",
        "watched_shop/agents.py": "import json, django, waypost, watched_late\nfrom watched_broken.part import x",
        "watched_shop/plugins/one.py": "def f():\n    import watched_lazily",
        "watched_broken/part.py": "def (",
        "watched_lazily.py": "",
    }
    for name, text in (files | {"test_shop.py": "import watched_shop", "watched_shop/.#agents.py": ""}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    settings.WAYPOST_AGENTS = ["watched_shop.agents", "waypost.examples.reconcile"]

    assert set(reloading.sources()) == {tmp_path / name for name in files}
    (tmp_path / "watched_late.py").touch()
    assert tmp_path / "watched_late.py" in reloading.sources()
    assert "watched_shop" not in sys.modules
