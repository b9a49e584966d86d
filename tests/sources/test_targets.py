"""Several classes for an image, and numbers as targets."""

import numpy as np
import pytest
import torch
from support import save

import streamseg as ss
from streamseg._drawing.colors import Legend
from streamseg._structures.pictures import card
from streamseg._structures.unbatching import samples_of


@pytest.fixture
def folder(tmp_path):
    for name, grey in zip("abc", (0, 100, 200), strict=True):
        save(tmp_path / f"{name}.png", np.full((16, 16, 3), grey, np.uint8))
    return tmp_path


def table(folder, cells, **options):
    rows = [{"image": f"{name}.png", "y": cell} for name, cell in zip("abc", cells, strict=True)]
    return ss.sources.table(rows, root=folder, **options)


def targets(pipe):
    return pipe.decode().random_flip().batch(3)[0].extras["targets"]


@pytest.mark.parametrize(
    ("cells", "separator"),
    [
        ([["clear sky", "rain"], [], ["rain"]], True),
        (["rain; clear sky", None, "rain"], True),
        (["['clear sky', 'rain']", "[]", '["rain"]'], True),
        (["clear rain", "", "rain"], " "),
        (["0 1", float("nan"), 1], True),
    ],
)
def test_several_classes_in_any_usual_form(folder, cells, separator):
    source = table(folder, cells, label="y", multi_label=separator, num_classes=2)
    assert targets(source).tolist() == [[1, 1], [0, 0], [0, 1]]


def test_a_list_of_several_classes_is_numbered_as_its_training_split(folder):
    (folder / "train.txt").write_text("a.png cat, dog\nb.png\nc.png bird\n")
    (folder / "val.txt").write_text("a.png dog\n")
    train, val = (ss.sources.classification(folder, folder / f"{s}.txt", multi_label=True) for s in ("train", "val"))
    assert targets(train).tolist() == [[0, 1, 1], [0, 0, 0], [1, 0, 0]]
    assert targets(val).tolist() == [[0, 0, 1]]
    assert ss.balanced_weights(train) == {"a.png": 2, "b.png": 1, "c.png": 1}


def test_numbers_come_from_one_column_or_several_and_are_packed(folder):
    (folder / "a.csv").write_text("image;age;weight\na.png;1,5;3\nb.png;2;4\nc.png;-0,25;5\n")
    ages = targets(ss.sources.table(folder / "a.csv", targets="age"))
    assert (ages.tolist(), ages.dtype) == ([1.5, 2, -0.25], torch.float32)
    both = ss.sources.table(folder / "a.csv", targets=["weight", "age"])
    assert targets(both).tolist() == [[3, 1.5], [4, 2], [5, -0.25]]
    assert targets(ss.sources.shards(ss.pack(both, folder / "out", progress=False)[0])).equal(targets(both))
    assert len(ss.sources.table(folder / "a.csv", targets="age").folds(3, stratify=True)) == 3


@pytest.mark.parametrize("step", ["mixup", "cutmix", "mosaic"])
def test_they_are_mixed_as_the_pixels_are(folder, step):
    options = {"height": 24, "width": 24} if step == "mosaic" else {"alpha": 1}
    pipe = getattr(table(folder, [0, 100, 200], targets="y").repeat(4).decode(), step)(**options)
    found = []
    for batch in pipe.batch(1):
        pixels, padding = batch.images.decompose()
        found.append(batch.extras["targets"].item())
        assert found[-1] == pytest.approx(pixels[:, 0][~padding].float().mean().item(), abs=1)
    assert set(found) - {0, 100, 200}


