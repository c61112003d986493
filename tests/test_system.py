import os

import pytest

from jaxrl import system


def test_an_atomic_write_replaces_the_file_and_leaves_no_other(tmp_path):
    path = tmp_path / "file"
    for content in (b"old", b"new"):
        system.write_atomically(path, content, fsync=True)
    assert {x.name: x.read_bytes() for x in tmp_path.iterdir()} == {"file": b"new"}


def test_a_failed_atomic_write_keeps_the_old_content(tmp_path, monkeypatch):
    def raise_disk_full(_):
        raise OSError("No space left on device")

    path = tmp_path / "file"
    path.write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        system.write_atomically(path, b"new", fsync=True)
    assert {x.name: x.read_bytes() for x in tmp_path.iterdir()} == {"file": b"old"}


def test_the_core_count_follows_the_affinity_mask(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 5, 7}, raising=False)
    assert system.count_cores() == 3
