"""Chains with warps against step-by-step rendering and a plain slow version, and what follows them."""

import hashlib
import pickle

import numpy as np
import pytest
import torch
from chains import build, colors, geometric, sides, step, warps
from hypothesis import given, settings
from hypothesis import strategies as st
from support import noise, one

import streamseg as ss
from streamseg._loading.processes.pickling import dumps_job
from streamseg._rendering.moves import moves_from_plain, moves_to_plain, trace

chains = st.lists(warps | geometric, min_size=1, max_size=5)
gentle_sizes = (
    step("random_resize", scale=st.just((0.4, 1.6)))
    | step("random_flip")
    | step("random_zoom_out", scale=st.just((1, 1.5)))
)
seeds = st.integers(0, 99)


def rendered(sample):
    return sample.replace(image=sample.image, semantic=sample.semantic)


def places(height, width):
    """An image of each pixel's own centre."""
    return np.indices((height, width), np.float32)[::-1].transpose(1, 2, 0) + np.float32(0.5)


@settings(max_examples=300)
@given(sides, sides, chains, seeds, st.booleans())
def test_labels_and_padding_equal_step_by_step(height, width, chain, seed, channels_last):
    chain = [(name, given | {"fill": 0} if "fill" in given else given) for name, given in chain]
    source = one(image=np.full((height, width, 3), 200, np.uint8), semantic=noise(height, width, high=5)).seed(seed)
    fused = build(source, chain).batch(1, stride=8, channels_last=channels_last)[0]
    plain = build(source, chain, rendered).batch(1, stride=8)[0]
    assert torch.equal(fused.semantic, plain.semantic)
    assert torch.equal(fused.images.mask, fused.semantic == 255)
    assert fused.meta == plain.meta
    # A resampling blends pixels with any padding before it, unless it merges with the move that made that.
    moves = fused.histories[0].geometry.moves
    if sum(not move.is_exact for move in moves) < 2:
        assert torch.equal(fused.images.tensors, plain.images.tensors)
    if all(move.is_exact for move in moves[1:]):
        assert torch.equal(fused.images.tensors[:, 0] == 0, fused.images.mask)


@settings(max_examples=300)
@given(st.lists(warps | gentle_sizes, min_size=1, max_size=4), seeds)
def test_blocks_that_are_judged_whole_equal_their_traced_pixels(chain, seed):
    labels = noise(4, 5, high=4, seed=seed).repeat(41, 0).repeat(43, 1)
    labels.flat[:: 1009 + seed] = 7
    sample = build(one(image=np.full((*labels.shape, 3), 200, np.uint8), semantic=labels).seed(seed), chain)[0]
    rows, columns = trace(sample.geometry.moves, sample.geometry.shape)
    rows = rows[:, None] if rows.ndim == 1 else rows
    expected = np.where((rows < 0) | (columns < 0), 255, labels[rows, columns])
    assert np.array_equal(sample.semantic, expected)
    assert np.array_equal(sample.geometry.padding(), expected == 255)


gentle = st.one_of(
    step(
        "random_affine", degrees=st.just(180), scale=st.just((0.9, 1.3)), shift=st.just(0.1), border=st.just("reflect")
    ),
    step("random_perspective", distortion=st.just(0.2), border=st.just("symmetric")),
    step("random_elastic", magnitude=st.just(1), sigma=st.just(8), border=st.just("reflect")),
    step("random_grid_distortion"),
    step("random_symmetry"),
    step("random_resize", scale=st.just((0.8, 1.5))),
    step("random_crop", height=st.just(40), width=st.just(50)),
    step("random_flip"),
)


@settings(max_examples=150)
@given(st.lists(gentle, min_size=2, max_size=5), seeds)
def test_merged_resamplings_show_the_same_places_as_separate_ones(chain, seed):
    source = one(image=places(60, 70), semantic=noise(60, 70)).seed(seed)
    difference = np.abs(build(source, chain)[0].image - build(source, chain, rendered)[0].image)
    assert np.median(difference) < 0.05
    assert difference.max() < 2  # at edges and creases


