"""Pending work on clouds, and the steps and recipes for rooms, against plain versions of each."""

import itertools
import math
import pickle

import numpy as np
import pytest
import torch
from chains import build, step
from hypothesis import given, settings
from hypothesis import strategies as st
from support import one

import streamseg as ss
from streamseg._kernels.points import box_of_points
from streamseg._rendering.points import shuffled_rows
from streamseg._steps.point_noise import ElasticPoints

NAMES = ("red", "green", "blue", "nx", "ny", "nz", "number")


def ball(count=600, seed=0):
    """Points on a sphere about the origin. Each has its own number, which its label and its `twin` tell too."""
    rng, numbers = np.random.default_rng(seed), np.arange(count) + 10000 * seed
    normals = rng.normal(size=(count, 3))
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    columns = dict(zip(NAMES, [*rng.integers(40, 200, (3, count)), *normals.T, numbers], strict=True))
    sample = ss.Sample(str(seed), points=normals, point_labels=numbers % 7, extras={"twin": ss.PerPoint(numbers)})
    return sample.with_columns(**columns)


def balls(count=600):
    return ss.sources.samples([ball(count, seed) for seed in range(3)])


def column(sample, *names):
    return sample.points[:, [sample.columns.index(name) for name in names]]


rigid = st.one_of(
    step(
        "random_rotate_points",
        radians=st.just((-3, 3)),
        axis=st.sampled_from(["x", "y", "z", (1, -2, 0.5)]),
        about=st.sampled_from(["origin", "middle"]),
    ),
    step("random_flip_points", axis=st.sampled_from("xy")),
    step("random_scale_points", factor=st.just((0.7, 1.5))),
    step("random_translate_points", std=st.just(0.3)),
    step("center_points", z=st.sampled_from(["bottom", "middle", None])),
    step("shuffle_points"),
    step("drop_points", share=st.sampled_from([0, 0.3])),
    step("filter_range", point_cloud_range=st.just((-9, -9, -0.7, 9, 0.8, 9))),
    step("random_grid_sample_points", size=st.just(0.2)),
    step("random_sphere_crop", share=st.just(0.7)),
    step("random_point_colors"),
    step("select_columns", names=st.permutations(NAMES)),
)
others = st.one_of(
    step("random_jitter_points", std=st.just(0.01)),
    step("random_elastic_points", spacing=st.just(0.5), magnitude=st.just(0.4)),
    step("mix3d"),
    step("polar_mix", classes=st.just([1, 2])),
)


def looked_at(sample):
    assert sample.points.shape[1] == len(sample.columns)
    return pickle.loads(pickle.dumps(sample))


@settings(max_examples=60)
@given(st.lists(rigid, max_size=7), st.integers(0, 99))
def test_normals_point_away_from_the_centre_after_any_moves_and_choices(chain, seed):
    sample = build(balls().seed(seed), chain)[0]
    before = ball().select_points(sample.extras["twin"].array)
    if len(before.points) > 20:
        fit = np.linalg.lstsq(np.c_[before.points[:, :3], np.ones(len(before.points))], sample.points[:, :3])[0]
        outward = sample.points[:, :3] - fit[3]
        assert np.allclose(column(sample, *NAMES[3:6]), outward / np.linalg.norm(outward, axis=1)[:, None], atol=1e-3)


@settings(max_examples=60)
@given(st.lists(rigid | others, max_size=5), st.integers(0, 99))
def test_labels_stay_with_their_points_and_looking_between_steps_changes_nothing(chain, seed):
    chain = sorted(chain, key=lambda one: one[0] != "polar_mix")  # it is refused after grid sampling
    lazy, eager = (build(balls().seed(seed), chain, between).batch(2)[0] for between in (None, looked_at))
    points = lazy.points
    numbers = points.features[:, points.columns.index("number")].long()
    assert torch.equal(points.features, eager.points.features)
    assert torch.equal(points.labels, numbers % 7)
    assert torch.equal(lazy.extras["twin"], numbers)
    assert np.allclose(points.features[:, list(map(points.columns.index, NAMES[3:6]))].norm(dim=1), 1, atol=1e-4)
    restored = lazy.restore_points(numbers, fill=-1)[0]
    assert torch.equal(restored, eager.restore_points(numbers, fill=-1)[0])
    if all(name != "random_grid_sample_points" for name, _ in chain):
        assert torch.equal(restored[restored >= 0], torch.arange(600)[restored >= 0])


