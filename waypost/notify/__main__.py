"""A courier process, as the sweeper starts it for one channel."""

import os
import signal
import sys

import django

# For one step of its work. The alarm's default action ends the process, whatever it is stuck in.
STEP_SECONDS = 60


def main() -> None:
    supervisor = os.getppid()
    # Ctrl-C reaches the whole process group. A send that is cut short would have to be repeated.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.alarm(STEP_SECONDS)
    django.setup()

    from django.db import Error

    from waypost.notify import courier

    def go_on() -> bool:
        signal.alarm(STEP_SECONDS)
        return os.getppid() == supervisor

    try:
        courier.serve(int(sys.argv[1]), go_on)
    except Error as error:
        sys.exit(f"Notifications are put off, because of the database: {error}")
    # A send that Apprise has given up on must not go on in a thread.
    sys.stderr.flush()
    sys.stdout.flush()
    os._exit(0)


if __name__ == "__main__":
    main()
