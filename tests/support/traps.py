"""Loaded into test workers: holds a run at an exact point until the test has done its damage."""

import os
import time
from pathlib import Path

from waypost.runs.engine import faults


def hold_if_trapped(point, run_id, key):
    for armed in Path(os.environ["WAYPOST_TEST_TRAPS"]).glob(f"{point}.*.armed"):
        try:
            wanted_run, _, wanted_key = armed.read_text().partition(" ")
            if wanted_run not in ("", run_id) or wanted_key not in key:
                continue
            sprung = armed.rename(armed.with_suffix(".sprung"))
        except FileNotFoundError:
            continue
        while sprung.exists():
            time.sleep(0.01)


if "WAYPOST_TEST_TRAPS" in os.environ:
    faults.hooks.append(hold_if_trapped)