def test_the_shuffle_is_numpys():
    for count in (*range(20), 255, 256, 257, 4097, 70000):
        assert np.array_equal(
            shuffled_rows(count, seed := count**11 % 2**128), np.random.default_rng(seed).permutation(count)
        )


def test_each_point_gets_the_first_box_that_holds_it():
    rng = np.random.default_rng(0)
    points = rng.uniform(-12, 12, (4000, 3)).astype(np.float32)
    for count in (0, 1, 30):
        boxes, expected = rng.uniform([-9, -9, -9, 1, 1, 1, -3], [9, 9, 0, 9, 4, 9, 3], (count, 7)), np.full(4000, -1)
        for row, (x, y, z, length, width, height, yaw) in reversed(list(enumerate(boxes))):
            local, rise = (points[:, 0] - x + 1j * (points[:, 1] - y)) * np.exp(-1j * yaw), points[:, 2] - z
            expected[(abs(local.real) < length / 2) & (abs(local.imag) < width / 2) & (rise > 0) & (rise < height)] = (
                row
            )
        points.flags.writeable = False
        assert np.array_equal(box_of_points(points, boxes), expected)


def test_worked_turns_and_centring():
    pipe = one(points=np.array([[1, 2, 3], [3, 6, 5]]))
    assert pipe.rotate_points(math.pi / 2, axis="x")[0].points[0] == pytest.approx([1, -3, 2])
    assert pipe.rotate_points(math.pi / 2, axis="y")[0].points[0] == pytest.approx([3, 2, -1])
    assert pipe.rotate_points(math.tau / 3, axis=(2, 2, 2))[0].points[0] == pytest.approx([3, 1, 2])
    assert pipe.rotate_points(math.pi, about="middle")[0].points[0] == pytest.approx([3, 6, 3])
    firsts = [pipe.center_points(z=z)[0].points[0].tolist() for z in ("bottom", "middle", None)]
    assert firsts == [[-1, -2, 0], [-1, -2, -1], [-1, -2, 3]]


def test_velocities_and_vectors_follow_and_what_cannot_is_refused():
    boxes, flow = ss.Instances3d([[1, 2, 3, 4, 2, 1, 0, 5, 6]], [0]), ss.PerPoint([[0.0, 2, 0]], True, scales=False)
    boxed, flowing = one(points=np.eye(3), instances3d=boxes), one(points=np.eye(1, 3), extras={"flow": flow})
    turned = boxed.center_points().rotate_points(math.pi / 2, axis=(0, 0, -1), about="middle")[0]
    assert turned.instances3d.boxes[0] == pytest.approx([1.5, -0.5, 3, 4, 2, 1, -math.pi / 2, 6, -5])
    tilted = flowing.scale_points(3).rotate_points(math.pi / 2, axis="x")
    assert tilted[0].extras["flow"].array[0] == pytest.approx([0, 0, 2])
    for refused, reason in [
        (lambda: boxed.rotate_points(0.1, axis="x")[0], "cannot tilt"),
        (lambda: tilted.batch(1)[0].restore_boxes3d([torch.ones(1, 7)]), "another axis"),
        (lambda: boxed.elastic_points(1, 1)[0], "cannot bend"),
        (lambda: flowing.elastic_points(1, 1)[0], r"extras\['flow'\].*cannot bend"),
        (lambda: boxed.polar_mix([0])[0], "point labels"),
    ]:
        with pytest.raises(ValueError, match=reason):
            refused()
    for far in (lambda pipe: pipe.elastic_points(1, 1), lambda pipe: pipe.grid_sample_points(1e-4)):
        with pytest.raises(ss.DataError, match="filter_range"):
            far(one(points=1000 * np.eye(3)))[0]


