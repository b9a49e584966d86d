"""Packing a source, and getting the same samples back."""

import errno
import gzip
import itertools
import json
import os
import shutil
import subprocess
import tarfile
import threading

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from stored import FIXTURES, batches, classes_of, everything, flip_byte, numbered_members, write_tar
from support import coco_files, noise, rectangle, save

import streamseg as ss
from streamseg._cli.main import main
from streamseg._listings.shards.notes import NOTES_NAME, stem_of

S = ss.sources
REAL = {
    "ade20k": lambda data: S.ade20k(data / "ade20k", "validation"),
    "cityscapes": lambda data: S.cityscapes(data / "cityscapes_small", "val"),
    "voc": lambda data: S.voc(data / "voc", "trainval"),
    "exif": lambda data: S.images(data / "images/exif_orientation"),
    "coco": lambda data: S.coco(
        data / "coco/val2017", data / "coco/annotations/instances_val2017.json", masks=True, contiguous_ids=True
    ),
    "crowds": lambda data: S.coco(
        data / "coco/val2017", data / "coco/annotations/instances_val2017.json", masks=True, crowd="keep"
    ).filter(lambda sample: sample.instances.is_crowd.any()),
    "panoptic": lambda data: S.coco_panoptic(
        data / "coco_panoptic/val2017", data / "coco_panoptic/annotations/panoptic_val2017.json"
    ),
    "yolo": lambda data: S.yolo(data / "yolo_seg/config.yaml", masks=True),
    "voc_detection": lambda data: S.voc_detection(data / "voc/VOC2012", None),
    "kitti": lambda data: S.kitti(data / "kitti", image=True),
    "semantic_kitti": lambda data: S.semantic_kitti(data / "semantickitti", [8]),
    "nuscenes": lambda data: S.point_clouds(data / "nuscenes"),
    "las": lambda data: S.point_clouds(data / "las/simple.laz", label_column="classification"),
}


def without_indices(samples):
    return [sample | {"index": None} for sample in samples]


@pytest.mark.filterwarnings("ignore:.*have no label of the same name")
@pytest.mark.parametrize("name", REAL)
def test_real_sets_come_back_as_they_were(name, data, tmp_path):
    source = REAL[name](data).take(3)
    ss.pack(source, tmp_path / "out", shard_mb=0.1)
    shards = S.shards(tmp_path / "out")
    assert len(shards) > 0
    assert without_indices(everything(shards)) == without_indices(everything(source))
    assert classes_of(shards) == classes_of(source)
    with tarfile.open(next((tmp_path / "out").glob("shard-000000-*.tar"))) as tar, open(source[0].path, "rb") as file:
        assert file.read() in [tar.extractfile(member).read() for member in tar]  # not re-encoded


def test_colour_coded_labels_keep_their_table(data, tmp_path):
    colors = [(60, 16, 152), (132, 41, 246), (110, 193, 228), (254, 221, 58), (226, 169, 41), (155, 155, 155)]
    tile = data / "dubai_aerial/Tile 2"
    source = S.segmentation(tile / "images", tile / "masks", palette=colors, label_map={5: 255}).take(1)
    assert everything(S.shards(ss.pack(source, tmp_path))) == everything(source)


def test_shards_give_the_folders_batches_and_take_its_state(shapes, tmp_path):
    paths = ss.pack(shapes, tmp_path / "out", shard_mb=0.05)
    shards = S.shards(tmp_path / "out")
    assert len(paths) > 2
    assert batches(shards) == batches(shards, executor="processes", start_method="fork") == batches(shapes)
    old, new = (source.shuffle().batch(3).loader(0) for source in (shapes, shards))
    next(iter(old))
    new.load_state_dict(old.state_dict())
    assert [batch.keys for batch in new] == [batch.keys for batch in shapes.shuffle().batch(3)][1:]
    assert [s.key for s in shards.group_by_aspect(8)] == [s.key for s in shapes.group_by_aspect(8)]


def test_packing_packed_shards_changes_no_byte_and_they_can_be_compressed(shapes, tmp_path):
    first = ss.pack(shapes, tmp_path / "first", shard_mb=0.1)
    for number, path in enumerate(first):
        with open(path, "rb") as file:
            (tmp_path / f"{number}.tar.gz").write_bytes(gzip.compress(file.read(), 1))
    for name, source in (("second", tmp_path / "first"), ("third", tmp_path / "*.tar.gz")):
        ss.pack(S.shards(source), tmp_path / name, shard_mb=0.1)
        files = [{path.name: path.read_bytes() for path in (tmp_path / x).iterdir()} for x in ("first", name)]
        assert files[0] == files[1]


