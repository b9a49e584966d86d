"""Rotated boxes under moves, against OpenCV's geometry and against the pixels that they enclose."""

import pickle

import cv2
import numpy as np
import pytest
import torch

import streamseg as ss

SHAPE = (120, 160)


def corners(box):
    x, y, width, height, angle = map(float, box)
    return cv2.boxPoints(((x, y), (width, height), np.degrees(angle)))


def distance(one, other):
    """Between two sets of corners, in any order."""
    gaps = np.linalg.norm(one[:, None] - other, axis=2)
    return max(gaps.min(0).max(), gaps.min(1).max())


def drawn_boxes(count, seed=0):
    low, high = (35, 35, 24, 5, -np.pi / 2), (125, 85, 60, 20, np.pi / 2)
    return np.random.default_rng(seed).uniform(low, high, (count, 5)).astype(np.float32)


def sample_of(boxes, key="a", **fields):
    instances = ss.Instances(None, np.arange(len(boxes)), rotated_boxes=boxes, **fields)
    return ss.Sample(key=key, image=np.zeros((*SHAPE, 3), np.uint8), instances=instances)


def pipe_of(boxes, **fields):
    return ss.sources.samples([sample_of(boxes, **fields)])


def only(pipe):
    (item,) = pipe
    return item


WHOLE = {
    "flip": lambda pipe: pipe.flip(),
    "quarter_turn": lambda pipe: pipe.quarter_turn(1),
    "transpose": lambda pipe: pipe.transpose(),
    "stretch": lambda pipe: pipe.resize(height=200, width=150),
    "rotate": lambda pipe: pipe.rotate(33, expand=True),
    "shear": lambda pipe: pipe.affine(degrees=-70, shear_x=15, scale=0.7, expand=True),
    "pad": lambda pipe: pipe.pad_sides(left=7, top=3),
}


@pytest.mark.parametrize("name", WHOLE)
def test_a_whole_box_is_opencvs_least_rectangle_and_is_restored(name):
    boxes = drawn_boxes(40)
    batch = only(WHOLE[name](pipe_of(boxes)).batch(1))
    found, matrix = batch.instances[0], np.asarray(batch.meta[0].matrix)
    for before, after, upright in zip(boxes, found.rotated_boxes, found.boxes.numpy(), strict=True):
        points = (corners(before) @ matrix[:, :2].T + matrix[:, 2]).astype(np.float32)
        assert distance(corners(after), cv2.boxPoints(cv2.minAreaRect(points))) < 0.01
        assert np.allclose(upright, [*points.min(0), *points.max(0)], atol=0.01)
    assert found.rotated_boxes[:, 4].abs().max() <= np.pi / 2 + 1e-6
    assert np.allclose(batch.restore_rotated_boxes([found.rotated_boxes])[0], boxes, atol=0.01)


def test_a_cut_box_keeps_its_direction_and_encloses_what_is_left():
    boxes = drawn_boxes(200)
    pipe = pipe_of(boxes, areas=boxes[:, 2] * boxes[:, 3]).crop(top=50, left=70, height=30, width=40)
    found = only(pipe).instances
    window = np.float32([(70, 50), (110, 50), (110, 80), (70, 80)])
    parts = [cv2.intersectConvexConvex(corners(box), window) for box in boxes]
    assert found.labels.tolist() == [row for row, (area, _) in enumerate(parts) if area > 1e-3]
    assert 50 < len(found) < 200
    for row, box, upright, area in zip(found.labels, found.rotated_boxes, found.boxes, found.areas, strict=True):
        points = parts[row][1].reshape(-1, 2) - (70, 50)
        own = ((points - box[:2]) @ (1, 1j)) * np.exp(-1j * box[4])
        assert box[4] == pytest.approx(boxes[row, 4], abs=1e-5)
        assert np.allclose(
            [own.real.max(), own.imag.max(), -own.real.min(), -own.imag.min()], [*box[2:4] / 2] * 2, atol=0.01
        )
        assert np.allclose(upright, [*points.min(0), *points.max(0)], atol=0.01)
        assert area == pytest.approx(parts[row][0], abs=0.05)


def test_two_cuts_equal_one_and_a_corner_that_stuck_out_does_not_return():
    pipe = pipe_of(drawn_boxes(200))
    cut = pipe.crop(top=40, left=60, height=50, width=60)
    twice = only(cut.crop(top=10, left=10, height=30, width=40).drop_slivers(min_visible=0.3)).instances
    once = only(pipe.crop(top=50, left=70, height=30, width=40).drop_slivers(min_visible=0.3)).instances
    assert twice.labels.tolist() == once.labels.tolist()
    assert np.allclose(twice.rotated_boxes, once.rotated_boxes, atol=0.01)
    assert min(corners(box)[:, 0].min() for box in only(cut).instances.rotated_boxes) < -5
    assert len(only(cut.pad_sides(left=20).crop(top=0, left=0, height=50, width=20)).instances) == 0