def plain_warp(image, matrix, shape, fill):
    out = np.full((*shape, image.shape[2]), fill, np.float64)
    for y, x in np.ndindex(shape):
        u, v, depth = np.linalg.solve(matrix, (x + 0.5, y + 0.5, 1))
        if depth > 0 and 0 <= u / depth < image.shape[1] and 0 <= v / depth < image.shape[0]:
            down, across = (
                np.maximum(1 - np.abs(np.arange(size) - np.clip(at / depth - 0.5, 0, size - 1)), 0)
                for at, size in ((v, image.shape[0]), (u, image.shape[1]))
            )
            out[y, x] = np.einsum("i,j,ijc->c", down, across, image)
    return out


@settings(max_examples=60)
@given(sides, sides, seeds, st.sampled_from([("u1", 3), ("u1", 1), ("u2", 5), ("f4", 2), ("f8", 3)]))
def test_a_warp_equals_a_plain_slow_one(height, width, seed, kind):
    image, random = noise(height, width, kind[1], dtype=kind[0]), np.random.default_rng(seed)
    matrix = np.eye(3) + random.normal(0, [(0.3, 0.3, 3), (0.3, 0.3, 3), (0.005, 0.005, 0)])
    ours = one(image=image).warp(matrix, height=19, width=35, fill=7, antialias=False)[0].image
    assert ours.dtype == image.dtype
    tolerance = {"f4": 1e-3, "f8": 1e-9}.get(kind[0], 0.52)
    assert np.abs(ours - plain_warp(image, matrix, (19, 35), 7)).max() <= tolerance


def test_drawn_resamplings_merge_and_so_stay_sharp():
    image = noise(40, 40, 3)
    there_and_back = one(image=image).random_rotate((20, 20), expand=True).flip().rotate(20).flip()
    assert np.array_equal(there_and_back.center_crop(height=40, width=40)[0].image[1:-1, 1:-1], image[1:-1, 1:-1])


def test_shrinking_antialiases_unless_told_not_to():
    board = one(image=(np.indices((90, 90)).sum(0) % 2 * 255).astype(np.uint8))
    smooth, sharp = (board.affine(scale=0.3, degrees=10, antialias=on)[0].image[38:52, 38:52] for on in (True, False))
    assert np.ptp(smooth) < 20 < 100 < np.ptp(sharp)


fixed = st.one_of(
    step("resize", height=sides, width=sides),
    step("rotate", degrees=st.floats(-90, 90), border=st.sampled_from(["pad", "reflect"])),
    step("affine", scale=st.sampled_from([0.3, 1.7])),
    step("grid_distortion", columns=st.just((1, 2))),
    step("perspective", target=st.just(((0.1, 0), (0.9, 0.2), (1, 1), (0, 0.8)))),
    step("transpose"),
    step("flip"),
)


@settings(max_examples=100)
@given(st.lists(fixed, min_size=1, max_size=3), st.lists(warps, min_size=1, max_size=2), seeds)
def test_a_cache_changes_no_pixel(tmp_path_factory, before, after, seed):
    head = build(one(image=noise(33, 38, 3), semantic=noise(33, 38)).seed(seed), before)
    expected, cached = build(head, after)[0], build(head.cache(tmp_path_factory.mktemp("cache")), after)
    for sample in (cached[0], cached[0]):
        assert np.array_equal(sample.image, expected.image)
        assert np.array_equal(sample.semantic, expected.semantic)
        assert sample.meta == expected.meta


@settings(max_examples=100)
@given(sides, sides, st.lists(warps | geometric | colors, max_size=5), seeds)
def test_neither_a_look_nor_a_trip_to_a_worker_changes_a_pixel(height, width, chain, seed):
    def look(sample):
        assert sample.image.shape[:2] == sample.semantic.shape
        return sample

    source = one(image=noise(height, width, 3), semantic=noise(height, width)).seed(seed)
    expected = build(source, chain)[0]
    for between in (look, lambda sample: pickle.loads(dumps_job(sample))):
        assert np.array_equal(build(source, chain, between)[0].image, expected.image)
    assert moves_from_plain(moves_to_plain(expected.geometry.moves)) == expected.geometry.moves