def test_the_webdataset_library_reads_them(coco_val, shapes, shapes_folder, tmp_path):
    webdataset = pytest.importorskip("webdataset")
    read = list(webdataset.WebDataset(ss.pack(shapes, tmp_path / "a", shard_mb=0.1), shardshuffle=False))
    assert [sample["__key__"] for sample in read] == [sample.key for sample in shapes]
    for sample in read:
        assert sample["jpg"] == (shapes_folder / f"images/{sample['__key__']}.jpg").read_bytes()
        assert sample["seg.png"] == (shapes_folder / f"labels/{sample['__key__']}.png").read_bytes()
    coco = S.coco(*coco_val, crowd="keep").take(3)
    read = webdataset.WebDataset(ss.pack(coco, tmp_path / "b"), shardshuffle=False).decode("rgb8")
    for theirs, ours in zip(read, coco.decode(), strict=True):
        assert theirs["jpg"].shape == ours.image.shape
        assert theirs["objects.json"]["labels"] == ours.instances.labels.tolist()


def in_memory():
    objects = ss.Instances(
        [[1, 1, 4, 3], [0, 0, 2, 2]],
        [3, 1],
        masks=noise(2, 5, 7, high=2),
        keypoints=noise(2, 2, 3, high=3),
        mirror_order=[1, 0],
        score=np.float16([0.1, 0.7]),
    )
    extras = {"depth": ss.Dense(noise(5, 7, dtype=np.float32), "bilinear", -1), "a.b/c": b"\0", "tags": ["x", {"y": 1}]}
    cloud = {"points": noise(9, 4, dtype=np.float32), "point_labels": noise(9), "lidar_to_image": np.eye(4)[:3]}
    return [
        ss.Sample("a", image=noise(5, 7, 4, dtype=np.uint16), semantic=noise(5, 7), instances=objects, extras=extras),
        ss.Sample("b", instances3d=ss.Instances3d([[0, 0, 0, 1, 2, 3, 0.5]], [2]), label=7, **cloud),
        ss.Sample("empty", extras={"n": 2.5}),
        ss.Sample("none", image=noise(2, 2, 3), instances=ss.Instances([], [], masks=np.zeros((0, 2, 2)))),
    ]


def test_samples_without_files_are_stored_as_arrays(tmp_path):
    expected = everything(S.samples(in_memory()))
    assert everything(S.shards(ss.pack(S.samples(in_memory()), tmp_path / "a"))) == expected
    assert everything(S.shards(ss.pack(S.stream(in_memory), tmp_path / "b"))) == expected
    assert everything(S.shards(ss.pack(S.shards(tmp_path / "b"), tmp_path / "c"))) == expected


def test_what_maps_set_and_objects_are_known_before_decode(tmp_path):
    source = coco_files(tmp_path, rectangle(2, 3, 10, 20) | {"keypoints": [3, 4, 2] * 3}, masks=True, keypoints=True)
    source = source.map(lambda sample: sample.replace(key="other", label=4, extras={"site": "é"}))
    shards = S.shards(ss.pack(source, tmp_path / "out"))
    assert (shards[0].key, shards[0].label, shards[0].extras["site"]) == ("other", 4, "é")
    assert shards[0].instances.boxes.tolist() == [[2, 3, 12, 23]]
    assert everything(shards.decode().flip()) == everything(source.decode().flip())


