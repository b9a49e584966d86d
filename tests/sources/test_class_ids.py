"""An id means one thing in all files and all splits of a set, or the set is refused."""

import json
import tarfile

import numpy as np
import pytest
import tifffile
from PIL import Image
from support import noise, save

import streamseg as ss
from streamseg._cli.main import main
from streamseg._formats import agreement

BLACK, BLUE, GOLD, PINK = (0, 0, 0), (0, 0, 200), (250, 200, 0), (255, 150, 150)
MANY = 70
UNSAMPLED = 69


def grey(*values):
    return np.array([values], np.uint8)


def indexed(values, *colors):
    label = Image.fromarray(grey(*values))
    label.putpalette([part for color in colors for part in color])
    return label


def write(root, labels):
    """In VOC's layout, with a table and shards of the same files."""
    names = [f"{number:03}" for number in range(len(labels))]
    files = [(f"JPEGImages/{name}.jpg", f"SegmentationClass/{name}.png") for name in names]
    for (image, path), label in zip(files, labels, strict=True):
        save(root / path, label)
        save(root / image, noise(*np.shape(label), 3))
    (root / "ImageSets/Segmentation").mkdir(parents=True)
    (root / "ImageSets/Segmentation/train.txt").write_text("\n".join(names))
    (root / "rows.csv").write_text("\n".join(map(",".join, [("image", "label"), *files])))
    for archive, mode in (("a.tar", "w"), ("a.tgz", "w:gz")):
        with tarfile.open(root / archive, mode) as tar:
            for path in (path for pair in files for path in pair):
                tar.add(root / path, path.rpartition("/")[2])
    return root


FILES = {
    "folders": lambda root, **given: ss.sources.segmentation(root / "JPEGImages", root / "SegmentationClass", **given),
    "table": lambda root, **given: ss.sources.table(root / "rows.csv", **given),
}
SHARDS = {
    "tar": lambda root, **given: ss.sources.shards(root / "a.tar", **given),
    "stream": lambda root, **given: ss.sources.shards(root / "a.tgz", **given),
}
SOURCES = FILES | SHARDS


def each(sources):
    return pytest.mark.parametrize("source", sources.values(), ids=sources)


def rows(pipe):
    return [sample.semantic[0].tolist() for sample in pipe.decode()]


def refusal(read):
    with pytest.raises(ss.DataError) as caught:
        read()
    return caught.value


@each(SOURCES)
@pytest.mark.parametrize("options", [{}, {"num_classes": 1}, {"class_names": ["a", "b"]}, {"reduce_zero_label": True}])
def test_masks_of_0_and_255_are_refused_when_the_source_is_built(tmp_path, source, options):
    error = refusal(lambda: source(write(tmp_path, [grey(0, 0), grey(255, 0)]), **options))
    assert (error.kind, error.path[-7:]) == ("binary_label", "001.png")
    assert "label_map={255: 1}" in error.fix
    assert "ignore_index=255" in error.fix


@each(SOURCES)
def test_either_argument_or_another_class_settles_what_255_is(tmp_path, source):
    masks = write(tmp_path / "masks", [grey(0, 0), grey(255, 0)])
    assert rows(source(masks, label_map={255: 1})) == [[0, 0], [1, 0]]
    assert rows(source(masks, ignore_index=255)) == [[0, 0], [255, 0]]
    assert rows(source(write(tmp_path / "void", [grey(255, 0), grey(0, 3)]))) == [[255, 0], [0, 3]]


def test_a_value_that_is_no_class_settles_nothing(tmp_path):
    root = write(tmp_path, [grey(255, 0), grey(0, 9)])
    assert refusal(lambda: FILES["folders"](root, num_classes=2)).kind == "binary_label"


@pytest.fixture(scope="module", params=["binary_label", "color_label"])
def one_odd_file(request, tmp_path_factory):
    usual, odd = {
        "binary_label": (grey(0, 0), grey(0, 255)),
        "color_label": (indexed([0, 1], BLACK, BLUE, GOLD), indexed([0, 2], BLACK, GOLD, BLUE)),
    }[request.param]
    assert UNSAMPLED not in agreement.sampled(MANY)
    return request.param, write(tmp_path_factory.mktemp("odd"), [odd if n == UNSAMPLED else usual for n in range(MANY)])


@each(SOURCES | {"voc": ss.sources.voc})
def test_a_file_outside_the_sample_is_refused_when_it_is_read(one_odd_file, source):
    kind, root = one_odd_file
    pipe = source(root)
    error = refusal(lambda: rows(pipe))
    assert (error.kind, error.path[-7:]) == (kind, "069.png")
    assert [(f.severity, f.path[-7:]) for f in ss.check(pipe).findings if f.kind == kind] == [("error", "069.png")]


