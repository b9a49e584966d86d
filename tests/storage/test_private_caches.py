"""No other user can read what the caches hold."""

import os
import tarfile

import pytest
from support import noise, one, save

import streamseg as ss
from streamseg._storage.disk_cache import DiskCache


@pytest.fixture(autouse=True)
def open_umask():
    before = os.umask(0)
    yield
    os.umask(before)


def modes(folder):
    return {path.stat().st_mode & 0o777 for path in folder.rglob("*") if path.is_file()}


def test_samples_indexes_and_remote_bytes_are_private(tmp_path, monkeypatch):
    monkeypatch.setenv("STREAMSEG_CACHE_DIR", str(tmp_path / "node"))
    image = save(tmp_path / "a.png", noise(4, 4, 3))
    with tarfile.open(tmp_path / "a.tar", "w") as tar:
        tar.add(image, "a.png")
    list(ss.sources.shards(tmp_path / "a.tar").decode())
    list(one(image=noise(4, 4, 3)).flip().cache(tmp_path / "samples"))
    DiskCache(str(tmp_path / "node/bytes"), 10**9).put("key", [b"scan"])
    assert [modes(tmp_path / name) for name in ("node/indexes", "node/bytes", "samples")] == [{0o600}] * 3


def test_a_folder_that_was_filled_openly_is_closed_and_other_files_are_left(tmp_path):
    DiskCache(str(tmp_path), 10**9).put("key", [b"scan"])
    (notes := tmp_path / "notes.txt").touch()
    for path in filter(os.path.isfile, tmp_path.rglob("*")):
        path.chmod(0o644)
    assert DiskCache(str(tmp_path), 10**9).get("key") == b"scan"
    assert notes.stat().st_mode & 0o777 == 0o644
    notes.unlink()
    assert modes(tmp_path) == {0o600}
