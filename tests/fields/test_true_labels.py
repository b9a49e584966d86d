"""A label stays true of its pixels or its points, or the step is refused."""

import itertools
import math
import random

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.spatial.transform import Rotation
from support import labelled, noise, one, save

import streamseg as ss
from streamseg._rendering.moves import Window


def cloud(count=40, **fields):
    points = np.random.default_rng(1).normal(size=(count, 4)).astype(np.float32)
    return ss.Sample("a", points=points, point_labels=np.arange(count), **fields)


@pytest.mark.parametrize("rows", [39 - np.arange(40), np.r_[1, 0, 2:40], np.random.default_rng(0).integers(0, 40, 40)])
def test_labelled_points_in_another_order_are_refused_or_followed(rows):
    sample = cloud(extras={"number": ss.PerPoint(np.arange(40))})
    with pytest.raises(ValueError, match="select_points"):
        sample.replace(points=sample.points[rows] * (1, 1, 1, 2))
    both = sample.replace(points=sample.points[rows], point_labels=rows)
    assert both.extras["number"].array.tolist() == both.point_labels.tolist() == rows.tolist()
    batch = ss.sources.samples([both]).batch(1)[0]
    (restored,), (truth,) = batch.restore_points(batch.points.labels), batch.original_point_labels
    assert torch.equal(restored[rows], truth[rows])


def test_unlabelled_points_in_another_order_are_restored_and_a_symmetric_move_can_be_vouched_for():
    sample = cloud().replace(point_labels=None)
    batch = ss.sources.samples([sample.replace(points=sample.points[::-1])]).batch(1)[0]
    assert np.array_equal(batch.restore_points(batch.points.features)[0], sample.points)
    pair = ss.Sample(points=[[1, 0, 0], [-1, 0, 0]], point_labels=[1, 2], extras={"own": ss.PerPoint([1, 2])})
    mirrored = pair.replace(points=-pair.points, point_labels=pair.point_labels)
    assert mirrored.point_labels.tolist() == mirrored.extras["own"].array.tolist() == [1, 2]


@pytest.mark.parametrize("value", [np.zeros((40, 3)), torch.zeros(40)], ids=["array", "tensor"])
def test_an_unmarked_array_with_a_row_for_each_point_is_refused(value):
    pipe = ss.sources.samples([cloud(extras={"colours": value})])
    for chosen in (pipe.shuffle_points(), pipe.filter_range((-1,) * 3 + (1,) * 3), pipe.subsample_points(5)):
        with pytest.raises(ValueError, match=r"extras\['colours'\].*PerPoint"):
            chosen[0]
    assert pipe.rotate_points(1).map(lambda s: s.with_extras(colours=[value])).shuffle_points()[0].extras["colours"]


def test_per_point_rows_must_fit_and_go_with_points_that_are_not_finite():
    with pytest.raises(ss.DataError, match=r"39 rows.*40 points"):
        cloud(extras={"weight": ss.PerPoint(np.ones(39))})
    sample = ss.Sample(points=[[0, 0, 0], [np.nan, 0, 0], [2, 0, 0]], extras={"x": ss.PerPoint([0, 1, 2])})
    assert sample.extras["x"].array.tolist() == [0, 2]


def test_scaling_asks_what_vectors_of_other_lengths_mean():
    def doubled(**options):
        return one(points=[[1, 0, 0]], extras={"v": ss.PerPoint([[0.0, 3, 0]], True, **options)}).scale_points(2)[0]

    assert [doubled(scales=scales).extras["v"].array[0, 1] for scales in (True, False)] == [6, 3]
    with pytest.raises(ValueError, match="scales="):
        doubled()


@pytest.mark.parametrize("names", [("normal_x", "normal_y", "normal_z"), ("Nx", "Ny", "Nz")])
def test_normals_in_a_file_turn_and_keep_their_length(tmp_path, names):
    rows = np.random.default_rng(0).normal(size=(9, 7)).astype(np.float32)
    np.save(tmp_path / "a.npy", rows)
    pipe = ss.sources.point_clouds(tmp_path, columns=("x", "y", "z", "intensity", *names)).decode()
    points = pipe.rotate_points(0.7).scale_points(3).translate_points((1, 2, 3)).flip_points("x")[0].points
    assert np.allclose(points[:, 4:], Rotation.from_euler("z", 0.7).apply(rows[:, 4:]) * (-1, 1, 1), atol=1e-5)
    assert np.array_equal(points[:, 3], rows[:, 3])