def test_jitter_is_normal_clipped_and_new_each_time():
    first, second = (
        sample.points for sample in one(points=np.zeros((9000, 3))).repeat(2).random_jitter_points(2, clip=4)
    )
    assert (first.min(), first.max()) == (-4, 4)
    assert [(abs(first) < 2).mean(), (abs(first) < 4).mean()] == pytest.approx([0.683, 0.954], abs=0.01)
    assert abs(np.corrcoef(np.c_[first, second, np.roll(first, 1, 0)].T) - np.eye(9)).max() < 0.04


def test_the_bend_is_trilinear_in_blurred_noise():
    points, bend = ball().points[:, :3], ElasticPoints(0.3, 0.5, seed=4)
    low, nodes = points.min(0) - 0.3, (np.ptp(points, axis=0) // 0.3).astype(int) + 3
    lattice = torch.from_numpy(bend.lattice(*nodes)[..., :3]).permute(3, 2, 1, 0)[None]
    places = torch.from_numpy((points - low) / (0.3 * (nodes - 1)) * 2 - 1).float()[None, None, None]
    expected = torch.nn.functional.grid_sample(lattice, places, align_corners=True)[0, :, 0, 0].T
    assert np.allclose(one(points=points).elastic_points(0.3, 0.5, seed=4)[0].points - points, expected, atol=1e-5)
    # Two means of three weigh an axis by (1, 2, 3, 2, 1) / 9.
    inner = bend.lattice(40, 40, 40)[2:-2, 2:-2, 2:-2]
    assert inner.std() == pytest.approx(0.5 * (19 / 81) ** 1.5, rel=0.05)
    assert (inner[1:] * inner[:-1]).mean() / inner.var() == pytest.approx(16 / 19, abs=0.02)


def test_normals_stay_at_right_angles_to_a_bent_surface():
    whole = ball(300)
    centres, normals = whole.points[:, :3], column(whole, *NAMES[3:6])
    along = np.cross(normals, [0.3, 0.5, 0.8])
    places = np.vstack([centres, centres + 1e-3 * along, centres + 1e-3 * np.cross(normals, along)])
    sample = ss.Sample(points=places).with_columns(**dict(zip(NAMES[3:6], np.tile(normals, (3, 1)).T, strict=True)))

    def tilts(turn_normals):
        bent = ss.sources.samples([sample]).elastic_points(0.5, 1, turn_normals=turn_normals)[0].points
        first, second, third = np.split(bent[:, :3], 3)
        true = np.cross(second - first, third - first)
        return np.linalg.norm(true / np.linalg.norm(true, axis=1)[:, None] - bent[:300, 3:], axis=1)

    assert np.quantile(tilts(True), 0.95) < 0.005  # a few tiny triangles lie across two cells
    assert np.median(tilts(False)) > 0.05


def test_worked_colours_and_wrong_scales():
    def colored(values):
        return one(points=np.c_[np.zeros((len(values), 3)), values]).rename_columns(
            {"column_3": "r", "column_4": "g", "column_5": "b"}
        )

    pipe = colored([[50, 7, 0], [150, 7, 250]])
    assert pipe.adjust_point_colors(stretch=0.5)[0].points[:, 3:].tolist() == [[25, 7, 0], [202.5, 7, 252.5]]
    assert pipe.adjust_point_colors(shift=(0.2, -0.2, 0.2))[0].points[:, 3:].tolist() == [[101, 0, 51], [201, 0, 255]]
    noisy = colored(np.full((3000, 3), 0.5)).adjust_point_colors(noise=0.05, full_scale=1)[0].points
    assert noisy.std(0) == pytest.approx([0, 0, 0, 0.05, 0.05, 0.05], abs=0.003)
    for values in ([[0.2, 0.5, 1]], [[0, 300, 9000]], [[-1, 5, 9]]):
        with pytest.raises(ss.DataError, match="full_scale="):
            colored(values).random_point_colors()[0]
    with pytest.raises(ValueError, match="no red, green and blue"):
        one(points=np.eye(3)).random_point_colors()[0]


def test_columns_are_named_chosen_added_and_scaled():
    pipe = one(points=np.array([[1, 2, 3, 4, 5]])).rename_columns({"column_3": "heat"}).add_columns({"time": 9})
    sample = pipe.flip_points().select_columns(["time", "heat"]).normalize_columns(["heat"], mean=1, std=2)[0]
    assert (sample.columns, sample.points.tolist()) == (("x", "y", "z", "time", "heat"), [[1, -2, 3, 9, 1.5]])
    assert pipe.select_columns(["x", "y", "z"])[0].points.tolist() == [[1, 2, 3]]
    assert sample.with_columns(time=[2], up=True).points.tolist() == [[1, -2, 3, 2, 1.5, 1]]
    assert sample.with_columns(time=np.nan).meta.dropped == {"not_finite": 1}
    turned = balls().rotate_points(math.pi / 2).select_columns(["nx"])[0]
    assert np.allclose(turned.points[:, 3], turned.points[:, 0], atol=1e-6)
    for refused, reason in [
        (lambda: pipe.select_columns(["ring"])[0], "no column 'ring', only x, y, z, heat"),
        (lambda: pipe.select_columns(["z", "y", "x"]), "other columns than x"),
        (lambda: pipe.rename_columns({"heat": "time"})[0], "two columns"),
        (lambda: pipe.add_columns({"heat": 0})[0], "already"),
        (lambda: sample.with_columns(up=[1, 2]), r"\(1,\) numbers"),
    ]:
        with pytest.raises(ValueError, match=reason):
            refused()


def cells_of(points, size):
    cells = np.floor(np.asarray(points, np.float64)[:, :3] / size).astype(int)
    return cells - cells.min(0)


def test_grid_sampling_keeps_one_point_a_cell_and_every_point_gets_its_cells_prediction():
    source, cells = balls().take(1), cells_of(ball().points, 0.5)
    firsts = np.unique(cells, axis=0, return_index=True)[1]
    assert np.array_equal(source.grid_sample_points(0.5)[0].extras["twin"], np.sort(firsts))
    tallies = np.zeros(600)
    for batch in source.repeat(200).random_grid_sample_points(0.5).shuffle_points().center_points().batch(1):
        assert np.array_equal(batch.points.cells, cells[batch.extras["twin"]])
        assert np.array_equal(batch.restore_points(batch.points.cells)[0], cells)
        assert (len(batch.points.cells), batch.dropped) == (len(firsts), {"grid_sampled": 600 - len(firsts)})
        tallies[batch.extras["twin"]] += 1
    _, cell_of, counts = np.unique(cells, axis=0, return_inverse=True, return_counts=True)
    chances = 1 / counts[cell_of.ravel()]
    assert (abs(tallies - 200 * chances) <= 4.5 * np.sqrt(200 * chances * (1 - chances))).all()
    twice = source.grid_sample_points(0.25).grid_sample_points(0.5).batch(1)[0]
    assert np.array_equal(twice.restore_points(twice.points.cells)[0], cells)


def test_grid_views_show_every_point_between_them():
    cells, batch = cells_of(ball().points, 0.5), balls().grid_views(0.5).batch(1)[0]
    _, cell_of, counts = np.unique(cells, axis=0, return_inverse=True, return_counts=True)
    assert len(batch.views) == counts.max()
    assert all(sorted(cell_of[view.extras["twin"]]) == list(range(len(counts))) for view in batch.views)
    scores = sum(view.restore_points(torch.eye(7)[view.points.labels])[0] for view in batch.views)
    assert torch.equal(scores > 0, torch.eye(7, dtype=torch.bool)[torch.arange(600) % 7])


def test_the_sphere_crop_keeps_the_nearest_also_at_ties():
    grid = np.array(list(itertools.product(range(6), repeat=3)))
    for n in (1, 4, 30, 216, 999):
        nearest = np.argsort(((grid - (2, 3, 1)) ** 2).sum(1), kind="stable")[:n]
        assert np.array_equal(one(points=grid).sphere_crop(n, (2, 3, 1))[0].points, grid[np.sort(nearest)])
    assert [len(balls().random_sphere_crop(n, share=0.5)[0].points) for n in (100, 400, None)] == [100, 300, 300]


def test_polar_mix_swaps_a_half_and_pastes_three_copies():
    for sample in balls().polar_mix([1], swap_p=1, paste_p=0):
        own, count = sample.extras["twin"].array, 600 - sample.meta.dropped["swapped"]
        for part in (sample.points[:count], sample.points[count:]):
            angles = np.sort(np.arctan2(part[:, 1], part[:, 0]))
            assert np.diff(angles, append=angles[0] + math.tau).max() == pytest.approx(math.pi, abs=0.1)
        angles = np.sort(np.arctan2(sample.points[:, 1], sample.points[:, 0]))
        assert np.diff(angles).max() < 0.2
        assert set(own[:count] // 10000) == {int(sample.key)}
    for sample in balls().polar_mix([1, 2], swap_p=0):
        copies, numbers = np.split(sample.points[600:], 3), sample.extras["twin"].array[600:]
        partner = ball(seed=int(numbers[0]) // 10000)
        assert np.array_equal(copies[0], partner.points[np.isin(partner.point_labels, [1, 2])])
        for third, copy in enumerate(copies[1:]):
            turns = np.angle((copy[:, 0] + 1j * copy[:, 1]) / (copies[0][:, 0] + 1j * copies[0][:, 1])) % math.tau
            assert np.ptp(turns) < 1e-3
            assert turns[0] // (math.tau / 3) == third
            assert np.allclose(column(sample, *NAMES[3:6]), sample.points[:, :3], atol=1e-5)


@pytest.mark.parametrize(("recipe", "share"), [(ss.recipes.scannet_train, 1), (ss.recipes.s3dis_train, 0.6)])
def test_training_recipes_give_pointcepts_batch(recipe, share):
    batch = recipe(balls(), mix=1).batch(3)[0]
    inputs = ss.interop.to_pointcept(batch, features=NAMES[:6])
    assert torch.equal(inputs["segment"], batch.extras["twin"] % 7)
    assert (inputs["feat"].shape, inputs["grid_coord"].shape) == ((inputs["offset"][-1], 6), inputs["coord"].shape)
    assert 0 <= inputs["feat"][:, :3].min() < 0.3 < 0.7 < inputs["feat"][:, :3].max() <= 1
    assert all(0.75 < count / (1200 * share) <= 1 for count in batch.points.offsets.diff())
    (again,) = recipe(balls(), mix=1).batch(3).loader(2)
    assert torch.equal(again.points.features, batch.points.features)


@pytest.mark.parametrize(("recipe", "views"), [(ss.recipes.scannet_test, 13), (ss.recipes.s3dis_test, 10)])
def test_test_recipes_score_every_point(recipe, views):
    source = balls(3000).map(lambda sample: sample.replace(point_labels=np.where(sample.points[:, 2] > 0, 3, 255)))
    inputs = ss.interop.to_pointcept(recipe(source).batch(2)[0], inverse=True)
    assert len(inputs["segment"]) < len(inputs["inverse"]) == 6000
    assert (inputs["segment"][inputs["inverse"]] == inputs["origin_segment"]).float().mean() > 0.99
    assert inputs["origin_segment"].unique().tolist() == [-1, 3]
    assert len(recipe(source, augment=True).batch(1)[0].views) == views
    votes = recipe(source, vote=True, augment=True).batch(1)[0].views
    assert sum(view.restore_points(torch.ones(len(view.points.labels)))[0] for view in votes).min() >= views
    with pytest.raises(ValueError, match="some were dropped"):
        ss.interop.to_pointcept(votes[0], inverse=True)


@pytest.mark.parametrize("recipe", [ss.recipes.scannet_test, ss.recipes.s3dis_test])
def test_test_recipes_keep_colours_exactly_and_refuse_another_scale(recipe):
    (sample,) = recipe(balls().take(1))
    kept = column(ball(), *NAMES[:3])[column(sample, "number")[:, 0].astype(int)]
    assert np.array_equal(column(sample, *NAMES[:3]), kept / np.float32(255))
    with pytest.raises(ss.DataError, match="does not suit full_scale=255"):
        list(recipe(balls().normalize_columns(NAMES[:3], std=1 / 257)))
