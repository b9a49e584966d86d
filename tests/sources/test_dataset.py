"""Any map-style data set as a source."""

import itertools

import numpy as np
import pytest
import torch
from PIL import Image
from support import augmented, contents, noise

import streamseg as ss


class Shapes(torch.utils.data.Dataset):
    def __init__(self, folder):
        self.folder, self.read = folder, []

    def __len__(self):
        return 23

    def __getitem__(self, row):
        self.read.append(row)
        return Image.open(self.folder / f"images/{row:04}.jpg"), Image.open(self.folder / f"labels/{row:04}.png"), row


def pair(item):
    return ss.Sample(image=item[0], semantic=item[1])


@pytest.mark.parametrize("executor", ["threads", "processes"])
def test_it_gives_and_resumes_the_batches_of_the_same_files(shapes_folder, shapes, executor):
    source = ss.sources.dataset(Shapes(shapes_folder), lambda item: pair(item).replace(key=f"{item[2]:04}"))
    pipe = augmented(source.shuffle().shard(1, 2)).batch(2)
    with pipe.loader(2, executor=executor) as old, pipe.loader(0) as new:
        seen = contents(itertools.islice(old, 3))
        new.load_state_dict(old.state_dict())
        assert seen + contents(new) == contents(augmented(shapes.shuffle().shard(1, 2)).batch(2))


def test_splitting_reads_next_to_nothing(shapes_folder):
    items = Shapes(shapes_folder)
    ss.sources.dataset(items, pair).split((0.5, 0.5))
    assert len(items.read) == 2
    folds = ss.sources.dataset(items, pair, groups=np.arange(23) // 4).folds(2)
    assert len(items.read) == 2
    assert {sample.index // 4 for sample in folds[0][0]}.isdisjoint(sample.index // 4 for sample in folds[0][1])


def test_labels_are_recoded_and_padded_with_the_ignore_value():
    items = [(noise(1, 3, 3), np.array([[0, 1, 3]], np.uint8))]
    source = ss.sources.dataset(items, pair, class_names=list("abc"), reduce_zero_label=True, ignore_index=-100)
    batch = source.batch(1, stride=4)[0]
    assert (batch.semantic[0, 0].tolist(), batch.ignore_index) == ([-100, 0, 2, -100], -100)
    assert (source.num_classes, source.class_names) == (3, ("a", "b", "c"))


@pytest.mark.parametrize(
    ("second", "error", "message"),
    [
        (lambda: (1, 2), TypeError, "to_sample returned a tuple for row 1"),
        (lambda: {}["mask"], KeyError, r"dataset\(range\) on item 1"),
        (lambda: ss.Sample(semantic=[[2]]), ss.DataError, r"row 1 of dataset\(range\)"),
        (lambda: ss.Sample(semantic=[[0, 255]]), ss.DataError, r"row 1 of .*label_map=\{255: 1\}"),
        (lambda: ss.Sample(label=2), ss.DataError, "row 1 of .* the class 2"),
        (lambda: ss.Sample(ignore_index=0), ValueError, "row 1 ignores 0"),
    ],
)
def test_an_error_names_the_row(second, error, message):
    with pytest.raises(error, match=message):
        list(ss.sources.dataset(range(2), lambda row: second() if row else ss.Sample(), num_classes=2))
