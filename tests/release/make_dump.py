"""`python -m tests.release.make_dump` writes the dump of the version in pyproject.toml, into a folder of its name."""

import os
import re
import subprocess
import sys
import tomllib
from importlib import import_module
from pathlib import Path

import django

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
CENTURY_SECONDS = 36_500 * 24 * 60 * 60
# Comments, and what only some versions of PostgreSQL understand.
UNPORTABLE = re.compile(r"^(--.*|\\(un)?restrict .*|SET transaction_timeout = .*|)\n", re.MULTILINE)


def folder_of_this_version():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    return HERE / f"v{version.replace('.', '_')}"


def fill_database(folder):
    from django.conf import settings
    from django.core.management import call_command

    from tests.release.staging import Stage
    from tests.support.model_server import ModelServer
    from waypost.testing import Sandbox

    settings.WAYPOST_HUMAN_TIMEOUT_SECONDS = settings.WAYPOST_RUN_TIMEOUT_SECONDS = CENTURY_SECONDS
    call_command("migrate", verbosity=0)
    (world := folder / "world.jsonl").write_text("")
    with Sandbox() as sandbox, ModelServer() as models:
        os.environ.update(WAYPOST_TEST_WORLD=str(world), OPENAI_BASE_URL=models.base_url(), OPENAI_API_KEY="none")
        Stage(import_module(f"tests.release.{folder.name}.agents"), sandbox, models).fill()


def dumped():
    from django.conf import settings
    from django.db import connection

    from tests.support.sandbox import shared_servers
    from waypost.local.programs import postgres_folder

    url = shared_servers().home.database_url(connection.settings_dict["NAME"])
    command = [postgres_folder(settings.WAYPOST_HOME) / "pg_dump", "--no-owner", "--no-privileges", url]
    text = UNPORTABLE.sub("", subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout)
    # Tracebacks name the files of this machine.
    for path in sorted({str(ROOT), sys.prefix, sys.base_prefix}, key=len, reverse=True):
        text = text.replace(f"{path}/", "")
    return text


def main():
    os.environ["DJANGO_SETTINGS_MODULE"] = "tests.settings"
    django.setup()
    from tests.support.sandbox import shared_servers
    from waypost.testing.scratch import empty_database

    folder = folder_of_this_version()
    shared_servers().start()
    with empty_database():
        fill_database(folder)
        (folder / "database.sql").write_text(dumped())
    print(f"Wrote {folder.relative_to(ROOT)}. `scripts/test tests/release` checks it.")


if __name__ == "__main__":
    main()
