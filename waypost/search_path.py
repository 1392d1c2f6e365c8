"""Makes the user's modules importable, here and in the processes that Waypost starts."""

import os
import sys
import sysconfig


def add_working_directory() -> None:
    """After the standard library, so that a stray queue.py or email.py breaks nothing."""
    packages = sysconfig.get_path("purelib")
    sys.path.insert(sys.path.index(packages) if packages in sys.path else len(sys.path), os.getcwd())


def pass_on() -> None:
    """Child processes then find all that this one does: a checkout, or a host project's settings and apps."""
    os.environ["PYTHONPATH"] = os.pathsep.join(dict.fromkeys(map(os.path.abspath, sys.path)))
