import io
import random

import pytest

from waypost.runs.state import streaming

PART = 1000
DATA = random.Random(1).randbytes(3 * PART + 17)


class Pipe(io.RawIOBase):
    """Cannot rewind, gives less than it is asked for, and calls `midway` once its third part is stored."""

    def __init__(self, data=DATA, midway=lambda: None):
        self.file, self.midway = io.BytesIO(data), midway

    def readable(self):
        return True

    def read(self, size):
        if self.file.tell() == 3 * PART:
            self.midway()
        return self.file.read(min(size, 300))


@pytest.fixture
def small_parts(monkeypatch):
    monkeypatch.setattr(streaming, "PART_BYTES", PART)
    monkeypatch.setattr(streaming, "FILE_BYTES", PART)


@pytest.fixture
def storage(small_parts, settings, tmp_path, transactional_db):
    """Returns a function that lists the storage's files."""
    options = {"location": (folder := tmp_path / "storage")}
    backend = "django.core.files.storage.FileSystemStorage"
    settings.STORAGES = settings.STORAGES | {"waypost": {"BACKEND": backend, "OPTIONS": options}}
    return lambda: sorted(path for path in folder.rglob("*") if path.is_file())


@pytest.fixture(params=["postgresql", "storage"])
def anywhere(request, small_parts, transactional_db):
    return request.getfixturevalue("storage") if request.param == "storage" else list
