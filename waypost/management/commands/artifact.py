import json
import os
import shutil
import sys
from argparse import ArgumentParser
from contextlib import nullcontext
from dataclasses import asdict
from typing import Any, BinaryIO

from waypost import file_input
from waypost.management.base import WaypostCommand
from waypost.runs.control import artifacts
from waypost.runs.errors import Refused, StorageError
from waypost.runs.state import streaming, tenants
from waypost.runs.values import name_of


class Command(WaypostCommand):
    help = "Store a file as an artifact and print its JSON, or write an artifact's bytes to a file."
    prints_data = False

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("action", choices=["put", "get"])
        parser.add_argument(
            "what", metavar="FILE|DIGEST", help="the file to put, - for standard input; the digest to get"
        )
        parser.add_argument("--output", metavar="FILE", help="for get: a new file (default: standard output)")
        parser.add_argument("--name", help="for put (default: the file's)")
        parser.add_argument("--media-type", metavar="TYPE", help="for put (default: by the name)")
        parser.add_argument("--tenant", metavar="NAME", help="for put: whose it is")

    def handle(self, *, action: str, what: str, output: str | None, **options: Any) -> None:
        name, media_type, tenant = (options[one] for one in ("name", "media_type", "tenant"))
        if output if action == "put" else name or media_type or tenant:
            raise Refused("--output goes with `artifact get`, and the other options with `artifact put`.")
        if action == "get":
            return _get(what, output)
        tenant = tenants.named(tenant).name if tenant else ""
        with nullcontext(sys.stdin.buffer) if what == "-" else file_input.readable(what, "The file") as file:
            artifact = artifacts.upload(file, name or name_of(None if what == "-" else what), media_type, tenant)
        self.stdout.write(json.dumps(asdict(artifact)))


def _get(digest: str, output: str | None) -> None:
    if not artifacts.is_artifact(digest):
        raise Refused(f"There is no artifact {digest:.70}. Give all 64 characters of its digest.")
    if output is None and sys.stdout.isatty():
        raise Refused("Its bytes are not for a terminal. Give --output FILE, or redirect them.")
    try:
        with streaming.open(digest) as file:
            _write(file, os.path.expanduser(output)) if output else shutil.copyfileobj(file, sys.stdout.buffer)
    except (streaming.BlobDamaged, StorageError) as error:
        raise Refused(str(error)) from None
    except BrokenPipeError:
        raise
    except OSError as error:
        raise Refused(f"{output or 'Standard output'} cannot be written: {error.strerror}.") from None


def _write(file: BinaryIO, path: str) -> None:
    with open(path, "xb") as target:
        try:
            shutil.copyfileobj(file, target)
            target.flush()
        except BaseException:
            os.remove(path)  # Half a file must not pass for the whole.
            raise