def test_tables_classes_splits_joins_and_tiles(shapes, shapes_folder, tmp_path):
    depth = save(tmp_path / "depth.png", noise(*shapes.decode()[0].image.shape[:2], dtype=np.uint16))
    row = {"image": shapes[0].path, "mask": str(shapes_folder / "labels/0000.png"), "depth": str(depth), "age": 4.5}
    table = S.table([row], image="image", label="mask", dense={"depth": "bilinear"})
    parts = [
        table,
        S.classification(shapes_folder).take(2).map(lambda s: s.replace(label=2)),
        shapes.split((0.5, 0.5))[1].map(lambda s: s.replace(label=1)),
    ]
    joined = ss.concat(parts, class_names=shapes.class_names)
    (path,) = ss.pack(joined, tmp_path / "joined")
    assert without_indices(everything(S.shards(path))) == without_indices(everything(joined))
    with tarfile.open(path) as tar:
        assert not any(name.endswith(".npy") for name in tar.getnames())
    tiles = table.tiles(height=90, width=90)
    stored = everything(S.shards(ss.pack(tiles, tmp_path / "tiles")))
    assert [sample | {"meta": None} for sample in stored] == [sample | {"meta": None} for sample in everything(tiles)]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b'"version": 1', b'"version": 3', "format version 3"),
        (b'"reading":3', b'"reading":3,"later":1', "later release"),
        (b"[[[1.0,1.0,4.0", b"[[[1e300,1.0,4.0", "polygon"),
        (b'"masks":["11"]', b'"masks":["19"]', "RLE"),
        (b'"values":[1]', b'"values":[-1]', "out of range"),
        (b'"semantic":"seg.png"', b'"semantic":"other.png"', "taken out"),
    ],
)
def test_notes_are_not_taken_on_trust(old, new, message, tmp_path):
    with tarfile.open(next((FIXTURES / "shards_v1").glob("*.tar"))) as tar:
        members = {member.name: tar.extractfile(member).read() for member in tar}
    notes = gzip.decompress(members[NOTES_NAME])
    assert old in notes
    with pytest.raises(ss.DataError, match=message):
        everything(
            S.shards(write_tar(tmp_path / "a.tar", members | {NOTES_NAME: gzip.compress(notes.replace(old, new))}))
        )


def test_any_key_survives_and_no_member_leads_out_of_a_folder(tmp_path):
    keys = [
        "../../x",
        "/etc/x",
        "a.v1",
        "a.v2",
        "a//b/",
        "__meta__/x",
        "._a",
        "é/" + "long" * 90,
        "a%2Ev1",
        "x\n\udcff",
    ]
    (path,) = ss.pack(S.samples([ss.Sample(key, label=n) for n, key in enumerate(keys)]), tmp_path / "out")
    for _ in ("with its index", "without"):
        assert [(sample.key, sample.label) for sample in S.shards(path).decode()] == [
            (k, n) for n, k in enumerate(keys)
        ]
        (tmp_path / "out" / f"{os.path.basename(path)}.index.gz").unlink(missing_ok=True)
    with tarfile.open(path) as tar:
        assert all(os.path.normpath(f"/top/{name}") == f"/top/{name}" for name in tar.getnames())


@settings(max_examples=200)
@given(st.lists(st.text("a./_%2EF\\", min_size=1, max_size=5), min_size=2, max_size=2, unique=True))
def test_different_keys_get_different_plain_names(keys):
    stems = list(map(stem_of, keys))
    assert stems[0] != stems[1]
    assert all("." not in stem and all(stem.split("/")) and not stem.startswith("__") for stem in stems)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda source: source.decode(), "before decode"),
        (lambda source: source.batch(2), "without batch"),
        (lambda source: source.repeat(), "without batch"),
        (lambda source: source.repeat(2), "key of its own"),
        (lambda source: source.take(0), "nothing to pack"),
        (lambda source: S.samples(list(source.take(1).decode().pad(height=999, width=999))), "earlier steps"),
        (lambda source: source.map(lambda sample: sample.replace(extras={"x": object()})), "JSON's own types"),
    ],
)
def test_what_shards_cannot_keep_is_refused(change, message, shapes, tmp_path):
    with pytest.raises((ValueError, TypeError), match=message):
        ss.pack(change(shapes), tmp_path / "out")
    assert os.listdir(tmp_path) == []


def test_nothing_is_overwritten(shapes, tmp_path):
    (tmp_path / "notes.txt").touch()
    for destination in (tmp_path, tmp_path / "notes.txt", tmp_path / "new.tar"):
        with pytest.raises(ValueError, match=r"already holds|names a file"):
            ss.pack(shapes, destination)


@pytest.mark.parametrize("exists", [False, True])
def test_no_moment_of_a_run_looks_complete(exists, shapes, tmp_path, monkeypatch):
    """What is on disk before each rename is what a kill would leave."""
    out, rename, moments = tmp_path / "out", os.rename, []
    if exists:
        out.mkdir()

    def looking(old, new):
        try:
            moments.append(len(S.shards(out)))
        except ss.DataError:
            moments.append(None)
        rename(old, new)

    monkeypatch.setattr(os, "rename", looking)
    assert len(ss.pack(shapes, out, shard_mb=0.05)) > 2
    assert moments == [None] * (len(moments) - 1) + [23 if exists else None]  # by then only an index is lacking
    assert len(moments) > 5


