"""The terminal's process as the host of a pass: Ctrl-C, and the debugger."""

import os
import pdb
import signal
import sys
import termios
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from typing import Any, NoReturn

import psutil
from django.db import connection

from waypost.runs import context
from waypost.runs.database import sql
from waypost.runs.engine import long_calls
from waypost.runs.engine.watch import IN_WAYPOST, Activity, Host

INTERRUPTED = 130


class TerminalHost(Host):
    """It enforces no timeout, since somebody may sit in a debugger."""

    caches_workspaces = True

    def __init__(self, say: Callable[[str], None], keeper_pid: int) -> None:
        self.is_working = False
        self.parting_words = ""
        self._timeouts: dict[str, float] = {}
        self._say = say
        self._keeper_pid = keeper_pid
        self._modes = termios.tcgetattr(0) if os.isatty(0) else None

    def report(self, activity: Activity) -> Activity:
        if activity.key:
            self._timeouts[activity.key] = activity.deadline - time.monotonic()
            if connection.in_atomic_block:  # An atomic tool, which PostgreSQL would end for sitting idle.
                with context.unchecked():
                    sql.limit_idling(timedelta(0))
        return IN_WAYPOST

    def seconds_left(self, key: str, deadline: float) -> float:
        return self._timeouts[key]

    def take_over_process(self) -> None:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._stop)
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
            signal.signal(signal.SIGHUP, lambda *_: setattr(self, "stopping", True))
        # Ctrl-C goes to the programs that a tool starts too. They inherit this mask, and so get to finish their write.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        threading.Thread(target=self._await_ctrl_c, name="Ctrl-C", daemon=True).start()
        long_calls.keep_watch()
        if not os.environ.get("PYTHONBREAKPOINT") and sys.breakpointhook is sys.__breakpointhook__:
            sys.breakpointhook = lambda *_, **__: Debugger(self.leave_at_once).set_trace(sys._getframe(1))

    def leave_at_once(self) -> NoReturn:
        """As in a crash. The keeper gives the run up once this process is gone, when nothing can be sent any more."""
        self._say(f"Stopped at once. {self.parting_words}")
        with suppress(OSError, termios.error):
            sys.stdout.flush()
            if self._modes:
                termios.tcsetattr(0, termios.TCSANOW, self._modes)
        for pid in [one.pid for one in psutil.Process().children(recursive=True) if one.pid != self._keeper_pid]:
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        os._exit(INTERRUPTED)

    def _await_ctrl_c(self) -> None:
        while signal.sigwait([signal.SIGINT]):
            self._stop()

    def _stop(self, *_: object) -> None:
        if self.stopping:
            self.leave_at_once()
        self.stopping = True
        if self.is_working:
            self._say("\nStopping after the current step. Ctrl-C again stops at once.")


class Debugger(pdb.Pdb):
    """Quitting leaves the run as it is. pdb would raise an exception, which would count as the step's own failure."""

    _turn = threading.RLock()

    def __init__(self, leave: Callable[[], NoReturn]) -> None:
        super().__init__(nosigint=True)
        self._leave = leave

    def cmdloop(self, intro: Any = None) -> None:
        with self._turn:  # Branches that run side by side share one keyboard.
            super().cmdloop(intro)

    def set_quit(self) -> None:
        self._leave()