@pytest.mark.parametrize(
    ("cells", "options", "message"),
    [
        (["a", "b c", "a"], {"label": "y", "multi_label": True}, "row 1 has 'b c', which could be one class or sev"),
        ([[0], [1], [0, 1, 0]], {"label": "y", "multi_label": True, "num_classes": 2}, "row 2 repeats a class"),
        ([[0], [1], [1, 2]], {"label": "y", "multi_label": True, "num_classes": 2}, "row 2 has the class '2'"),
        ([[0], [1], [1]], {"label": "y", "multi_label": True}, "needs the number of classes"),
        ([[0], [1], [1]], {"label": "y"}, "multi_label=True"),
        ([0.5, 1, 2], {"label": "y"}, "targets="),
        ([1, None, 2], {"targets": "y"}, "row 1 has nothing"),
        (["1", "2", "many"], {"targets": "y"}, "row 2 has 'many'"),
        ([[1], [2, 3], [4]], {"targets": "y"}, "row 1 has 2 numbers"),
    ],
)
def test_what_is_unclear_is_refused(folder, cells, options, message):
    with pytest.raises(ValueError, match=message):
        table(folder, cells, **options)


@pytest.mark.parametrize("mix", [lambda p: p.cutmix(), lambda p: p.mosaic(height=24, width=24)])
def test_padding_has_no_share_in_mixed_targets(mix):
    """Each image is bright in the channel of its class, so the channels' sums are the true shares."""
    colors = np.eye(3, dtype=np.uint8)
    samples = [
        ss.Sample(image=np.tile(255 * color, (*shape, 1)), extras={"targets": ss.Targets(color)})
        for color, shape in zip(colors, [(16, 16), (4, 16), (16, 6)], strict=True)
    ]
    for sample in mix(ss.sources.samples(samples).pad(height=16, width=16, position="center")).repeat(4):
        sums = sample.image.sum((0, 1))
        np.testing.assert_allclose(sample.extras["targets"].array, sums / sums.sum(), atol=1e-6)


def test_shards_list_their_targets_as_the_source_does(folder):
    def fold_keys(pipe):
        return [[sample.key for sample in val] for _, val in pipe.folds(2, stratify=True)]

    tagged = table(folder, ["cat;dog", "", "dog"], label="y", multi_label=True)
    for name, source in {"numbers": table(folder, [0.1, 2.5, -3], targets="y"), "tags": tagged}.items():
        shards = ss.sources.shards(ss.pack(source, folder / name, progress=False)[0])
        assert fold_keys(shards) == fold_keys(source)
        assert targets(shards).equal(targets(source))
    assert ss.balanced_weights(shards) == ss.balanced_weights(tagged)


@pytest.mark.parametrize(("classes", "count"), [([-1], 3), ([3], 3), ([True], 3), ([0], 10**12)])
def test_stored_classes_are_not_taken_on_trust(classes, count):
    with pytest.raises(ValueError, match="targets have the classes"):
        ss.Targets.from_arrays({"classes": classes, "count": count})


@pytest.mark.parametrize("cells", [["cat", "dog;cat", "dog"], ["cat, dog", "dog, fox", "cat"]])
def test_lists_of_classes_do_not_become_classes_of_their_own(folder, cells):
    with pytest.raises(ss.DataError, match=r"looks like several classes.*multi_label=True"):
        table(folder, cells, label="y")
    assert table(folder, cells, label="y", class_names=cells).num_classes == 3
    assert table(folder, ["maillot", "maillot, tank suit", "tench, Tinca tinca"], label="y").num_classes == 3


@pytest.mark.parametrize("mark", " +/&")
@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["cat", "cat dog", "dog"], [[1, 0], [1, 1], [0, 1]]),
        (["a b", "b c", "a c"], [[1, 1, 0], [0, 1, 1], [1, 0, 1]]),
        (["haze wood", "haze wood yard", "yard"], [[1, 1, 0], [1, 1, 1], [0, 0, 1]]),
    ],
)
def test_tags_that_a_space_or_the_like_parts_are_no_single_classes(folder, mark, cells, expected):
    cells = [cell.replace(" ", mark) for cell in cells]
    with pytest.raises(ss.DataError, match="looks like several") as caught:
        table(folder, cells, label="y")
    assert f"multi_label={mark!r}, or class_names=" in caught.value.fix
    assert targets(table(folder, cells, label="y", multi_label=mark)).tolist() == expected
    assert [sample.label for sample in table(folder, cells, label="y", class_names=cells)] == [0, 1, 2]


