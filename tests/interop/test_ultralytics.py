"""`yolo_train`, `yolo_test` and `to_ultralytics` against Ultralytics' own loaders and models."""

import json
import math
from importlib.util import find_spec

import numpy as np
import pytest
import torch
from support import PROJECT, noise, one, python

import streamseg as ss

pytestmark = pytest.mark.xdist_group("ultralytics")
TASKS = ("detect", "segment", "pose", "obb")


@pytest.fixture(scope="module")
def peer(tmp_path_factory):
    """Pairs of our result and theirs."""
    if not find_spec("ultralytics"):
        pytest.skip("needs ultralytics")
    printed = python(PROJECT / "tests/programs/ultralytics_peer.py", tmp_path_factory.mktemp("sets"))
    return json.loads(printed.splitlines()[-1])


@pytest.mark.parametrize("task", TASKS)
def test_a_real_model_has_its_own_loaders_loss_and_takes_a_step(peer, task):
    (ours, theirs), forms, pads = (peer[task][name] for name in ("losses", "forms", "ratio_pad"))
    assert ours == pytest.approx(theirs, rel=1e-4)
    assert np.count_nonzero(theirs) >= 3
    assert forms[0] == forms[1]
    assert pads[0] == pads[1]
    assert 0 < peer[task]["step"] < math.inf


@pytest.mark.parametrize("task", TASKS)
def test_augmented_images_are_alike_in_boxes_fill_and_colours(peer, task):
    ours, theirs = peer[task]["statistics"]
    assert ours.keys() == theirs.keys()
    for name, (mean, error) in ours.items():
        assert mean == pytest.approx(theirs[name][0], abs=3.5 * math.hypot(error, theirs[name][1])), name


def test_rectangular_validation_has_its_sizes_and_boxes(peer):
    ours, theirs = peer["rect"]
    assert ours.keys() == theirs.keys()
    assert all(ours[name] == pytest.approx(theirs[name], abs=1e-5) for name in ours)


def nested(**more):
    """A small object that is listed before the large one on which it lies."""
    masks = np.zeros((2, 8, 16), bool)
    masks[0, :4, 4:8] = masks[1, :, :12] = True
    objects = ss.Instances([(4, 0, 8, 4), (0, 0, 12, 8)], [5, 7], masks=masks, **more)
    return one(image=noise(8, 16, 3), instances=objects)


def test_small_masks_lie_on_top_and_rows_follow_them():
    batch = nested().batch(1)[0]
    shared, apart = (ss.interop.to_ultralytics(batch, overlap_mask=overlap) for overlap in (True, False))
    assert shared["masks"].tolist() == [[[1, 2, 1, 0], [1, 1, 1, 0]]]
    assert (shared["cls"].tolist(), shared["bboxes"][1].tolist()) == ([[7], [5]], [0.375, 0.25, 0.25, 0.5])
    assert (apart["cls"].tolist(), apart["masks"].sum((1, 2)).tolist()) == ([[5], [7]], [1, 6])
    assert shared["sem_masks"].tolist() == apart["sem_masks"].tolist() == [[[7, 5, 7, 0], [7, 7, 7, 0]]]
    assert torch.equal(
        ss.interop.to_ultralytics(batch, mask_ratio=1, overlap_mask=False)["masks"].bool(), batch.instances[0].masks
    )


def test_over_255_objects_keep_their_numbers_and_none_are_no_error():
    masks = np.eye(300, dtype=bool).reshape(300, 15, 20)
    many = one(image=noise(15, 20, 3), instances=ss.Instances(np.tile([0, 0, 1, 1], (300, 1)), range(300), masks=masks))
    assert ss.interop.to_ultralytics(many.batch(1)[0], mask_ratio=1)["masks"].ravel().tolist() == [*range(1, 301)]
    empty = ss.interop.to_ultralytics(many.map(lambda sample: sample.select_objects(slice(0))).batch(1)[0])
    assert [empty[key].shape for key in ("cls", "bboxes", "batch_idx", "masks")] == [(0, 1), (0, 4), (0,), (1, 3, 5)]


def test_what_its_models_would_misread_is_refused():
    with pytest.raises(ValueError, match="leave out normalize"):
        ss.interop.to_ultralytics(nested().normalize().batch(1)[0])
    both = nested(keypoints=np.ones((2, 1, 3))).batch(1)[0]
    with pytest.raises(ValueError, match="task="):
        ss.interop.to_ultralytics(both)
    assert not {"masks", "keypoints"} & ss.interop.to_ultralytics(both, task="detect").keys()
    with pytest.raises(AttributeError, match="keypoints=True"):
        ss.interop.to_ultralytics(nested().batch(1)[0], task="pose")