@pytest.mark.filterwarnings("ignore::streamseg.DataWarning")
@pytest.mark.parametrize(("seed", "workers", "executor"), [(0, 0, "threads"), (1, 3, "threads"), (2, 1, "processes")])
def test_the_verdict_depends_on_no_order_and_no_worker(one_odd_file, seed, workers, executor):
    pipe = FILES["folders"](one_odd_file[1]).seed(seed).shuffle().decode().replace_errors(MANY).batch(7)
    with pipe.loader(workers, executor=executor) as loader:
        list(loader)
        assert [error.path[-7:] for error in loader.errors] == ["069.png"]


def test_packed_shards_keep_what_their_source_learnt(one_odd_file, tmp_path):
    kind, root = one_odd_file
    ss.pack(FILES["folders"](root), tmp_path / "shards")
    assert refusal(lambda: rows(ss.sources.shards(tmp_path / "shards"))).kind == kind


def test_building_reads_a_fixed_number_of_files(tmp_path, monkeypatch):
    decoded, decode = [], agreement.decode_picture
    monkeypatch.setattr(agreement, "decode_picture", lambda *given: decoded.append(given[1]) or decode(*given))
    FILES["folders"](write(tmp_path / "classes", [grey(0, 1)] * MANY))
    assert len(decoded) == 1
    FILES["folders"](write(tmp_path / "empty", [grey(0, 0)] * MANY))
    assert len(decoded) == 1 + agreement.FILES_SAMPLED


@pytest.mark.parametrize("has_class", [False, True])
def test_a_large_tiff_is_judged_whole_and_not_by_the_window(tmp_path, has_class):
    label = np.zeros((2304, 2304), np.uint8)
    label[:9, :9], label[-1, -1] = 255, has_class
    for folder in ("JPEGImages", "SegmentationClass"):
        (tmp_path / folder).mkdir()
        tifffile.imwrite(tmp_path / folder / "a.tif", label, tile=(256, 256), compression="zlib")
    pipe = FILES["folders"](tmp_path).decode().crop(top=0, left=8, height=1, width=2)
    if has_class:
        assert pipe[0].semantic.tolist() == [[255, 0]]
    else:
        assert refusal(lambda: pipe[0]).kind == "binary_label"


@each(SOURCES)
@pytest.mark.parametrize(
    ("second", "by_color"),
    [
        (indexed([0, 2], BLACK, GOLD, BLUE), [0, 1]),  # one colour under two values
        (indexed([0, 1], BLACK, PINK), [0, 3]),  # one value for two colours
    ],
)
def test_palettes_that_differ_are_refused_until_one_says_what_counts(tmp_path, source, second, by_color):
    root = write(tmp_path, [indexed([0, 1], BLACK, BLUE, GOLD), second])
    error = refusal(lambda: source(root))
    assert (error.kind, "palette=" in error.fix) == ("color_label", True)
    assert rows(source(root, palette=[BLACK, BLUE, GOLD, PINK])) == [[0, 1], by_color]
    assert rows(source(root, palette="indices")) == [[0, 1], np.asarray(second)[0].tolist()]


@each(SOURCES)
def test_short_palettes_unused_colours_and_grey_files_do_not_disagree(tmp_path, source):
    labels = [grey(1, 2), indexed([0, 1], BLACK, BLUE), indexed([2, 1], BLACK, BLUE, GOLD)]
    labels.append(indexed([1, 0], BLACK, BLUE, PINK))
    assert rows(source(write(tmp_path, labels))) == [[1, 2], [0, 1], [2, 1], [1, 0]]


def test_a_grey_file_that_an_optimiser_gave_a_palette_is_refused(tmp_path):
    packed = indexed([0, 1], BLACK, (7, 7, 7))
    pipe = FILES["folders"](write(tmp_path, [packed if n == UNSAMPLED else grey(0, 7) for n in range(MANY)]))
    assert refusal(lambda: rows(pipe)).kind == "color_label"


def test_a_named_source_points_to_the_one_with_options(tmp_path):
    assert "sources.segmentation" in str(refusal(lambda: ss.sources.voc(write(tmp_path, [grey(0, 255)]))))


