import sys
from pathlib import Path

import pytest

AGENT = "from waypost import agent\n\n@agent\ndef greet(name: str) -> str:\n    return name\n"


def test_help_lists_waypost_commands_before_djangos(installation):
    result = installation.run("--help")
    assert result.returncode == 0
    assert "\n  deploycheck  Replay" in result.stdout
    assert result.stdout.index("\n  up ") < result.stdout.index("migrate,")
    assert not installation.home.path.exists()


def test_an_unknown_command_gets_a_suggestion(installation):
    assert "Did you mean `demo`?" in installation.refusal("deom")


def test_a_bad_setting_is_one_sentence(installation):
    assert "WAYPOST_LEASE_SECONDS must be a positive number" in installation.refusal("up", WAYPOST_LEASE_SECONDS="x")


@pytest.mark.parametrize("command", ["migrate", "runs", "worker"])
def test_a_command_before_the_first_start_says_how_to_start(installation, command):
    assert "Start it with `waypost up`" in installation.refusal(command)


@pytest.mark.parametrize("command", ["runs", "worker"])
def test_an_unmigrated_database_says_how_to_migrate(installation, waypost_env, command):
    empty = waypost_env["DATABASE_URL"].rpartition("/")[0] + "/postgres"
    assert "Run `waypost migrate`" in installation.refusal(command, **{**waypost_env, "DATABASE_URL": empty})


@pytest.mark.parametrize("where", ["working directory", "PYTHONPATH"])
def test_a_users_module_may_have_the_name_of_one_of_our_folders(installation, waypost_env, tmp_path, where):
    folder = tmp_path if where == "PYTHONPATH" else installation.folder
    (folder / "runs").mkdir()
    files = {"tools": "tools.py", "config": "config.py", "runs": "runs/__init__.py", "approvals": "approvals.py"}
    for module, file in files.items():
        (folder / file).write_text(AGENT.replace("greet", f"greet_{module}"))
    installation.program = [Path(sys.executable).with_name("waypost")]
    own = {"PYTHONPATH": str(tmp_path), "WAYPOST_AGENTS": ",".join(files)}
    result = installation.run("agents", **waypost_env | own)
    assert [module for module in files if f"greet_{module}" not in result.stdout] == [], result.stderr


def test_agents_are_found_in_the_working_directory_among_harmless_namesakes(installation, waypost_env):
    (installation.folder / "my_agents.py").write_text(AGENT)
    (installation.folder / "csv.py").write_text("raise RuntimeError('must not be imported')")
    (installation.folder / "tools").mkdir()
    (installation.folder / "tools" / "release.py").touch()
    result = installation.run("agents", **waypost_env, WAYPOST_AGENTS="my_agents")
    assert "greet" in result.stdout, result.stderr


def test_a_checkouts_folders_cannot_be_imported_a_second_time(installation):
    installation.program = [sys.executable]
    assert "Waypost's is waypost.runs" in installation.run("-c", "import runs").stderr