def test_perturbed_objects_turn_their_own_vectors_alone():
    points = np.array([[0.5, 0, 0.5], [9, 9, 0.5]])
    extras = {"ahead": ss.PerPoint(np.array([[1.0, 0, 0]] * 2), True)}
    sample = one(
        points=points, instances3d=ss.Instances3d([[0, 0, 0, 2, 2, 1, 0]], [0]), extras=extras
    ).perturb_objects()[0]
    yaw = sample.instances3d.boxes[0, 6]
    assert abs(yaw) > 0.01
    assert np.allclose(sample.extras["ahead"].array, [[math.cos(yaw), math.sin(yaw), 0], [1, 0, 0]], atol=1e-6)


def test_dense_normals_turn_but_never_stretch_and_a_fill_stays():
    normals = np.tile(np.float32([0.6, 0, 0.8]), (4, 4, 1))
    pipe = (
        one(extras={"n": ss.Dense(normals, fill=-1, vectors=True)}).resize(height=8, width=12).pad(height=9, width=12)
    )
    found = pipe.rotate(90, expand=True).flip("vertical")[0].extras["n"].array
    assert np.allclose(found[:, :8], (0, 0.6, 0.8))
    assert (found[:, 8] == -1).all()
    with pytest.raises(ValueError, match="floats with 2 or 3 channels"):
        ss.Dense(noise(4, 4, 3), vectors=True)


@given(st.lists(st.tuples(st.integers(-9, 29), st.integers(-9, 29)), min_size=2, max_size=6))
def test_clipped_lines_are_as_long_as_what_lies_inside(points):
    line = np.array(points) + 0.25
    clipped = ss.Polylines([line]).moved(Window((20, 20), (20, 20), 0, 0))
    fractions, inside = (np.arange(2000)[:, None] + 0.5) / 2000, 0
    for start, end in itertools.pairwise(line):
        walked = start + fractions * (end - start)
        inside += ((walked >= 0) & (walked <= 20)).all(1).mean() * np.linalg.norm(end - start)
    assert sum(np.linalg.norm(np.diff(own, axis=0), axis=1).sum() for own in clipped.lines) == pytest.approx(
        inside, abs=0.15
    )


def test_a_mirror_of_keypoints_needs_their_pairs():
    def posed(count=2, **options):
        keypoints = [[[1 + n, 1, 2] for n in range(count)]]
        return one(image=noise(8, 8, 3), instances=ss.Instances([[0, 0, 8, 8]], [0], keypoints=keypoints, **options))

    for pipe in (posed().flip("vertical"), posed().map(lambda sample: sample.warp([[0, 1, 0], [1, 0, 0]]))):
        with pytest.raises(ValueError, match="mirror_order="):
            pipe[0]
    told = posed().map(lambda sample: sample.replace(instances=sample.instances.replace(mirror_order=[1, 0])))
    unmirrored = posed().flip("diagonal"), posed(1).flip(), told.flip()
    assert [pipe[0].instances.keypoints[0, :, 0].tolist() for pipe in unmirrored] == [[7, 6], [7], [6, 7]]
    batch, predicted = one(image=noise(8, 8, 3)).flip().batch(1)[0], torch.tensor([[[[6.0, 1], [7, 1]]]])
    with pytest.raises(ValueError, match="mirror_order="):
        batch.restore_keypoints(predicted)
    assert batch.restore_keypoints(predicted, mirror_order=[1, 0])[0][0, :, 0].tolist() == [1, 2]