@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left on device")])
def test_an_interrupt_or_a_full_disk_leaves_nothing(error, shapes, tmp_path, monkeypatch):
    calls = itertools.count()

    def failing(descriptor):
        if next(calls) == 3:
            raise error

    monkeypatch.setattr(os, "fsync", failing)
    with pytest.raises(type(error), match="No space left.*out" if error.args else None):
        ss.pack(shapes, tmp_path / "out", shard_mb=0.05)
    assert os.listdir(tmp_path) == []


def test_a_missing_file_is_named_or_left_out_on_request(shapes_folder, tmp_path):
    source = S.images(shutil.copytree(shapes_folder / "images", tmp_path / "images"))
    (tmp_path / "images/0003.jpg").unlink()
    with pytest.raises(ss.DataError, match=r"0003\.jpg"):
        ss.pack(source, tmp_path / "out")
    with pytest.warns(ss.DataWarning, match=r"0003\.jpg"):
        assert len(S.shards(ss.pack(source.replace_errors(1), tmp_path / "out"))) == 22


def test_a_set_that_lacks_a_shard_is_refused_unless_a_part_is_meant(shapes, tmp_path):
    paths = ss.pack(shapes, tmp_path, shard_mb=0.05)
    os.remove(paths[-1])
    for url in (tmp_path, tmp_path / "*.tar"):
        with pytest.raises(ss.DataError, match=f"incomplete.*{os.path.basename(paths[-1])}"):
            S.shards(url)
    braces = f"{tmp_path}/shard-{{000000..000001}}-of-{len(paths):06}.tar"
    assert len(S.shards(braces)) == len(S.shards(tmp_path / "shard-00000[01]-*")) == len(S.shards(paths[:2]))


@pytest.mark.parametrize("index", ["missing", "damaged", "newer", "stale"])
def test_a_bad_index_mends_itself(index, tmp_path):
    def source(labels):
        return S.samples([ss.Sample(f"k{n}", label=n, image=noise(3, 3, 3, seed=n)) for n in labels])

    (path,), (other,) = ss.pack(source([1, 2]), tmp_path / "a"), ss.pack(source([2, 1]), tmp_path / "b")
    assert os.path.getsize(path) == os.path.getsize(other)
    beside = tmp_path / "a" / f"{os.path.basename(path)}.index.gz"
    if index == "missing":
        beside.unlink()
    elif index == "damaged":
        flip_byte(beside, 40)
    elif index == "newer":
        beside.write_bytes(
            gzip.compress(json.dumps(json.loads(gzip.decompress(beside.read_bytes())) | {"version": 2}).encode())
        )
    else:
        shutil.copy(f"{other}.index.gz", beside)
    assert everything(S.shards(path)) == everything(source([1, 2]))


def test_no_damaged_byte_gives_other_data(tmp_path):
    source = S.samples([ss.Sample(f"k{n}", label=n, semantic=noise(20, 20, seed=n)) for n in range(2)])
    (path,) = map(tmp_path.joinpath, ss.pack(source, tmp_path))
    expected, whole, errors = everything(source), path.read_bytes(), 0
    for at in range(0, len(whole.rstrip(b"\0")), 53):
        path.write_bytes(whole)
        flip_byte(path, at)
        try:
            assert everything(S.shards(path)) == expected
        except ss.DataError as error:
            errors += error.path == str(path)
    assert errors > 50


def test_options_and_later_additions_are_refused(shapes, tmp_path):
    (path,) = ss.pack(shapes, tmp_path / "a")
    with pytest.raises(ValueError, match="leave out reduce_zero_label"):
        S.shards(path, reduce_zero_label=True)
    with pytest.raises(ss.DataError, match="other classes"):
        S.shards([path, *ss.pack(S.samples(in_memory()), tmp_path / "b")])
    with tarfile.open(path, "a") as tar:
        tar.add(shapes[0].path, "new.jpg")
    with pytest.raises(ss.DataError, match="new was added after"):
        S.shards(path)


