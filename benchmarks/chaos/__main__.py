import argparse
import json
import shutil
import signal
import sys
import tempfile
import threading
from pathlib import Path

import django

from benchmarks.chaos.receiver import Receiver
from benchmarks.chaos.site import Site
from waypost.local import SetupError


def main() -> int:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.chaos",
        description="Drive effects through faults. Exits 1 if one is duplicated or lost, or a run is stuck.",
    )
    parser.add_argument("--effects", type=int, default=1000, metavar="N", help="default 1000")
    parser.add_argument("--faults", type=int, default=100, metavar="N", help="default 100")
    parser.add_argument("--seed", type=int, default=1, metavar="N", help="default 1")
    options = parser.parse_args()
    if not 1 <= options.faults <= options.effects // 2:
        parser.error("--faults must be at least 1, and no more than half of --effects.")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))

    site, failed = Site(Path(tempfile.mkdtemp(prefix="waypost-chaos-")).resolve()), False
    with Receiver(options.seed) as receiver:
        threading.Thread(target=receiver.serve_forever, daemon=True).start()
        try:
            site.start_servers()
            django.setup()
            from benchmarks.chaos.drive import Drive

            report = Drive(site, receiver, options.seed).run(options.effects, options.faults)
            failed = any(report["problems"].values())
        except SetupError as error:
            parser.exit(2, f"{error}\n")
        except Exception:
            failed = True
            raise
        finally:
            site.stop(keep_files=failed)
            if failed:
                print(f"FAILED. The database and the logs are kept in {site.home.path}.", file=sys.stderr)
            else:
                shutil.rmtree(site.home.path, ignore_errors=True)
    print(json.dumps({"ok": not failed, "seed": options.seed} | report, indent=2))
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