@pytest.mark.parametrize(("scale", "degrees"), [(0.5, 0), (0.3, 30), (0.11, -75)])
def test_a_warp_that_shrinks_equals_a_smooth_resize_and_a_turn(scale, degrees):
    image = np.where(noise(400, 400, 1, high=2), 255, 0).astype(np.uint8)
    image[:, 200:] //= 4
    sample = one(image=image, extras={"copy": ss.Dense(image, "bilinear")}).affine(scale=scale, degrees=degrees)[0]
    side = round(400 * scale)
    small = np.array(Image.fromarray(image[..., 0]).resize((side, side), Image.Resampling.BILINEAR))
    matrix = np.array(sample.meta.matrix)
    linear = matrix[:, :2] * 400 / side
    expected = cv2.warpAffine(small, np.c_[linear, matrix[:, 2] + linear.sum(1) / 2 - 0.5], (400, 400))
    middle = np.s_[200 - side // 4 : 200 + side // 4, 200 - side // 4 : 200 + side // 4]
    assert np.abs(sample.image[middle][..., 0] - expected[middle].astype(int)).mean() < 2
    assert np.array_equal(sample.extras["copy"].array, sample.image)


@pytest.mark.parametrize("size", [(20, 25), (10, 13)])
def test_a_prediction_that_lacks_the_padding_is_refused_at_any_stride(size):
    batch = one(image=noise(80, 100, 3)).batch(1, stride=64)[0]
    with pytest.raises(ValueError, match="without the padding"):
        batch.restore_dense(torch.zeros(1, 2, *size))
    for spanning in ((32, 32), (33, 33), (28, 28), (7, 50)):
        assert batch.restore_dense(torch.zeros(1, 2, *spanning))[0].shape == (2, 80, 100)


def test_tiles_show_an_image_that_was_rewritten(tmp_path):
    tiles = labelled(tmp_path, np.zeros((8, 8), np.uint8), num_classes=2).resize(scale=2).tiles(height=8, width=8)
    assert {tile.image.max() for tile in tiles} == {0}
    save(tmp_path / "images/a.png", np.full((8, 8, 3), 9, np.uint8))
    assert {tile.image.max() for tile in tiles} == {9}


OWN = np.random.default_rng(0)
DRAWS = {
    "python": lambda: random.random(),
    "rarely": lambda: random.random() < 0.15,
    "a kept generator": lambda: OWN.random(),
    "a new generator": lambda: np.random.default_rng().random(),
}


@pytest.mark.parametrize("name", DRAWS)
def test_a_cache_refuses_a_map_that_draws(tmp_path, name):
    random.seed(0)
    draw = DRAWS[name]
    pipe = ss.sources.samples([ss.Sample() for _ in range(60)]).map(lambda sample: sample.with_extras(value=draw()))
    with pytest.raises(ValueError, match="draws at random"):
        list(pipe.cache(tmp_path))


def test_a_cache_takes_a_map_that_seeds_its_generator_by_the_sample(tmp_path):
    pipe = one(key="7").map(lambda sample: sample.with_extras(value=np.random.default_rng(int(sample.key)).random()))
    assert [pipe.cache(tmp_path)[0].extras["value"] for _ in range(2)] == [np.random.default_rng(7).random()] * 2


def test_a_foreign_transform_that_clips_a_normalised_image_is_refused():
    v2 = pytest.importorskip("torchvision.transforms.v2")
    pipe, brighter = one(image=noise(16, 16, 3)), ss.interop.from_torchvision(v2.ColorJitter((1.1, 1.1)))
    with pytest.raises(ValueError, match="before normalize"):
        pipe.normalize().apply(brighter)[0]
    assert pipe.normalize(0, 255).apply(brighter)[0].image.max() == 1
    mirrored = pipe.normalize().apply(ss.interop.from_torchvision(v2.RandomHorizontalFlip(1)))
    assert np.array_equal(mirrored[0].image, pipe.normalize().flip()[0].image)


def test_decode_reads_a_sample_that_names_only_a_cloud_and_leaves_other_files(tmp_path):
    noise(6, 5, dtype=np.float32).tofile(tmp_path / "a.pcd.bin")
    assert one(path=tmp_path / "a.pcd.bin").decode()[0].points.shape == (6, 5)
    assert one(path=tmp_path / "notes.json").decode()[0].image is None