BENDS = {
    "random_symmetry": {},
    "random_perspective": {"distortion": 0.3},
    "random_elastic": {"magnitude": 3, "sigma": 12},
    "random_grid_distortion": {},
}
BOX = (30, 20, 70, 50)


def annotated():
    labels = np.zeros((80, 100), np.uint8)
    labels[20:50, 30:70] = 1
    keypoints = [[(35, 25, 2), (60, 45, 2)]]
    objects = ss.Instances([BOX], [1], keypoints=keypoints, mirror_order=(1, 0), areas=[1200.0])
    return ss.Sample(image=places(80, 100), semantic=labels, instances=objects)


def place_at(image, points):
    """Where the points of a moved `places` image came from."""
    grid = torch.tensor(np.asarray(points) * 2 / image.shape[1::-1] - 1).float().reshape(1, 1, -1, 2)
    planes = torch.tensor(image).permute(2, 0, 1)[None]
    return torch.nn.functional.grid_sample(planes, grid, align_corners=False)[0, :, 0].T.numpy()


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("name", BENDS)
def test_every_kind_of_field_follows(name, seed):
    sample = annotated()
    flow = ss.Dense(np.full((80, 100, 2), (0.5, 0.25), np.float32), vectors=True)
    sample = sample.with_extras(flow=flow, lane=ss.Polylines([[(20, 40), (80, 40)]]))
    masked = sample.replace(instances=sample.instances.replace(masks=sample.semantic[None]))
    for given_sample in (sample, masked):
        moved = getattr(ss.sources.samples([given_sample]).seed(seed), name)(**BENDS[name])[0]
        rows, columns = np.nonzero(moved.semantic == 1)
        tight = columns.min(), rows.min(), columns.max() + 1, rows.max() + 1
        assert moved.instances.boxes[0] == pytest.approx(tight, abs=1.5)
        assert moved.instances.areas[0] == pytest.approx(len(rows), rel=0.04)
    assert np.array_equal(moved.instances.masks[0], moved.semantic == 1)
    order = slice(None, None, -1 if any(move.mirrors for move in moved.geometry.moves) else 1)
    assert place_at(moved.image, moved.instances.keypoints[0, order, :2]) == pytest.approx(
        sample.instances.keypoints[0, :, :2], abs=0.15
    )
    (lane,) = moved.extras["lane"].lines
    assert np.abs(place_at(moved.image, (lane[1:] + lane[:-1]) / 2)[:, 1] - 40).max() < 0.3
    starts = np.column_stack([columns, rows]) + 0.5
    steps = place_at(moved.image, starts + moved.extras["flow"].array[rows, columns]) - moved.image[rows, columns]
    assert np.abs(steps - (0.5, 0.25)).mean() < 0.02
    assert (moved.meta.matrix is None) == (name != "random_symmetry")
    assert moved.show().size > (0, 0)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", BENDS)
def test_predictions_are_restored(name, seed):
    sample = annotated()
    batch = getattr(ss.sources.samples([sample]).seed(seed).flip(), name)(**BENDS[name]).batch(1, stride=32)[0]
    inner = np.s_[12:-12, 12:-12]
    assert (
        np.abs(batch.restore_dense(batch.images.tensors)[0].permute(1, 2, 0).numpy() - sample.image)[inner].max() < 0.2
    )
    assert (batch.restore_dense(batch.semantic)[0].numpy() != sample.semantic)[inner].mean() < 0.02
    objects = batch.instances[0]
    assert batch.restore_boxes([objects.boxes])[0][0].tolist() == pytest.approx(BOX, abs=9)
    restored = batch.restore_keypoints([objects.keypoints], mirror_order=(1, 0))[0]
    assert restored.numpy() == pytest.approx(sample.instances.keypoints, abs=1e-3)