def test_the_commands(data, tmp_path, capsys):
    assert main(["pack", str(data / "ade20k"), str(tmp_path / "a"), "--split", "val", "--shard-mb", "0.3"]) == 0
    assert f"Wrote 24 samples in 4 shard(s): ss.sources.shards({str(tmp_path / 'a')!r})" in capsys.readouterr().out
    assert batches(S.shards(tmp_path / "a")) == batches(S.ade20k(data / "ade20k", "validation"))
    assert main(["pack", str(data / "ade20k"), str(tmp_path / "a")]) == 1
    assert "already holds" in capsys.readouterr().err
    assert main(["pack", str(data / "webdataset"), str(tmp_path / "b")]) == 0
    assert everything(S.shards(tmp_path / "b")) == everything(S.shards(data / "webdataset"))

    foreign = write_tar(tmp_path / "c/0.tar", numbered_members(range(5)))
    assert main(["index", str(tmp_path / "c")]) == 0
    assert sorted(os.listdir(tmp_path / "c")) == ["0.tar", "0.tar.index.gz"]
    assert [sample.label for sample in S.shards(foreign)] == [0, 1, 2, 3, 4]
    assert main(["index", str(data / "webdataset")]) == 1
    assert "compressed" in capsys.readouterr().err


def test_the_systems_tar_finds_no_fault(shapes, tmp_path):
    listed = subprocess.run(
        ["tar", "tf", *ss.pack(shapes.take(1), tmp_path)], capture_output=True, text=True, check=True
    )
    assert listed.stdout.split() == ["__streamseg__/notes.jsonl.gz", "0000.jpg", "0000.seg.png"]


def test_format_1_is_read(monkeypatch):
    """One sample of each kind. The values are those that went in."""
    monkeypatch.setattr("streamseg._storage.tars.scanned_index", None)  # so the index is read too
    image, cloud, frame, objects, arrays = S.shards(FIXTURES / "shards_v1").decode()
    assert (image.key, image.label, image.extras["site"], image.image.tolist()) == ("a.v1", 3, "x", [[[9, 9, 9]] * 4])
    assert image.semantic.tolist() == [[255, 0, 2, 255]]
    assert (cloud.points.tolist(), cloud.point_labels.tolist()) == ([[0, 1, 2], [3, 4, 5]], [1, 0])
    assert (frame.points.shape, frame.instances3d.boxes[0, 3:6].tolist()) == ((2, 4), [4, 2, 1.5])
    assert (objects.instances.boxes.tolist(), objects.instances.masks.sum()) == ([[1, 1, 4, 3]], 6)
    assert (objects.meta.image_id, objects.instances.labels.tolist()) == (5, [1])
    assert (arrays.semantic.tolist(), arrays.instances.masks.tolist()) == ([[1, 2]], [[[False, True]]])
    assert (arrays.extras["depth"].array.tolist(), arrays.extras["depth"].fill) == ([[0.5, 2.5]], -1)


def test_a_failed_pack_leaves_no_thread(shapes, tmp_path, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")  # so that the bar is drawn
    before = set(threading.enumerate())
    with pytest.raises(ValueError, match="a key of its own") as failure:
        ss.pack(shapes.take(2).repeat(3), tmp_path / "shards")
    assert failure.traceback  # it keeps the frames alive, as an uncaught error does
    for thread in set(threading.enumerate()) - before:
        thread.join(5)
        assert not thread.is_alive()


@pytest.mark.parametrize("form", ["tiles", "slices", "copies", "groups", "made anew"])
def test_shards_are_split_as_their_source_is(form, tmp_path):
    samples = [ss.Sample(image=noise(8, 16, 3, seed=number)) for number in range(6)]
    plain, grouped = S.samples(samples), S.dataset(samples, lambda sample: sample, groups=list("aabbcc"))
    for name in "abc":
        np.save(tmp_path / f"{name}.npy", noise(4, 8, 8))
    source = {
        "tiles": plain.tiles(height=8, width=8),
        "slices": S.slices(tmp_path, axis=0),
        "copies": ss.concat([plain, plain]),
        "groups": grouped,
        "made anew": grouped.map(lambda sample: ss.Sample(sample.key, image=sample.image)),
    }[form]

    def sides(pipe):
        return [{sample.key for sample in side} for side in (*pipe.split((0.5, 0.5)), *pipe.folds(3)[0])]

    shards = S.shards(ss.pack(source.shuffle(), tmp_path / "once", shard_mb=0.004, progress=False))
    again = S.shards(ss.pack(shards, tmp_path / "twice", progress=False))
    assert sides(shards) == sides(again) == sides(source)
