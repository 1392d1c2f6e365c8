"""Imported before anything else, so that a user's tools.py is reported rather than imported in place of ours."""

import sys
from importlib.util import find_spec
from pathlib import Path

from waypost.search_path import OUR_PACKAGES, OUR_ROOT, advise_renaming


def _refuse_namesakes() -> None:
    for name in OUR_PACKAGES:
        spec = find_spec(name)
        if spec is None or spec.origin is None:
            continue
        path = Path(spec.origin).parent if spec.submodule_search_locations else Path(spec.origin)
        if path.resolve() == (OUR_ROOT / name).resolve():
            continue
        advice = f"{advise_renaming(path)} Or keep Waypost in a folder of its own, and use its HTTP API from here."
        if Path(sys.argv[0]).name not in ("waypost", "manage.py", "-m"):  # Not our command: the importer decides.
            raise ImportError(advice)
        print(advice, file=sys.stderr)
        sys.exit(2)


_refuse_namesakes()