def test_a_reflected_border_refuses_what_it_would_copy_and_mirrors_vectors():
    lines = ss.Sample(image=noise(9, 9, 3), extras={"lane": ss.Polylines([[(1, 1), (5, 5)]])})
    for sample in (annotated(), lines):
        with pytest.raises(ValueError, match="copies of objects"):
            ss.sources.samples([sample]).rotate(10, border="reflect")[0]
    flow = one(extras={"flow": ss.Dense(np.ones((2, 3, 2), np.float32), vectors=True)})
    moved = flow.pad_sides(left=2, border="symmetric")[0].extras["flow"].array
    assert moved[0] == pytest.approx(np.array([(-1, 1)] * 2 + [(1, 1)] * 3))


def test_an_object_beyond_the_horizon_is_cut_off():
    objects = ss.Instances([(40, 0, 60, 6), (45, 40, 55, 50)], [0, 1])
    ground = [(0.35, 0.35), (0.65, 0.35), (1, 0.7), (0, 0.7)]
    sample = one(image=noise(100, 100, 3), instances=objects).perspective(source=ground)[0]
    assert (sample.instances.labels.tolist(), sample.meta.dropped) == ([1], {"cut_off": 1})


def test_a_camera_follows_a_turn_and_refuses_a_distortion():
    camera = np.array([(10.0, 0, 4, 0), (0, 10, 3, 0), (0, 0, 1, 0)])
    source = one(image=noise(8, 9, 3), points=np.array([(0.1, 0.2, 1)], np.float32), lidar_to_image=camera)
    assert source.quarter_turn()[0].lidar_to_image @ (0.1, 0.2, 1, 1) == pytest.approx((5, 4, 1))
    with pytest.raises(ValueError, match="calibration no longer holds"):
        source.random_elastic().batch(1)[0]


def test_slivers_go_by_all_that_was_cut_off(tmp_path):
    objects = ss.Instances([(0, 0, 10, 10), (4, 4, 8, 8), (5, 2, 9, 2.5)], [0, 1, 2])
    cut = one(image=noise(10, 10, 3), instances=objects).crop(top=0, left=4, height=10, width=6).cache(tmp_path)
    cut = cut.resize(scale=2).crop(top=0, left=0, height=16, width=12)  # 0.6 × 0.8 of the first is left

    def kept(**limits):
        return cut.drop_slivers(**limits)[0].instances.labels.tolist()

    assert (kept(min_visible=0.48), kept(min_visible=0.49)) == ([0, 1, 2], [1, 2])
    assert (kept(min_size=2), kept(min_area=65), kept(max_aspect=1.2)) == ([0, 1], [0], [1])
    assert cut.drop_slivers(min_area=65)[0].meta.dropped == {"slivers": 2}


FROZEN = {
    "random_quarter_turn": ({}, "ee95e020fb"),
    "random_symmetry": ({}, "0be59289a5"),
    "random_transpose": ({}, "2cdf6ec238"),
    "random_affine": ({"degrees": 20, "scale_y": (0.5, 2), "shift": 0.1, "rule": "albumentations"}, "93b72ba8e2"),
    "random_perspective": ({}, "ada77a3fa1"),
    "random_elastic": ({}, "63fd7ec78f"),
    "random_grid_distortion": ({}, "c5e430bc40"),
    "random_pad": ({"height": 99, "width": 120}, "833a9d8fbf"),
    "random_zoom_out": ({}, "c65d8ff2d2"),
    "random_iou_crop": ({}, "d0f78dc60d"),
}


def drawn_digest(name):
    samples = getattr(ss.sources.samples([annotated()]).repeat(6).seed(5), name)(**FROZEN[name][0])
    facts = [(s.meta.pad_shape, s.instances.boxes.astype(float).round(1).tolist()) for s in samples]
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:10]


@pytest.mark.parametrize("name", FROZEN)
def test_draws_are_frozen(name):
    assert drawn_digest(name) == FROZEN[name][1]
