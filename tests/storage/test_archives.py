"""Links and limits in zip and tar files."""

import io
import os
import random
import stat
import struct
import tarfile
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pytest
from stored import encoded, picture, write_tar

import streamseg as ss
from streamseg._storage import read_bytes, walk

S = ss.sources


def archived(path, files, links):
    if path.suffix == ".tar":
        with tarfile.open(write_tar(path, files), "a") as tar:
            for name, target in links.items():
                entry = tarfile.TarInfo(name)
                entry.type, entry.linkname = tarfile.SYMTYPE, target
                tar.addfile(entry)
        return path
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in (links | files).items():
            entry = zipfile.ZipInfo(name)
            entry.external_attr = (stat.S_IFLNK if name in links else stat.S_IFREG) << 16
            archive.writestr(entry, data)
    return path


def everything_in(folder):
    return {name: read_bytes(f"{folder}/{name}") for name in walk(str(folder))}


@pytest.mark.parametrize("seed", range(30))
def test_links_lead_where_the_system_leads_them(seed, tmp_path):
    rng, top, links = random.Random(seed), tmp_path / "top", {}
    files = {name: name.encode() for name in ("x", "a/x", "a/y", "a/b/x", "c/z")}
    for name, data in files.items():
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_bytes(data)
    while len(links) < 5:
        name = rng.choice(["", "a/", "a/b/", "c/"]) + f"link{len(links)}"
        target = "/".join(rng.choices(["..", "..", ".", *"abcxyz", "link0", "link1", "link2"], k=rng.randint(1, 3)))
        place = f"{(top / name).parent}/{target}"
        if os.path.exists(place) and Path(place).resolve().is_relative_to(top):
            (top / name).symlink_to(links.setdefault(name, target))
    for suffix in ("tar", "zip"):
        path = archived(tmp_path / f"a.{suffix}", files, dict(rng.sample(list(links.items()), len(links))))
        assert everything_in(path) == everything_in(top)


def test_a_hard_link_names_its_file_from_the_top(tmp_path):
    (tmp_path / "set/deep").mkdir(parents=True)
    (tmp_path / "set/a").write_text("shared")
    os.link(tmp_path / "set/a", tmp_path / "set/deep/b")
    with tarfile.open(tmp_path / "a.tar", "w") as tar:
        tar.add(tmp_path / "set", "set")
    assert everything_in(tmp_path / "a.tar/set") == {"a": b"shared", "deep/b": b"shared"}


@pytest.mark.parametrize("target", ["gone.png", "../a.png", "b.png"])
def test_a_link_that_leads_nowhere_is_named(target, tmp_path):
    files, links = {"a.png": picture(1)}, {"b.png": target}
    source = S.images(archived(tmp_path / "a.zip", files, links)).decode()
    assert source[0].image[0, 0, 0] == 1
    with pytest.raises(ss.DataError, match=r"b\.png: it is a link to no file"):
        source[1]
    with pytest.raises(ss.DataError, match=r"b\.png is a link to"):
        S.images(archived(tmp_path / "a.tar", files, links))


def test_links_that_double_the_names_at_each_level_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("streamseg._storage.links._MOST_ADDED_NAMES", 1000)
    links = {f"{level}/{side}": f"../{level + 1}" for level in range(30) for side in "ab"}
    with pytest.raises(ss.DataError, match="add more than 1,000 names"):
        S.images(archived(tmp_path / "a.zip", {"30/a.png": picture(1)}, links))


def refused_in_little_memory(action, error, words):
    tracemalloc.start()
    try:
        with pytest.raises(error, match=words):
            action()
        return tracemalloc.get_traced_memory()[1] < 12 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("method", [zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_a_zip_member_inflates_no_further_than_it_must(method, tmp_path):
    with zipfile.ZipFile(path := tmp_path / "a.zip", "w", method) as archive:
        archive.writestr("a.jpg", bytes(17 << 20))
    assert refused_in_little_memory(lambda: read_bytes(f"{path}/a.jpg"), ss.DataError, "expected an image, found 17,8")
    (tmp_path / "b.zip").write_bytes(path.read_bytes().replace(struct.pack("<I", 17 << 20), struct.pack("<I", 99)))
    assert refused_in_little_memory(lambda: read_bytes(f"{tmp_path}/b.zip/a.jpg"), ss.DataError, "checksum")


def test_a_large_image_of_one_colour_still_inflates(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("a.bmp", content := encoded(np.zeros((4200, 4200), np.uint8), "BMP"))
    assert read_bytes(f"{tmp_path}/a.zip/a.bmp") == content


@pytest.mark.parametrize(("kind", "words"), [(tarfile.REGTYPE, "expected an image"), (tarfile.XHDTYPE, "16 MiB")])
def test_a_compressed_shard_inflates_no_further_than_it_must(kind, words, tmp_path):
    entry = tarfile.TarInfo("a.png")
    entry.type, entry.size = kind, 17 << 20
    with tarfile.open(tmp_path / "a.tgz", "w:gz", compresslevel=1) as tar:
        tar.addfile(entry, io.BytesIO(bytes(entry.size)))
    assert refused_in_little_memory(lambda: list(S.shards(tmp_path / "a.tgz")), ss.DataError, words)


@pytest.mark.parametrize("braces", ["{5000000000..1}", "{a,{0..9000000000..3}}", "{0..9999}-{0..9999}"])
def test_a_range_of_too_many_shards_is_refused(braces, tmp_path, monkeypatch):
    monkeypatch.setattr("streamseg._storage.patterns._MOST_SHARDS", 10_000)
    assert refused_in_little_memory(lambda: S.shards(f"{tmp_path}/{braces}.tar"), ValueError, "more than 10,000 shards")
