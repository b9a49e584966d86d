"""Decoded samples on disk, and the bounded folder below both caches."""

import multiprocessing
import os
import shutil
import signal
import threading
from functools import partial

import numpy as np
import pytest
from kinds import contents_of, every_kind
from stored import FIXTURES, batches, everything, flip_byte
from support import coco_files, contents, labelled, noise, rectangle, save

import streamseg as ss
from streamseg._formats import images
from streamseg._steps.fingerprint import fingerprint
from streamseg._storage import disk_cache
from streamseg._storage.disk_cache import DiskCache
from streamseg._structures.flat import unflatten

S = ss.sources


@pytest.fixture
def decoded(monkeypatch):
    """The paths of the pictures that were decoded."""
    paths, decode = [], images.decode_picture
    monkeypatch.setattr(
        images, "decode_picture", lambda data, path, *rest: paths.append(path) or decode(data, path, *rest)
    )
    return paths


def entries(folder):
    return sorted(folder.glob("??/*"))


def size_on_disk(folder):
    return sum(-(-path.stat().st_size // 4096) * 4096 for path in entries(folder))


def test_cached_epochs_are_the_plain_ones_without_decoding(shapes, decoded, tmp_path):
    def epochs(source, **options):
        with (
            source.shuffle()
            .random_crop(height=40, width=50)
            .random_flip()
            .normalize()
            .batch(4)
            .loader(2, **options) as loader
        ):
            return [contents(loader), contents(loader)]

    resized = shapes.decode().resize(short=64).pad(height=200, width=200)
    expected = epochs(resized)
    decoded.clear()
    assert epochs(resized.cache(tmp_path)) == epochs(resized.cache(tmp_path)) == expected
    assert len(decoded) == 2 * 23
    assert epochs(resized.cache(tmp_path), executor="processes", start_method="fork") == expected
    assert len(entries(tmp_path)) == 23


@pytest.mark.parametrize("name", ["coco", "panoptic", "kitti", "semantic_kitti"])
def test_objects_and_points_come_back_whole(name, data, coco_val, coco_panoptic, tmp_path):
    pipe = {
        "coco": lambda: S.coco(*coco_val, masks=True).decode().resize(short=100).flip(),
        "panoptic": lambda: S.coco_panoptic(*coco_panoptic).decode().resize(short=100),
        "kitti": lambda: S.kitti(data / "kitti", image=True).decode(),
        "semantic_kitti": lambda: S.semantic_kitti(data / "semantickitti", [8]).decode(),
    }[name]().take(1)
    cached = pipe.cache(tmp_path)
    assert everything(cached) == everything(pipe)
    (entry,) = entries(tmp_path)
    written = entry.stat().st_ino
    assert (everything(cached), entry.stat().st_ino) == (everything(pipe), written)


def test_a_changed_label_file_is_noticed_even_with_its_size_and_time_restored(tmp_path):
    pipe = labelled(tmp_path, np.uint8([[1, 2]]), "a.bmp").cache(tmp_path / "cache")
    assert pipe[0].semantic.tolist() == [[1, 2]]
    before = (path := tmp_path / "labels/a.bmp").stat()
    while path.stat().st_ctime_ns == before.st_ctime_ns:
        os.utime(save(path, np.uint8([[3, 4]])), ns=(before.st_atime_ns, before.st_mtime_ns))
    assert pipe[0].semantic.tolist() == [[3, 4]]
    path.unlink()
    with pytest.raises(ss.DataError, match="cannot be read"):
        pipe[0]


@pytest.mark.parametrize("through", ["another cache", "a filled cache", "tiles", "concat"])
def test_a_changed_label_file_is_noticed_through(through, tmp_path):
    def built(inner):
        return {
            "tiles": lambda: inner.tiles(height=1, width=1),
            "concat": lambda: ss.concat([inner.cache(tmp_path / "inner"), inner]),
        }.get(through, lambda: inner.cache(tmp_path / "inner").flip())()

    source = labelled(tmp_path, np.uint8([[1, 2]]))
    if through == "a filled cache":
        list(built(source))
    for label in ([[1, 2]], [[3, 4]]):
        if label != [[1, 2]]:
            save(tmp_path / "labels/a.png", np.uint8(label), compress_level=0)
        expected = everything(built(S.samples(list(source)).decode()))
        assert everything(built(source).cache(tmp_path / "outer")) == expected
    whole_labels = 2 * ("@" in expected[0]["key"])  # the old one stays until its room is needed
    assert len(entries(tmp_path / "outer")) == len(expected) + whole_labels


def test_changed_options_and_annotations_are_noticed(tmp_path):
    labelled(tmp_path, np.uint8([[1, 2]]))
    for options, expected in (({}, [1, 2]), ({"reduce_zero_label": True}, [0, 1]), ({"label_map": {1: 5}}, [5, 2])):
        source = S.segmentation(tmp_path / "images", tmp_path / "labels", **options).decode()
        assert source.cache(tmp_path / "cache")[0].semantic.tolist() == [expected]
        assert source.flip().cache(tmp_path / "cache")[0].semantic.tolist() == [expected[::-1]]
    coco_files(tmp_path, rectangle(1, 1, 5, 5))
    for width in (b"5", b"7"):
        text = (tmp_path / "a.json").read_bytes().replace(b"[1, 1, 5, 5]", b"[1, 1, %s, 5]" % width)
        (tmp_path / "a.json").write_bytes(text)
        cached = S.coco(tmp_path, tmp_path / "a.json").decode().cache(tmp_path / "cache")
        assert cached[0].instances.boxes[0, 2] == 1 + int(width)


def defined(text):
    exec(text, names := {"__name__": "__main__", "np": np})
    return names["f"]


CHANGES = [
    "def f(s): return s.replace(label={})",
    "N = {}\ndef f(s): return s.replace(label=N)",
    "def g(): return {}\ndef f(s): return s.replace(label=g())",
    "def f(s, n={}): return s.replace(label=n)",
    "def make(n): return lambda s: s.replace(label=n)\nf = make({})",
    "T = np.array([0, {}])\ndef f(s): return s.replace(label=T[1])",
    "class F:\n    n = {}\n    def __call__(self, s): return s.replace(label=self.n)\nf = F()",
    "class F:\n    def run(self, s): return s.replace(label=self.n)\no = F()\no.n = {}\nf = o.run",
    "from functools import partial\nf = partial(lambda n, s: s.replace(label=n), {})",
    "from functools import cache\n@cache\ndef g(): return {}\ndef f(s): return s.replace(label=g())",
]


@pytest.mark.parametrize("text", CHANGES)
def test_a_changed_function_is_noticed_and_an_unchanged_one_is_known(text, shapes, decoded, tmp_path):
    for number in (1, 2, 1):
        assert shapes.decode().map(defined(text.format(number))).cache(tmp_path)[0].label == number
    assert len(decoded) == 2 * 2


def test_fingerprints_tell_values_apart_whatever_a_sets_order():
    values = [1, 1.0, True, "1", b"1", [1], (1,), {1}, {1: 1}, np.int8([1]), np.uint8([1]), np.uint8([[1]]), ["a", "b"]]
    values += [["a\0b"], partial(int, 1), partial(int, 2), np.flipud, np.fliplr, None]
    assert len(set(map(fingerprint, values))) == len(values)
    assert fingerprint({0, 8}) == fingerprint({8, 0})


def test_a_version_and_a_file_that_a_streams_map_opens(tmp_path):
    def load(path):
        return ss.Sample(label=int(path.read_text()) + int((path.parent / "offset").read_text()))

    def label(**options):
        return next(iter(S.stream([tmp_path / "n"]).map(load).cache(tmp_path / "cache", **options))).label

    for name, text, options, expected in [
        ("n", "1", {}, 1),
        ("n", "20", {}, 20),
        ("offset", "5", {"version": "2"}, 25),
    ]:
        (tmp_path / "offset").write_text("0")
        (tmp_path / name).write_text(text)
        assert label(**options) == expected


def test_wrong_uses_are_refused_when_the_pipe_is_built(shapes, tmp_path):
    for pipe, message in [
        (shapes.decode().random_flip(), "one draw of random_flip"),
        (shapes.decode().random_map(lambda s, rng: s).filter(bool).flip(), "one draw of random_map"),
        (shapes.decode().one_of(lambda p: p.flip(), lambda p: p), "one draw of one_of"),
        (shapes, r"put \.decode\(\) before"),
        (shapes.decode().batch(2), "before batch"),
    ]:
        with pytest.raises(ValueError, match=message):
            pipe.cache(tmp_path)
    with pytest.raises(ValueError, match="local folder"):
        shapes.decode().cache("memory://cache")


@pytest.mark.parametrize("damage", ["header", "pixels", "cut", "empty", "another's"])
def test_a_damaged_entry_is_made_again(damage, shapes, decoded, tmp_path):
    pipe = shapes.take(2).decode().cache(tmp_path)
    expected, (first, second) = everything(pipe), entries(tmp_path)
    {
        "header": lambda: flip_byte(first, 26),
        "pixels": lambda: flip_byte(first, 20_000),
        "cut": lambda: os.truncate(first, 5000),
        "empty": lambda: os.truncate(first, 0),
        "another's": lambda: shutil.copy(second, first),
    }[damage]()
    assert everything(pipe) == everything(pipe) == expected
    assert len(decoded) == 2 * 3


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_disk_gives_one_warning_and_the_right_batches(shapes, tmp_path, monkeypatch):
    with open("/dev/full", "wb") as full, pytest.warns(ss.DataWarning, match="No space left") as warnings:  # noqa: PT031
        monkeypatch.setattr(disk_cache, "_write", lambda _, *rest, write=disk_cache._write: write(full.fileno(), *rest))
        assert batches(shapes.decode().cache(tmp_path), workers=0) == batches(shapes)
    assert (len(warnings), entries(tmp_path)) == (1, [])


def test_a_small_cache_keeps_its_bound_and_serves_a_part_of_each_epoch(shapes, decoded, tmp_path):
    (tmp_path / "ab").mkdir()
    (own := tmp_path / "ab/notes.txt").touch()
    pipe = shapes.shuffle().decode().resize(height=100, width=100).cache(tmp_path, max_gb=0.001)
    assert len(list(pipe)) == 23
    kept = entries(tmp_path)
    decoded.clear()
    assert (len(list(pipe)), entries(tmp_path)) == (23, kept)
    assert 0 < len(decoded) == 2 * (23 - (len(kept) - 1)) < 2 * 20
    list(shapes.decode().resize(height=99, width=99).cache(tmp_path, max_gb=0.001))  # a later run makes room
    assert set(entries(tmp_path)) & set(kept) == {own}
    assert 0.8e6 < size_on_disk(tmp_path) <= 1e6


def test_many_small_entries_keep_the_bound_too(tmp_path):
    caches = [DiskCache(str(tmp_path), 9_000_000) for _ in range(3)]
    for number in range(2400):
        caches[number % 3].put(str(number), [b"x"])
    assert 8_900_000 < size_on_disk(tmp_path) <= 9_000_000


def content_of(number):
    return noise(3000 + 997 * (number % 50), seed=number).tobytes()


def keep_writing(folder, first, started):
    cache = DiskCache(folder, 1_000_000)
    for number in range(first, 10**9):
        cache._opened = float("inf")  # as if each entry came from an earlier run, so that all may be evicted
        cache.put(str(number % 200), [content_of(number % 200)])
        started.set()


def test_processes_that_write_at_once_and_are_killed_leave_a_sound_cache(tmp_path):
    context, cache, hits = multiprocessing.get_context("fork"), DiskCache(str(tmp_path), 1_000_000), 0
    for attempt in range(4):
        events = [context.Event() for _ in range(3)]
        writers = [
            context.Process(target=keep_writing, args=(str(tmp_path), 50 * attempt + n, e))
            for n, e in enumerate(events)
        ]
        try:
            for writer, started in zip(writers, events, strict=True):
                writer.start()
                assert started.wait(60)
            for number in range(200):
                found = cache.get(str(number))
                assert found is None or found == content_of(number)
                hits += found is not None
        finally:
            for writer in filter(lambda writer: writer.pid, writers):
                os.kill(writer.pid, signal.SIGKILL)
                writer.join()
        assert size_on_disk(tmp_path) <= 1_000_000
    assert hits > 10
    (later := DiskCache(str(tmp_path), 1_000_000)).put("large", [bytes(990_000)])  # no lock or draft is in the way
    assert len(later.get("large")) == 990_000


def test_threads_that_fill_one_entry_agree(shapes, tmp_path):
    pipe, results = shapes.take(3).decode().cache(tmp_path), []
    threads = [threading.Thread(target=lambda: results.append(everything(pipe))) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == [everything(shapes.take(3))] * 4
    assert len(entries(tmp_path)) == 3


def test_format_1_is_read(tmp_path):
    cache = DiskCache(str(shutil.copytree(FIXTURES / "cache_v1", tmp_path / "cache")), 10**6)
    assert cache.get("\0".join(["https://example.org/a.tar", "9", "etag", "2", "7"])) == b"range"
    with pytest.raises(ValueError, match="no stored type"):  # which a cache takes for a miss, and fills again
        unflatten(cache.get("sample"))


def test_format_2_is_read(tmp_path):
    """The entries hold `every_kind()`; that sample moved; and a tile of a GeoTIFF with a hole of nodata."""
    cache = DiskCache(str(shutil.copytree(FIXTURES / "cache_v2", tmp_path / "cache")), 10**6)
    (reads, plain), (_, moved), (_, tile) = (unflatten(cache.get(key)) for key in ("plain", "moved", "tile"))
    assert reads == {"https://example.org/a.png": (9, "etag")}
    assert (plain.key, contents_of(plain)) == ("a", contents_of(every_kind()))

    # resize(height=80, width=120), flip(), crop(top=4, left=8, height=72, width=112), quarter_turn(1)
    assert np.array_equal(moved.semantic, np.rot90(plain.semantic.repeat(2, 0).repeat(2, 1)[4:76, ::-1][:, 8:]))
    assert moved.instances.boxes.tolist() == [[4, 8, 24, 32], [40, 72, 68, 108]]
    assert moved.meta.matrix == ((0, 2, -4), (2, 0, 0))
    assert (moved.extras["bytes"], moved.extras["tensor"].tolist(), moved.extras["set"]) == (b"\0a", [1, 2], {3})

    batch = S.samples([tile]).batch(1)[0]
    assert (tile.key, tile.meta.georeference.to_map((0, 0)).tolist()) == ("a.tif@0,8", [516, 900])
    assert batch.images.mask[0].nonzero().tolist() == [[1, 2]]
    assert tile.image[0, :, 0].tolist() == list(range(9, 17))