@pytest.mark.parametrize("path", ["", "rows.csv", "a.tar", "a.tgz"])
@pytest.mark.parametrize(
    ("labels", "status", "last"),
    [
        ([grey(0, 255)] * 2, 1, [0, 1]),
        ([*[grey(0, 255)] * UNSAMPLED, grey(1, 255)], 0, [1, 255]),
        ([indexed([0, 1], BLACK, BLUE, GOLD), indexed([0, 2], BLACK, GOLD, BLUE)], 0, [0, 1]),
        ([*[indexed([0, 1], BLACK, GOLD)] * UNSAMPLED, indexed([1, 2], BLACK, GOLD, BLUE)], 0, [1, 2]),
    ],
    ids=["masks", "rare class", "swapped colours", "rare colour"],
)
def test_the_command_examines_such_a_set_and_prints_a_line_that_loads_it(tmp_path, capsys, path, labels, status, last):
    assert main(["check", str(write(tmp_path, labels) / path), "--json"]) == status
    (one,) = json.loads(capsys.readouterr().out)["sets"]
    assert one["statistics"]["decoded"] == len(labels)
    assert rows(eval(one["code"]))[-1] == last


def test_the_command_gives_splits_with_a_palette_each_the_same_ids(tmp_path, capsys):
    for split, label in (("train", indexed([0, 1], BLACK, BLUE, GOLD)), ("val", indexed([0, 2], BLACK, GOLD, BLUE))):
        save(tmp_path / "images" / split / "a.png", noise(1, 2, 3))
        save(tmp_path / "masks" / split / "a.png", label)
    main(["check", str(tmp_path), "--json"])
    assert [rows(eval(one["code"])) for one in json.loads(capsys.readouterr().out)["sets"]] == [[[0, 1]]] * 2


@pytest.mark.parametrize("form", ["{kind}/{split}", "{split}/{kind}"])
def test_yolo_splits_whose_class_lists_differ_are_refused(tmp_path, form):
    for split, names in (("train", "elm\nfir\nyew"), ("val", "elm\nyew"), ("test", "elm\nfir")):
        save(tmp_path / form.format(kind="images", split=split) / "a.png", noise(2, 2, 3))
        (labels := tmp_path / form.format(kind="labels", split=split)).mkdir(parents=True)
        (labels / "a.txt").write_text("1 .5 .5 1 1")
        (labels / "classes.txt").write_text(names)
    assert refusal(lambda: ss.sources.yolo(tmp_path, "val")).kind == "label_range"
    assert [ss.sources.yolo(tmp_path, split).class_names[1] for split in ("train", "test")] == ["fir", "fir"]


def test_a_title_in_yolos_class_list_shifts_no_name(tmp_path):
    def names(listed, label=1, **given):
        (tmp_path / "a.txt").write_text(f"{label} .5 .5 1 1")
        (tmp_path / "classes.txt").write_text(listed)
        return ss.sources.yolo(tmp_path, **given).class_names

    save(tmp_path / "a.png", noise(2, 2, 3))
    for title in ("Class names", "Trees:", "Trees\n---", "[classes]", "# Trees"):
        assert names(f"{title}\nelm\nfir") == ("elm", "fir")
    assert names("Trees\n0 elm\n1 fir") == ("0 elm", "1 fir")
    for first in ("name", "Trees\n"):
        assert "class_names=" in refusal(lambda: names(f"{first}\nelm\nfir")).fix  # noqa: B023
        assert names(f"{first}\nelm\nfir", class_names=["elm", "fir"]) == ("elm", "fir")
        assert names(f"{first}\nelm\nfir", label=2) == (first.strip(), "elm", "fir")


def test_blank_cells_of_the_training_split_are_no_class(tmp_path):
    arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    save(tmp_path / "a.png", noise(2, 2, 3))
    sources = []
    for split, kinds in (("train", [None, " rust", "dent"]), ("val", ["rust"])):
        rows = [{"image": "a.png", "kind": kind, "label": kind and f"{at + 1} 1"} for at, kind in enumerate(kinds)]
        parquet.write_table(arrow.Table.from_pylist(rows), path := tmp_path / f"{split}.parquet")
        sources.append(ss.sources.parquet(path, run_lengths="rows", run_class="kind"))
    assert [source.class_names for source in sources] == [("background", "dent", "rust")] * 2


def class_set(root, form, classes):
    """A source for each split. `classes` holds each one's names."""
    for split, names in classes.items():
        folder = root / (f"{split}/images" if form == "nested" else split)
        for name in names:
            save(folder / name / "a.png", noise(2, 2, 3))
        lines = "".join(f"{split}/{name}/a.png,{name}\n" for name in names)
        (root / f"{split}.txt").write_text(lines)
        (root / f"{split}.csv").write_text(f"image,label\n{lines}")
    return {
        "folders": lambda split, **given: ss.sources.classification(root / split, **given),
        "nested": lambda split, **given: ss.sources.classification(root / split / "images", **given),
        "list": lambda split, **given: ss.sources.classification(root, root / f"{split}.txt", **given),
        "table": lambda split, **given: ss.sources.table(root / f"{split}.csv", **given),
    }[form]