def painted(box, key):
    ys, xs = np.indices(SHAPE) + 0.5
    own = (xs - box[0] + 1j * (ys - box[1])) * np.exp(-1j * box[4])
    inside = (abs(own.real) < box[2] / 2) & (abs(own.imag) < box[3] / 2)
    return sample_of(box[None], key).replace(semantic=inside.astype(np.uint8))


BENT = {
    "perspective": lambda pipe: pipe.random_perspective(distortion=0.4),
    "elastic": lambda pipe: pipe.random_elastic(),
    "grid": lambda pipe: pipe.random_grid_distortion(),
    "mosaic": lambda pipe: pipe.mosaic(height=200, width=260).random_affine(degrees=40, shift=0.1),
    "cutmix": lambda pipe: pipe.cutmix(),
    "tiles": lambda pipe: pipe.tiles(height=64, width=64).random_symmetry(),
}


@pytest.mark.parametrize("name", BENT)
def test_boxes_hold_their_pixels_and_little_else(name):
    samples = [painted(box, str(row)) for row, box in enumerate(drawn_boxes(12))]
    held = real = 0
    for sample in BENT[name](ss.sources.samples(samples).seed(1)):
        ys, xs = np.indices(sample.semantic.shape) + 0.5
        near, inside = np.zeros((2, *xs.shape), bool)
        for x, y, width, height, angle in sample.instances.rotated_boxes:
            own = (xs - x + 1j * (ys - y)) * np.exp(-1j * angle)
            beyond = np.maximum(abs(own.real) - width / 2, abs(own.imag) - height / 2)
            near, inside = near | (beyond < 1.5), inside | (beyond < 0)
        assert near[sample.semantic == 1].all()
        held, real = held + inside.sum(), real + (sample.semantic == 1).sum()
    assert held < (1.5 if name == "elastic" else 1.35) * real


def test_a_perspective_is_undone_roughly():
    boxes = drawn_boxes(20)
    batch = only(pipe_of(boxes).seed(0).random_perspective(distortion=0.1).batch(1))
    (restored,) = batch.restore_rotated_boxes([batch.instances[0].rotated_boxes])
    assert max(distance(corners(a), corners(b)) for a, b in zip(restored, boxes, strict=True)) < 3


def test_they_are_stored_padded_and_drawn():
    sample = sample_of(np.float32([(80, 60, 100, 10, np.pi / 4)]))
    assert np.array_equal(pickle.loads(pickle.dumps(sample)).instances.rotated_boxes, sample.instances.rotated_boxes)
    batch = only(ss.sources.samples([sample, sample_of([], "b")]).random_elastic().rotate(5).batch(2))
    assert batch.pad_instances().rotated_boxes.shape == (2, 1, 5)
    assert [one.shape for one in batch.restore_rotated_boxes([i.rotated_boxes for i in batch.instances])] == [
        (1, 5),
        (0, 5),
    ]
    upright = sample.replace(instances=sample.instances.replace(rotated_boxes=None))
    assert not np.array_equal(np.asarray(sample.show()), np.asarray(upright.show()))


def test_replacing_them_renews_the_upright_boxes():
    instances = sample_of(drawn_boxes(1)).instances
    assert np.allclose(instances.replace(rotated_boxes=[(10, 20, 8, 4, np.pi / 2)]).boxes, [(8, 16, 12, 24)])
    in_batch = only(pipe_of(drawn_boxes(1)).batch(1)).instances[0]
    assert in_batch.replace(rotated_boxes=torch.tensor([(10.0, 20, 8, 4, 0)])).boxes.tolist() == [[6, 18, 14, 22]]


@pytest.mark.parametrize(
    ("box", "words"), [((1, 2, 3, 4), "N, 5"), ((1, 2, -3, 4, 0), "below 0"), ((1, 2, 3, 4, 45), "degrees")]
)
def test_bad_boxes_are_refused(box, words):
    with pytest.raises(ValueError, match=words):
        ss.Instances(None, [0], rotated_boxes=[box])


def test_a_reflected_border_is_refused():
    with pytest.raises(ValueError, match="border='pad'"):
        only(pipe_of(drawn_boxes(1)).rotate(10, border="reflect"))
