"""Parquet files and Hugging Face data sets give what the same files give loose."""

import io
import itertools
import json
import re
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image
from servers import WebServer
from support import augmented, contents, noise, real_keys, save

import streamseg as ss
from streamseg._cli.main import main
from streamseg._formats import parquet

CELL = pa.struct([("bytes", pa.binary()), ("path", pa.string())])


def png(pixels):
    Image.fromarray(pixels).save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()


def write(path, rows_in_a_group=5, names=None, **columns):
    table = pa.table(columns)
    if names:
        features = {"label": {"names": names, "_type": "ClassLabel"}}
        table = table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})})
    path.parent.mkdir(exist_ok=True)
    pq.write_table(table, path, row_group_size=rows_in_a_group)
    return path


def tiny(count):
    return [png(noise(8, 8, 3, seed=row)) for row in range(count)]


@pytest.fixture(scope="module")
def columns(shapes_folder):
    def cells(folder):
        return pa.array([{"bytes": file.read_bytes(), "path": file.name} for file in sorted(folder.iterdir())], CELL)

    names = [f"{row:04}" for row in range(23)]
    return {"image": cells(shapes_folder / "images"), "label": cells(shapes_folder / "labels"), "name": names}


@pytest.fixture(scope="module")
def hub(columns, tmp_path_factory):
    folder = tmp_path_factory.mktemp("hub")
    for number, rows in enumerate((slice(12), slice(12, None))):
        write(folder / f"train-0000{number}-of-00002.parquet", **{name: own[rows] for name, own in columns.items()})
    return folder


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """40 row groups of 20 rows and 65 kB. Each image's first pixel holds its row's number."""
    pixels = noise(800, 32, 32, 3)
    pixels[:, 0, 0, 0], pixels[:, 0, 0, 1] = np.divmod(np.arange(800), 256)
    path = tmp_path_factory.mktemp("large") / "a.parquet"
    return write(path, 20, image=list(map(png, pixels)), label=np.arange(800) // 200)


@pytest.fixture
def groups_read(monkeypatch):
    read, counts = parquet._read_cells, Counter()

    def counted(group, column):
        counts[group.number] += 1
        return read(group, column)

    monkeypatch.setattr(parquet, "_read_cells", counted)
    return counts


def test_batches_equal_those_of_loose_files(hub, shapes):
    source = ss.sources.parquet(hub, key="name", num_classes=4)
    expected = contents(augmented(shapes.shuffle()).batch(4))
    assert contents(augmented(source.shuffle()).batch(4).loader(2)) == expected
    tiles = (pipe.take(2).tiles(height=128, width=128).decode().batch(4) for pipe in (source, shapes))
    assert contents(next(tiles)) == contents(next(tiles))


def test_default_keys_name_the_file_and_the_row(hub):
    source = ss.sources.parquet(hub / "train-*.parquet")
    assert (source[13].key, dict(source[13].extras)) == ("train-00001-of-00002/1", {"name": "0013"})
    one, other = ss.concat([source, ss.sources.parquet(hub, label=None)]).split((0.5, 0.5))
    assert {s.extras["name"] for s in one}.isdisjoint(s.extras["name"] for s in other)


def test_it_packs_the_files_as_they_are(hub, shapes, shapes_folder, tmp_path):
    (shard,) = ss.pack(ss.sources.parquet(hub, key="name", num_classes=4), tmp_path / "out", progress=False)
    assert contents(ss.sources.shards(shard).decode().batch(4)) == contents(shapes.decode().batch(4))
    assert (shapes_folder / "images/0003.jpg").read_bytes() in (tmp_path / "out" / shard).read_bytes()


@pytest.mark.parametrize("executor", ["threads", "processes"])
def test_a_shuffled_epoch_reads_each_row_group_about_once(large, groups_read, executor):
    pipe = ss.sources.parquet(large, memory_mb=0.8).shuffle().decode().batch(16)
    with pipe.loader(2, executor=executor) as loader:
        batches = [(b.indices.tolist(), b.images.tensors[:, :2, 0, 0].tolist(), b.labels.tolist()) for b in loader]
    rows = [row for own, _, _ in batches for row in own]
    assert sorted(rows) == list(range(800))
    assert [256 * high + low for _, pixels, _ in batches for high, low in pixels] == rows
    assert len(groups_read) == 40
    assert groups_read.total() <= 46
    assert np.mean([len(set(labels)) for _, _, labels in batches]) > 2.5  # though the file is sorted by class


ORDERS = {
    "split": lambda source: source.split((0.7, 0.3))[0].shuffle(),
    "weighted": lambda source: source.weighted(lambda sample: 1 + sample.label),
    "mix": lambda source: ss.mix([source, ss.sources.samples([ss.Sample()])], [3, 1], num_samples=900),
    "concat": lambda source: ss.concat([ss.sources.samples([ss.Sample()]), source]).shuffle(),
    "tiles": lambda source: source.tiles(height=16, width=32).shuffle(),
}


@pytest.mark.parametrize("name", ORDERS)
def test_other_orders_also_keep_few_row_groups_open(large, name):
    keys = [sample.key for sample in ORDERS[name](ss.sources.parquet(large, memory_mb=0.8))]
    groups = np.array([int(key.split("a/")[1].split("@")[0]) // 20 for key in keys if "a/" in key])
    is_open = np.zeros(len(groups), int)
    for group in set(groups.tolist()):
        first, *_, last = np.flatnonzero(groups == group)[[0, -1]]
        is_open[first : last + 1] += 1
    assert 4 <= is_open.max() <= 9


def test_memory_is_bounded(large, groups_read):
    source = ss.sources.parquet(large, memory_mb=0.8).decode()
    for _ in range(2):
        assert len(list(source)) == 800
    assert set(groups_read.values()) == {2}
    with pytest.raises(ss.DataError, match=r"row group from row \d+ has 0.1 MB.*memory_mb=1 or more"):
        ss.sources.parquet(large, memory_mb=0.1)


def test_it_shards_and_resumes_without_reading_what_it_skips(large, groups_read):
    source = ss.sources.parquet(large, memory_mb=0.8).shuffle()
    whole = [sample.key for sample in source.at_epoch(0)]
    assert whole != [sample.key for sample in source.at_epoch(1)]
    old = source.shard(0, 2).batch(10).loader(0)
    list(itertools.islice(old, 35))
    ranks = [source.shard(rank, 3).decode().batch(7).loader(0) for rank in range(3)]
    for loader in ranks:
        loader.load_state_dict(old.state_dict())
    assert real_keys(itertools.chain(*zip(*ranks, strict=True))) == whole[700:]
    assert len(groups_read) <= 12
    with pytest.raises(ValueError, match="another order"):
        ss.sources.parquet(large, memory_mb=2).shuffle().loader(0).load_state_dict(old.state_dict())


def test_a_remote_epoch_fetches_the_file_about_once(large, monkeypatch):
    monkeypatch.setattr("streamseg._storage.settings.cache_bytes", lambda: 0)
    with WebServer(large.parent) as server:
        source = ss.sources.parquet(f"{server.url}/a.parquet", memory_mb=0.8)
        assert sum(map(len, source.shuffle().decode().batch(16).loader(2))) == 800
        assert server.bytes_sent() < 1.25 * large.stat().st_size


def test_a_cache_notices_a_rewritten_file(tmp_path):
    for seed in range(2):
        path = write(tmp_path / "a.parquet", image=[png(noise(8, 8, 3, seed=seed))])
        assert (ss.sources.parquet(path).decode().cache(tmp_path / "cache")[0].image == noise(8, 8, 3, seed=seed)).all()


def test_cells_may_hold_paths_and_further_files(tmp_path):
    save(tmp_path / "a.png", pixels := noise(8, 8, 3))
    plain = ss.sources.parquet(write(tmp_path / "plain.parquet", image=["a.png"], label=["cat"]))
    assert (plain[0].key, plain.class_names) == ("a.png", ("cat",))
    image = pa.array([{"bytes": None, "path": "a.png"}], CELL)
    path = write(tmp_path / "b.parquet", image=image, depth=[png(noise(8, 8))], blob=[b"x"], boxes=[[[1.0, 2]]])
    sample = ss.sources.parquet(path, dense=["depth"]).decode()[0]
    assert (sample.image == pixels).all()
    assert (sample.extras["depth"].array == noise(8, 8)).all()
    assert (sample.extras.keys(), sample.extras["boxes"]) == ({"depth", "boxes"}, [[1, 2]])
    assert dict(ss.sources.parquet(path, extras=["blob"]).decode()[0].extras) == {"blob": b"x"}


def test_classes_mean_the_same_in_every_split(tmp_path):
    stored = write(tmp_path / "a.parquet", names=["1", "2", "3"], image=tiny(2), label=[1, 2])
    source = ss.sources.parquet(stored)
    assert (source.class_names, [sample.label for sample in source]) == (("1", "2", "3"), [1, 2])
    with pytest.raises(ValueError, match="stores it as 1"):
        ss.sources.parquet(stored, class_names=["2", "1", "3"])
    other = write(tmp_path / "b.parquet", names=["3", "2", "1"], image=tiny(2), label=[1, 2])
    with pytest.raises(ss.DataError, match="other class names"):
        ss.sources.parquet([stored, other])
    for number, name in enumerate(["cat", "dog"]):
        write(tmp_path / f"data/train-{number}-of-2.parquet", image=tiny(1), label=[name])
    assert ss.sources.parquet(write(tmp_path / "data/test-0-of-1.parquet", image=tiny(1), label=["dog"]))[0].label == 1
    with pytest.raises(ss.DataError, match="several splits"):
        ss.sources.parquet(tmp_path / "data")


MASK = png(noise(8, 8, high=3))
FAULTS = [
    ({"image": [*tiny(6), None]}, "row 6, column 'image': the cell is null"),
    ({"image": [*tiny(6), b""]}, "row 6, column 'image': expected an image, found an empty file"),
    ({"image": pa.array([{"bytes": MASK}] * 6 + [{}], CELL)}, "row 6, column 'image': the cell is null"),
    ({"label": [MASK] * 6 + [None]}, "row 6, column 'label': the cell is null"),
    ({"label": [MASK] * 6 + [png(noise(4, 8, high=3))]}, "row 6, column 'label': the label is 4×8"),
    ({"label": [MASK] * 6 + [png(noise(8, 8, high=9))]}, "row 6, column 'label': "),
    ({"label": [0] * 6 + [None]}, "row 6 has nothing in the column 'label'"),
    ({"label": [0] * 6 + [3]}, "row 6 has the class '3'"),
    ({"label": None}, "its rows, from row 0, have no column 'label'"),
]


@pytest.mark.parametrize(("faulty", "message"), FAULTS, ids=range(len(FAULTS)))
def test_an_error_names_the_file_and_the_row(tmp_path, faulty, message):
    is_class = isinstance((faulty.get("label") or [MASK])[0], int)
    sound = {"image": tiny(7), "label": [0 if is_class else MASK] * 7}
    if isinstance(faulty.get("image"), pa.Array):
        sound["image"] = pa.array([{"bytes": MASK}] * 7, CELL)
    write(tmp_path / "a.parquet", **sound)
    write(tmp_path / "b.parquet", **{name: own for name, own in (sound | faulty).items() if own is not None})
    with pytest.raises(ss.DataError) as caught:
        list(ss.sources.parquet(tmp_path, num_classes=3).decode().loader(1))
    assert str(caught.value).startswith(f"{tmp_path / 'b.parquet'}: {message}")


def test_other_faults_are_named(hub, tmp_path):
    with pytest.raises(ss.DataError, match="column named 'mask', found image, label, name"):
        ss.sources.parquet(hub, label="mask")
    with pytest.raises(ss.DataError, match=r"row 0, column 'label': it holds no value but 0 and 255"):
        ss.sources.parquet(write(tmp_path / "a.parquet", image=tiny(1), label=[png(noise(8, 8, high=2) * 255)]))
    with pytest.raises(ss.DataError, match="lacks train-1-of-2"):
        ss.sources.parquet(write(tmp_path / "part/train-0-of-2.parquet", image=tiny(1)).parent)
    source = ss.sources.parquet(write(tmp_path / "a.parquet", image=[*tiny(3), None])).replace_errors(1)
    with pytest.warns(ss.DataWarning, match="row 3"):
        assert source.decode().batch(4)[0].is_filler.tolist() == [False, False, False, True]


def test_check_prints_a_line_for_each_split_and_names_bad_rows(tmp_path, capsys):
    masks = [png(noise(8, 8, high=2) * 255)] * 3
    for name in ("train-0-of-2", "train-1-of-2", "validation-0-of-1"):
        write(tmp_path / f"data/{name}.parquet", annotation=masks, photo=tiny(3))
    assert main(["check", str(tmp_path)]) == 1  # until the line says what 255 means
    lines = re.findall(r"ss\.sources\.parquet\(.*\)", capsys.readouterr().out)
    assert [(len(pipe := eval(line)), pipe.decode()[0].semantic.max()) for line in lines] == [(6, 1), (3, 1)]
    path = write(tmp_path / "other/a.parquet", names=["cat", "dog"], image=[*tiny(2), None], label=[0, 1, 1])
    assert main(["check", str(path)]) == 1
    assert re.search("[Rr]ow 2, column 'image'", capsys.readouterr().out)


def test_a_hugging_face_data_set(columns, shapes, tmp_path):
    datasets = pytest.importorskip("datasets", reason="needs scripts/install-peers")
    features = {"image": datasets.Image(), "label": datasets.Image(), "name": datasets.Value("string")}
    rows = datasets.Dataset(pa.table(columns)).cast(datasets.Features(features))
    expected = contents(augmented(shapes.shuffle()).batch(4))
    pipe = augmented(ss.sources.huggingface(rows, key="name", num_classes=4).shuffle()).batch(4)
    with pipe.loader(2, executor="processes") as loader:
        assert contents(loader) == expected
    rows.to_parquet(tmp_path / "a.parquet")
    assert contents(augmented(ss.sources.parquet(tmp_path, key="name").shuffle()).batch(4)) == expected

    chosen = ss.sources.huggingface(rows.select([7, 2]).with_format("torch")).decode()
    for sample, theirs in zip(chosen, rows.select([7, 2]), strict=True):
        assert (sample.semantic == np.asarray(theirs["label"])).all()
        assert sample.extras["name"] == theirs["name"]
    names = datasets.ClassLabel(names=["dog", "cat"])
    features = datasets.Features({"image": datasets.Image(), "label": names, "tags": datasets.List(names)})
    pets = datasets.Dataset.from_dict({"image": [MASK, None], "label": [1, -1], "tags": [[1], []]}, features)
    with pytest.raises(ss.DataError, match="row 1 has −1"):
        ss.sources.huggingface(pets)
    tagged = ss.sources.huggingface(pets, label="tags", multi_label=True)
    assert (tagged.class_names, tagged[0].extras["targets"].array.tolist()) == (("dog", "cat"), [0, 1])
    with pytest.raises(ss.DataError, match="row 1, column 'image': the cell is null"):
        list(tagged.decode())
    for other, message in (
        (datasets.DatasetDict(train=pets), "one split"),
        (pets.to_iterable_dataset(), "streaming"),
        (pets.with_transform(dict), "transform would not run"),
    ):
        with pytest.raises((TypeError, ValueError), match=message):
            ss.sources.huggingface(other)