FORMS = pytest.mark.parametrize("form", ["folders", "nested", "list", "table"])


@FORMS
@pytest.mark.parametrize("splits", [("train", "valid"), ("Training", "Testing"), ("seg_train2017", "seg_test2017")])
def test_a_split_takes_the_ids_of_the_training_split(tmp_path, form, splits):
    classes = dict(zip(splits, (["elm", "fir", "st. oak", "yew"], ["fir", "yew"]), strict=True))
    train, other = map(class_set(tmp_path, form, classes), splits)
    assert [sample.label for sample in other] == [1, 3]
    assert other.class_names == train.class_names == ("elm", "fir", "st. oak", "yew")


@FORMS
def test_a_class_that_training_lacks_is_refused_and_other_sets_keep_their_own(tmp_path, form):
    classes = {"train": ["fir", "yew"], "val": ["elm", "yew"], "test": ["ash", "box"], "valley": ["yew"]}
    source = class_set(tmp_path, form, classes)
    assert "class_names=" in refusal(lambda: source("val")).fix
    assert [sample.label for sample in source("val", class_names=["fir", "yew", "elm"])] == [2, 1]
    assert [source(split).class_names for split in ("test", "valley")] == [("ash", "box"), ("yew",)]


def test_a_cloud_too_wide_for_float32_is_refused_unless_it_fits_or_has_an_origin(tmp_path):
    def read(points, **options):
        np.save(tmp_path / "a.npy", points)
        sample = ss.sources.point_clouds(tmp_path / "a.npy", **options).decode()[0]
        return sample.points + np.array(sample.meta.origin, np.float64)

    millimetres, outlier = np.array([[0.0, 1, 2], [900_000, 4, 5]]), np.float32([[0.1, 1, 2], [3e20, 4, 5]])
    assert all(np.array_equal(read(points), points) for points in (millimetres, outlier))
    assert "origin=" in refusal(lambda: read(millimetres + 0.013)).fix
    assert np.allclose(read(millimetres + 0.013, origin=(0, 0, 0)), millimetres, atol=0.1)


def test_a_sequence_that_is_asked_for_by_number_must_be_there(tmp_path):
    (tmp_path / "sequences/11/velodyne").mkdir(parents=True)
    np.ones((2, 4), np.float32).tofile(tmp_path / "sequences/11/velodyne/0.bin")
    assert refusal(lambda: ss.sources.semantic_kitti(tmp_path, [11, 12])).kind == "missing"


def test_a_set_cannot_number_colours(tmp_path):
    with pytest.raises(TypeError, match="palette takes its colours in class order"):
        ss.sources.segmentation(tmp_path, tmp_path, palette={"#000000", "#ff0000"})


@pytest.mark.parametrize("form", ["png", "npy", "points", "packed"])
def test_255_beside_larger_ids_is_a_class_or_void_only_when_told(tmp_path, form):
    stored = np.array([[3, 255, 259]], np.uint16)
    for folder in ("inputs", "labels"):
        (tmp_path / folder).mkdir()
    if form == "points":
        np.save(tmp_path / "inputs/a.npy", np.eye(3, dtype=np.float32))
        stored.astype(np.uint32).tofile(tmp_path / "labels/a.label")
    else:
        save(tmp_path / "inputs/a.png", noise(1, 3, 3))
        if form == "npy":
            np.save(tmp_path / "labels/a.npy", stored.astype(np.int64))
        else:
            Image.fromarray(stored).save(tmp_path / "labels/a.png")

    def loaded(**options):
        if form == "points":
            pipe = ss.sources.point_clouds(tmp_path / "inputs", labels=tmp_path / "labels", **options)
        else:
            pipe = ss.sources.segmentation(tmp_path / "inputs", tmp_path / "labels", **options)
        if form == "packed":
            ss.pack(pipe, shards := tmp_path / "_".join(["shards", *options]))
            pipe = ss.sources.shards(shards)
        (sample,) = pipe.decode()
        return np.ravel(sample.point_labels if form == "points" else sample.semantic).tolist(), sample.ignore_index

    with pytest.raises(ss.DataError, match="up to 259, so 255 could be a class"):
        loaded()
    assert loaded(num_classes=260) == ([3, 255, 259], 65535)
    assert loaded(ignore_index=255) == ([3, 255, 259], 255)
