"""Inside a worker: traces each call, notices what it writes, and strikes at the chosen moment."""

import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

from waypost.runs import codec, context
from waypost.runs.blame import LIBRARIES
from waypost.runs.engine import faults
from waypost.runs.engine.faults import Point
from waypost.testing.crash import trace
from waypost.testing.crash.names import Names
from waypost.testing.crash.windows import POINTS, Fault, Window
from waypost.tools.effects.action import Action

# The call whose function is running, and the sizes of the files that it has opened to append to.
_running = ContextVar[tuple[str, dict[str, int]]]("waypost_crashtest_call", default=("", {}))


class FaultInjector:
    def __init__(self, descriptor: int, window: Window | None, agent_modules: list[str], known: set[str]) -> None:
        self.descriptor = descriptor
        self.window = window
        self.names = Names()
        self.own_packages = {module.partition(".")[0] for module in agent_modules}
        self.known_modules = known

    def install(self) -> None:
        faults.hooks.append(self.reach)
        sys.addaudithook(self.audit)
        Action.invoke = self._keeping_results(Action.invoke)  # type: ignore[method-assign]
        context.apart = self._keeping_results_of_steps(context.apart)

    def reach(self, point: Point, run_id: str, key: str) -> None:
        if not key:
            return
        call, window = self.names.call(run_id, key), self.window
        strikes = window is not None and (window.call, POINTS.get(window.fault)) == (call, point)
        if point == Point.AFTER_CHECKPOINT and len(sys.modules) != len(self.known_modules):
            self._note_imports()
        if point == Point.AFTER_CALL:
            self._note_appends(call)
        _running.set((call if point == Point.IN_CALL else "", {}))
        # A function that the kill keeps from starting must not count as started.
        if not (strikes and point == Point.IN_CALL):
            trace.write(self.descriptor, point, call, run=run_id, key=key)
        if strikes and window:
            self.window = None
            trace.write(self.descriptor, trace.FAULT, call, run=run_id, key=key)
            if window.fault == Fault.TIMEOUT:
                raise TimeoutError("crashtest withheld the answer")
            os.kill(os.getpid(), signal.SIGKILL)

    def audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        """Sees only what goes through Python's own files, http.client and smtplib. Hooks see the rest."""
        if event not in ("open", "http.client.send", "smtplib.send"):
            return
        call, sizes = _running.get()
        if not call or not isinstance(context.place(), context.InCall):
            return
        if event == "open":
            path, _, flags = arguments
            if flags & os.O_APPEND and not isinstance(path, int):
                sizes.setdefault(os.path.abspath(os.fsdecode(path)), _size(path))
        elif isinstance(data := arguments[1], bytes):
            if event == "smtplib.send" and data.lower() == b"data\r\n":
                trace.write(self.descriptor, trace.WROTE, call, how="sent mail")
            elif event == "http.client.send" and data.startswith((b"POST ", b"PATCH ")):
                trace.write(self.descriptor, trace.SENT, call, how=data.partition(b" ")[0].decode())

    def _note_imports(self) -> None:
        """Later workers are forked with these libraries loaded. The user's own modules always start afresh."""
        modules, known = sys.modules.copy(), self.known_modules
        self.known_modules = set(modules)
        libraries = [
            name
            for name, module in modules.items()
            if name not in known
            and name.partition(".")[0] not in self.own_packages
            and str(getattr(module, "__dict__", {}).get("__file__")).startswith(LIBRARIES)
        ]
        trace.write(self.descriptor, trace.IMPORTED, "", modules=libraries)

    def _note_appends(self, call: str) -> None:
        turn = getattr(context.place(), "workspace", None)
        for path, size in _running.get()[1].items():
            is_rewound = turn is not None and path.startswith(f"{turn.path}/")
            if _size(path) > size and not path.endswith(".log") and not is_rewound:
                trace.write(self.descriptor, trace.WROTE, call, how=f"appended to {path}")

    def _keeping_results(self, invoke: Callable[[Action], Any]) -> Any:
        """The journal never gets the result of a call that is killed, and an operator would find it at the receiver."""

        def invoke_and_keep(action: Action) -> Any:
            value = invoke(action)
            if not action.tool.read_only:
                self._keep(value)
            return value

        return invoke_and_keep

    def _keeping_results_of_steps(self, apart: Callable[..., Any]) -> Any:
        def call_and_keep(*arguments: Any) -> Any:
            value = apart(*arguments)
            if isinstance(place := context.place(), context.InCall) and place.has_written:
                self._keep(value)
            return value

        return call_and_keep

    def _keep(self, value: Any) -> None:
        with suppress(codec.Unstorable):
            trace.write(self.descriptor, trace.RETURNED, _running.get()[0], value=codec.to_tree(value))


def _size(path: Any) -> int:
    try:
        return os.stat(path).st_size
    except (OSError, ValueError):
        return 0
