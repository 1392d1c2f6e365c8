from tests.support.traps import hold_if_trapped
from waypost import Artifact, agent, step
from waypost.runs.state.streaming import FILE_BYTES


class Signed:
    """A file with a line added, which cannot rewind. A trap can hold it once 12 MB are stored."""

    def __init__(self, file):
        self.file, self.ending = file, [b"signed"]

    def read(self, size):
        if self.file.tell() == 3 * FILE_BYTES:
            hold_if_trapped("midway", "", "")
        return self.file.read(size) or (self.ending.pop() if self.ending else b"")


@step
def sign(file: Artifact) -> Artifact:
    with file.open() as source:
        return Artifact.create(Signed(source), name="signed.bin")


@agent
def signs(file: Artifact) -> Artifact:
    return sign(file)
