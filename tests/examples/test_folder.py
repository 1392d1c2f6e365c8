import os

import pytest

from waypost.examples.reconcile import folder
from waypost.examples.reconcile.errors import BadInput


def test_lists_files_in_code_point_order_without_hidden_or_ignored_ones(tmp_path):
    for name in ["a b.xml", "Z.XML", "10.xml", "9.xml", ".DS_Store", "out.csv"]:
        (tmp_path / name).touch()
    (tmp_path / "link.csv").symlink_to("out.csv")
    (tmp_path / "archive").mkdir()
    listing = folder.scan(tmp_path, ignore=[tmp_path / "archive" / ".." / "out.csv"])
    assert listing == folder.Listing(files=["10.xml", "9.xml", "Z.XML", "a b.xml"], folders=["archive"])


def test_odd_names_become_printable_and_stay_apart(tmp_path):
    names = [b"caf\xe9.xml", b"caf\\xe9.xml", "café.xml".encode(), b"two\nlines.xml"]
    try:
        for name in names:
            (tmp_path / os.fsdecode(name)).write_bytes(name)
    except OSError:
        pytest.skip("This file system takes only UTF-8 names.")
    contents = {name: folder.read(tmp_path, name) for name in folder.scan(tmp_path, ignore=[]).files}
    printable = [r"caf\xe9.xml", r"caf\x5cxe9.xml", "café.xml", r"two\x0alines.xml"]
    assert contents == dict(zip(printable, names, strict=True))


def test_what_cannot_be_read_gets_a_reason(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "link").symlink_to("nowhere")
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(folder.MAX_BYTES + 1)
    for name, reason in {"pipe": "not a regular file", "link": "No such file", "huge": "limit of 20 MB"}.items():
        with pytest.raises(BadInput, match=reason):
            folder.read(tmp_path, name)
        assert reason in folder.fingerprint(tmp_path, name)
