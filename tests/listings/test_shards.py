"""Shards that other tools wrote."""

import io
import itertools
import json
import os
import pickle
import random
import tarfile

import numpy as np
import pytest
from stored import FIXTURES, batches, everything, flip_byte, numbered_members, picture, write_tar
from support import real_keys

import streamseg as ss
from streamseg._storage import tars

shards = ss.sources.shards
EITHER = pytest.mark.parametrize("ending", [".tar", ".tgz"])


def labels(samples):
    return [sample.label for sample in samples]


def pairs(pipe):
    """Each key with its image's and its label's one value."""
    return [
        (s.key, int(s.image[0, 0, 0]), None if s.semantic is None else int(s.semantic[0, 0])) for s in pipe.decode()
    ]


def three_shards(folder, ending):
    for number in range(3):
        write_tar(folder / f"part-{number:02}{ending}", numbered_members(range(10 * number, 10 * number + 10)))
    return folder


def test_a_real_shard_reads_as_the_webdataset_library_reads_it(data):
    webdataset = pytest.importorskip("webdataset")
    theirs = list(webdataset.WebDataset(str(data / "webdataset/sample.tgz"), shardshuffle=False).decode("rgb8"))
    ours = list(shards(data / "webdataset/sample.tgz").decode())
    assert [(s.key, s.label) for s in ours] == [(s["__key__"], s["cls"]) for s in theirs]
    assert all(np.array_equal(a.image, b["png"]) for a, b in zip(ours, theirs, strict=True))
    assert len(ours) == 90


def test_shards_from_its_writer_give_the_folders_batches(data, tmp_path):
    webdataset, folder = pytest.importorskip("webdataset"), ss.sources.ade20k(data / "ade20k", "validation")
    with webdataset.ShardWriter(f"{tmp_path}/%03d.tar", maxcount=10, verbose=0) as writer:
        for key in (sample.key for sample in folder):
            image, label = (
                data / f"ade20k/{kind}/validation/{key}.{end}"
                for kind, end in [("images", "jpg"), ("annotations", "png")]
            )
            writer.write({"__key__": key, "jpg": image.read_bytes(), "seg.png": label.read_bytes()})
    assert batches(shards(f"{tmp_path}/{{000..002}}.tar", num_classes=150, reduce_zero_label=True)) == batches(folder)


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("", range(30)),
        ("part-*", range(30)),
        ("**/*.tar", range(30)),
        ("part-{01..02}.tar", range(10, 30)),
        ("part-{02,00}.tar", [*range(20, 30), *range(10)]),
        ("part-0[1].tar", range(10, 20)),
    ],
)
def test_folders_globs_and_ranges(url, expected, tmp_path):
    folder = three_shards(tmp_path / "a [copy]", ".tar")
    (folder / "._part-00.tar").write_bytes(b"junk")
    assert labels(shards(folder / url)) == list(expected)


