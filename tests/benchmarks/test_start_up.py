"""Nearly all of a command's time goes to imports, so what it may import is what keeps it quick."""

import json
import sys
from importlib.machinery import PathFinder

# What Django and its PostgreSQL back end import by themselves, and the reader of settings.
LIGHT = {"asgiref", "django", "django_htmx", "environ", "psycopg", "psycopg_binary", "sqlparse", "typing_extensions"}
# The example reads XML with the first. The second throttles sign-in, and as an app is loaded by every command.
LIGHT |= {"defusedxml", "axes"}
# For the .env file, for the addresses of connectors, and for the guard.
LIGHT |= {"dotenv", "idna", "wrapt"}
# `submit` publishes through Celery, which brings libraries of its own.
HEAVY = {"anthropic", "apprise", "httpx2", "mcp", "ninja", "openai", "pydantic", "pydantic_ai"}
OURS = {"approvals", "config", "runs", "tests", "tools", "waypost"}


def libraries_in(result):
    assert result.returncode == 0, result.stderr
    lines = [line for line in result.stderr.splitlines() if line.startswith("import time:")]
    names = {line.rpartition("|")[2].strip().partition(".")[0] for line in lines[1:]}
    assert "django" in names
    # The list also has optional modules that were tried and not found.
    installed = {name for name in names - sys.stdlib_module_names if PathFinder.find_spec(name) and name[0] != "_"}
    return installed - OURS - {"sitecustomize"}


def test_submit_and_show_import_no_heavy_library(cluster, tmp_path):
    paths = [f"{name}={tmp_path}" for name in ("inbox", "orders", "out")]
    submitted = cluster.command("submit", "reconcile", *paths, "--json", PYTHONPROFILEIMPORTTIME="1")
    assert "celery" in libraries_in(submitted) and not libraries_in(submitted) & HEAVY
    assert "Redis did not take" not in submitted.stderr
    shown = cluster.command("show", json.loads(submitted.stdout)["id"], PYTHONPROFILEIMPORTTIME="1")
    assert libraries_in(shown) <= LIGHT
