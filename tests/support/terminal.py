"""A command on a real pseudo-terminal, which is its controlling one, so that Ctrl-C is the kernel's own."""

import os
import re
import select
import subprocess
import sys
import time

import pytest

# Opening a terminal makes it the controlling one of a session that has none.
ATTACH = "import os, sys; os.close(os.open(os.ttyname(0), os.O_RDWR)); os.execv(sys.argv[1], sys.argv[1:])"
CTRL_C, CTRL_D = "\x03", "\x04"


class Terminal:
    def __init__(self, command, cwd, env):
        self.output, self._read_up_to = "", 0
        self._keyboard, theirs = os.openpty()
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
        command = [sys.executable, "-c", ATTACH, *map(str, command)]
        self.process = subprocess.Popen(command, cwd=cwd, env=env | {"TERM": "dumb"}, start_new_session=True, **streams)
        os.close(theirs)

    def type(self, keys):
        os.write(self._keyboard, keys.encode())

    def expect(self, pattern, reply=None):
        """Waits for that to appear after what was expected last, and then types a line."""
        deadline = time.monotonic() + 60
        while not (found := re.compile(pattern).search(self.output, self._read_up_to)):
            assert self._read() and time.monotonic() < deadline, f"{pattern!r} has not appeared in:\n{self.output}"
        self._read_up_to = found.end()
        if reply is not None:
            self.type(f"{reply}\n")
        return found

    def exit_code(self):
        deadline = time.monotonic() + 60
        while self._read():
            assert time.monotonic() < deadline, f"It has not ended:\n{self.output}"
        return self.process.wait(30)

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self._keyboard)

    def _read(self):
        """False once all who could write have ended."""
        if not select.select([self._keyboard], [], [], 0.5)[0]:
            return True
        try:
            data = os.read(self._keyboard, 65536)
        except OSError:
            return False
        self.output += data.decode(errors="replace").replace("\r\n", "\n")
        return bool(data)


@pytest.fixture
def open_terminal():
    opened = []
    yield lambda *arguments: opened.append(Terminal(*arguments)) or opened[-1]
    for terminal in opened:
        terminal.close()