def test_a_set_of_shards_has_one_order_in_every_process(tmp_path):
    paths = [tmp_path / f"{number:02}.tar" for number in range(12)]
    for number, path in enumerate(paths):
        write_tar(path, {f"{number}.png": picture(1), f"{number}.cls": b"%d" % number})
    assert labels(shards(set(map(str, paths)))) == list(range(12))


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("part-{00..03}.tar", "part-03.tar: cannot be read"),
        ("other-*.tar", "found only part-00.tar"),
        ("nowhere", "found nothing"),
        ("part-{00.tar", "brace"),
        ("part-{00,00}.tar", "named 2 times"),
        ("{0..999}{0..9999}.tar", "more than"),
    ],
)
def test_wrong_names_are_explained(url, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        shards(three_shards(tmp_path, ".tar") / url)


def test_a_pipe_url_is_not_run():
    with pytest.raises(ValueError, match="would run a command"):
        shards("pipe:cat a.tar")


@pytest.mark.parametrize("options", [{}, {"image": "jpg", "semantic": ".PNG"}])
def test_dots_junk_case_and_members_out_of_order(options, tmp_path):
    members = {"a.v1.jpg": 8, "a.v2.jpg": 16, "a.v1.png": 1, "a.v2.png": 2, "d.x/b.JPG": 24, "d.x/b.png": 3}
    members |= {"a.jpg": 32, "a.png": 4, "lone.jpg": 40, "spare.png": 5}
    files = [(f"./{name}", picture(value, "PNG" if "png" in name else "JPEG")) for name, value in members.items()]
    files += [("._a.jpg", b"junk"), ("__MACOSX/a.jpg", b"junk"), ("LICENSE", b"")]
    for seed in range(5):
        random.Random(seed).shuffle(files)
        with pytest.warns(ss.DataWarning, match=r"2 sample.*(lone.*spare|spare.*lone)"):
            found = pairs(shards(path := write_tar(tmp_path / f"{seed}.tar", files), **options))
        assert sorted(found) == [("a", 32, 4), ("a.v1", 8, 1), ("a.v2", 16, 2), ("d.x/b", 24, 3)]
    with pytest.raises(ss.DataError, match="lone"):
        shards(path, orphans="error", **options)


@EITHER
def test_two_images_in_a_sample_are_never_guessed_at(ending, tmp_path):
    path = write_tar(tmp_path / f"a{ending}", {"0.left.png": picture(1), "0.right.png": picture(2)})
    with pytest.raises(ss.DataError, match=r"left\.png, right\.png could be.*image="):
        shards(path)
    assert pairs(shards(path, image="right.png")) == [("0", 2, None)]
    assert pairs(shards(path, image="png")) == [("0.left", 1, None), ("0.right", 2, None)]
    with pytest.raises(ss.DataError, match="none has all; 0 has"):
        shards(path, image="jpg")


@EITHER
def test_a_depth_map_never_stands_in_for_a_missing_image(ending, tmp_path):
    members = {"0.depth.png": picture(1), "1.depth.png": picture(2), "1.jpg": picture(8, "JPEG")}
    with pytest.warns(ss.DataWarning, match=r"0 \(depth.png\)"):
        assert pairs(shards(write_tar(tmp_path / f"a{ending}", members))) == [("1", 8, None)]


@EITHER
def test_other_members_are_extras_and_none_is_unpickled(ending, tmp_path):
    np.save(array := io.BytesIO(), np.arange(3))
    members = {
        "png": picture(1),
        "json": b'{"a": [1]}',
        "txt": "é".encode(),
        "npy": array.getvalue(),
        "pyd": pickle.dumps(5),
    }
    path = write_tar(tmp_path / f"a{ending}", {f"0.{suffix}": data for suffix, data in members.items()})
    (sample,) = shards(path).decode()
    assert {**sample.extras, "npy": sample.extras["npy"].tolist()} == {
        "json": {"a": [1]},
        "txt": "é",
        "npy": [0, 1, 2],
        "pyd": pickle.dumps(5),
    }
    assert [list(sample.extras) for sample in shards(path, extras="txt").decode()] == [["txt"]]
    assert everything(shards(ss.pack(shards(path), tmp_path / "packed"))) == everything(shards(path))


def test_point_clouds(data, tmp_path):
    folder = data / "semantickitti_npy"
    members = {f"000750.{kind}.npy": (folder / kind / "000750.npy").read_bytes() for kind in ("points", "labels")}
    expected = ss.sources.point_clouds(folder / "points", labels=folder / "labels")
    assert everything(shards(write_tar(tmp_path / "a.tar", members))) == everything(expected)


@pytest.mark.parametrize(
    ("members", "options", "message"),
    [
        ({"0.png": picture(0), "0.cls": b"cat"}, {}, r"0\.cls: expected a class number, found 'cat'"),
        ({"0.png": picture(0), "0.cls": b"3"}, {"num_classes": 3}, "from 0 to 2, found 3"),
        (
            {"0.png": picture(0), "0.mask.png": picture(7)},
            {"num_classes": 3},
            r"0\.mask\.png: the label holds the value 7",
        ),
        ({"0.png": picture(0), "0.json": b"{"}, {}, r"0\.json: expected JSON"),
        ([("0.png", picture(0)), ("0.png", picture(1))], {}, "twice"),
        ({"0.png": picture(0)}, {"extras": "jsn"}, "no sample has such a file"),
        ({"README": b""}, {}, "expected files such as"),
    ],
)
@EITHER
def test_bad_members_are_named(members, options, message, ending, tmp_path):
    with pytest.raises(ss.DataError, match=message):
        list(shards(write_tar(tmp_path / f"a{ending}", members), **options).decode())


@EITHER
def test_shards_that_differ_in_their_fields_are_refused(ending, tmp_path):
    write_tar(tmp_path / f"a{ending}", {"0.png": picture(0), "0.cls": b"1"})
    write_tar(tmp_path / f"b{ending}", {"1.png": picture(0)})
    with pytest.raises(ss.DataError, match=r"have image, but those of .* have cls, image"):
        list(shards(tmp_path))


def test_keys_that_come_again_get_their_shards_name(tmp_path):
    for name in ("a", "b"):
        write_tar(tmp_path / f"{name}.tar", numbered_members([0]))
    assert [sample.key for sample in shards(tmp_path).decode()] == ["a.tar/000", "b.tar/000"]


def test_the_index_is_built_once_and_shards_by_sample(tmp_path, monkeypatch):
    path = write_tar(tmp_path / "a.tar", numbered_members(range(5)))
    assert len(shards(path)) == 5
    monkeypatch.setattr(tars, "scanned_index", None)
    ranks = [list(shards(path).shuffle().shard(rank, 2).decode().batch(1)) for rank in range(2)]
    assert [len(steps) for steps in ranks] == [3, 3]
    assert sorted(real_keys(ranks[0] + ranks[1])) == ["000", "001", "002", "003", "004"]


def test_a_shard_that_changes_is_never_read_through_its_old_index(tmp_path):
    def written(*classes):
        return write_tar(tmp_path / "a.tar", {f"{n}.cls": b"%d" % value for n, value in enumerate(classes)})

    old, index = shards(written(1, 2)), tars.scanned_index(str(tmp_path / "a.tar"))
    assert labels(shards(written(1, 3)).decode()) == [1, 3]
    with pytest.raises(ss.DataError, match="not what its index says"):
        list(old.decode())
    (tmp_path / "a.tar.index.gz").write_bytes(index.encoded())
    with pytest.raises(ss.DataError, match=r"delete any \.index\.gz"):
        list(shards(tmp_path).decode())
    assert labels(shards(written(4, 3)).decode()) == [4, 3]


@pytest.mark.parametrize("ending", [".tar", ".tgz", ".tar.bz2", ".tar.xz"])
def test_a_shard_that_is_cut_anywhere_is_an_error(ending, tmp_path):
    path = write_tar(tmp_path / f"a{ending}", numbered_members(range(3)))
    whole = path.read_bytes()
    assert labels(shards(path).decode()) == [0, 1, 2]
    for size in range(0, len(whole.rstrip(b"\0")) - 1, 256):
        path.write_bytes(whole[:size])
        with pytest.raises(ss.DataError, match=f"a{ending}: .*cut short"):
            list(shards(path).decode())


def test_a_shard_that_is_cut_during_an_epoch_is_an_error(tmp_path):
    source = shards(path := write_tar(tmp_path / "a.tar", numbered_members(range(4))))
    os.truncate(path, 5000)
    with pytest.raises(ss.DataError, match="cut short"):
        list(source.decode())


def test_a_damaged_header_or_gzip_stream_is_an_error(tmp_path):
    for name, at in (("a.tar", 1540), ("a.tgz", -6)):
        flip_byte(path := write_tar(tmp_path / name, numbered_members(range(3))), at)
        with pytest.raises(ss.DataError, match="damaged"):
            list(shards(path))


def test_links_stay_inside_the_shard(tmp_path):
    for target, name in (("0.png", "good.tar"), (str(tmp_path / "outside.png"), "bad.tar")):
        with tarfile.open(write_tar(tmp_path / name, {"0.png": picture(3)}), "a") as tar:
            link = tarfile.TarInfo("1.png")
            link.type, link.linkname = tarfile.SYMTYPE, target
            tar.addfile(link)
    assert pairs(shards(tmp_path / "good.tar")) == [("0", 3, None), ("1", 3, None)]
    with pytest.raises(ss.DataError, match="is a link to"):
        shards(tmp_path / "bad.tar")


def test_a_stream_refuses_members_that_lie_apart(tmp_path):
    members = {"0.jpg": picture(8, "JPEG"), "1.jpg": picture(8, "JPEG"), "0.png": picture(1), "1.png": picture(2)}
    with pytest.raises(ss.DataError, match=r"lie apart.*decompress"):
        shards(write_tar(tmp_path / "a.tgz", members))


def test_compressed_shards_shuffle_shard_and_resume_anywhere(tmp_path):
    source = shards(three_shards(tmp_path, ".tgz"))
    with pytest.raises(TypeError, match="no length"):
        len(source)
    pipe = source.shuffle(buffer=4).repeat().decode()
    whole = labels(itertools.islice(pipe.loader(2), 90))
    assert sorted(whole[:30]) == sorted(whole[30:60]) == list(range(30))
    assert len({tuple(dict.fromkeys(n // 10 for n in whole[at : at + 30])) for at in (0, 30, 60)}) > 1
    assert labels(itertools.islice(pipe.shard(1, 3), 30)) == whole[1::3]
    for stop in (1, 9, 10, 22, 30, 41):
        old, new = pipe.loader(2), pipe.loader(0)
        assert labels(itertools.islice(old, stop)) == whole[:stop]
        new.load_state_dict(json.loads(json.dumps(old.state_dict())))
        assert labels(itertools.islice(new, 20)) == whole[stop : stop + 20]


def test_a_stream_resumes_from_state_1_without_reading_earlier_shards(tmp_path):
    loader = shards(three_shards(tmp_path, ".tgz")).loader(0)
    (tmp_path / "part-00.tgz").unlink()
    loader.load_state_dict(json.loads((FIXTURES / "stream_state_v1.json").read_text()))
    assert labels(loader) == list(range(13, 30))