@pytest.mark.parametrize("cells", [["cat;dog", "cat dog", "dog"], ["[cat dog]", "[cat]", "[]"], ["a\tb", "a", "b"]])
def test_spaces_are_not_passed_over_among_other_marks(folder, cells):
    with pytest.raises(ss.DataError, match="multi_label=' '"):
        table(folder, cells, label="y", multi_label=True)


@pytest.mark.parametrize(
    "names",
    [
        ["red apple", "green apple", "red pear", "green pear"],
        ["mask", "no mask", "helmet", "no helmet"],
        ["mild damage", "very mild damage", "severe damage"],
        ["dog", "hot dog", "T-shirt/top"],
        ss.sources._named.named_classes("ade20k").names,
    ],
)
def test_names_of_several_words_stay_whole(folder, names):
    rows = [{"image": "a.png", "label": name, "key": at} for at, name in enumerate(names)]
    assert ss.sources.table(rows, root=folder, key="key").class_names == tuple(sorted(map(str.strip, names)))


def test_a_named_mark_or_a_list_settles_names_of_several_words(folder):
    for cells, mark in ((["sea;lion", "sea lion", "sea"], ";"), ([["sea", "lion"], ["sea lion"], []], True)):
        assert table(folder, cells, label="y", multi_label=mark).class_names == ("lion", "sea", "sea lion")


def test_ids_that_are_also_the_names_of_other_classes_are_refused(folder):
    """A split without class 0 would be read by name, and so be off by one."""
    with pytest.raises(ss.DataError, match="that id or the name of class 0"):
        table(folder, [0, 1, 2], label="y", class_names=["1", "2", "3"])
    assert [sample.label for sample in table(folder, [3, 1, 2], label="y", class_names=["1", "2", "3"])] == [2, 0, 1]


def test_a_class_may_be_a_tensor_of_one_integer():
    assert ss.Sample(label=torch.tensor(2)).label == 2
    for label in (torch.tensor(1.5), [1, 0, 1]):
        with pytest.raises(TypeError, match=r"ss\.Targets"):
            ss.Sample(label=label)


def test_pictures_show_targets(folder):
    tagged = table(folder, ["cat;dog", "", "dog"], label="y", multi_label=True).decode()
    legend = Legend(tagged.class_names, None)
    captions = [card(sample, 16, legend)[1] for sample in (tagged[0], tagged[1], *samples_of(tagged.batch(1)[0], 1))]
    assert [caption.partition("targets: ")[2] for caption in captions] == ["cat, dog", "none", "1, 1"]


def test_targets_of_other_shapes_are_refused_where_pipes_are_joined(folder):
    def tagged(*names):
        return table(folder, ["cat", "", "dog"], label="y", multi_label=True, class_names=names)

    def widened(sample):
        return sample.with_extras(targets=ss.Targets([*sample.extras["targets"].array, 1], are_classes=True))

    two, three = tagged("cat", "dog"), tagged("cat", "dog", "bird")
    numbers = [table(folder, [1, 2, 3], targets=columns) for columns in ("y", ["y"])]
    for join in (
        lambda: ss.concat([two, three]),
        lambda: ss.concat([two, two], class_names=three.class_names),
        lambda: ss.mix([three, two.decode().map(lambda sample: sample)], [1, 1], num_samples=4),
        lambda: ss.concat(numbers),
    ):
        with pytest.raises(ValueError, match=r"targets differ in shape.*class_names"):
            join()
    assert targets(ss.concat([two.take(1).map(widened), three])).tolist() == [[1, 0, 1], [1, 0, 0], [0, 0, 0]]
