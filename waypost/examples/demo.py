"""Starts the example on the sample invoices that ship with it."""

import shutil
import tempfile
from pathlib import Path

import waypost
from waypost.examples.reconcile import reconcile

SAMPLES = Path(__file__).parent / "samples"


def seed(home: Path) -> None:
    """Copy the samples to `home`/demo and submit their run. A second call changes nothing."""
    demo = home.resolve() / "demo"
    if not demo.exists():
        _copy_samples(demo)
    paths = {"inbox": demo / "inbox", "orders": demo / "orders.csv", "out": demo / "postings.csv"}
    waypost.submit(reconcile, {name: str(path) for name, path in paths.items()}, key=f"demo:{demo}")


def _copy_samples(demo: Path) -> None:
    # The folder appears whole or not at all. Its files are writable even if the package is not.
    demo.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=demo.parent) as scratch:
        copy = Path(scratch, "demo")
        (copy / "inbox").mkdir(parents=True)
        for sample in [SAMPLES / "orders.csv", *(SAMPLES / "inbox").iterdir()]:
            shutil.copyfile(sample, copy / sample.relative_to(SAMPLES))
        copy.rename(demo)
