#!/usr/bin/env python3
"""The `waypost` command, for a checkout."""

import os
import sys
from pathlib import Path

if __name__ == "__main__":
    python = Path(__file__).resolve().parent / ".venv" / "bin" / "python"
    if sys.prefix == sys.base_prefix and python.exists():  # Nobody has to activate the environment.
        os.execv(python, [str(python), *sys.argv])
    sys.path.append(sys.path.pop(0))  # So that a user's tools.py comes before the folders here.
    try:
        from waypost.cli import main
    except ModuleNotFoundError as error:
        print(f"The package {error.name} is not installed. Run scripts/setup first.", file=sys.stderr)
        sys.exit(2)
    main()
