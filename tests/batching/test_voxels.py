"""Voxelization against mmcv's digests and a plain loop, on both paths."""

import hashlib
import json
from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import PROJECT, one, python

import streamseg as ss
from streamseg._batching import voxelization
from streamseg._rendering.grid import Grid

UNIT = (1, 1, 1)


@pytest.fixture(params=["kernel", "torch"])
def path(request, monkeypatch):
    """Runs a test on the CPU kernel, and on the torch operations that other devices get."""
    monkeypatch.setattr(voxelization, "_has_kernel", lambda points: request.param == "kernel")


def voxelize(points, *setting):
    return ss.Voxelization(*setting)(torch.tensor(np.array(points), dtype=torch.float32))


def voxels_of(points, *setting, **fields):
    return one(points=np.array(points, np.float32), **fields).voxelize(*setting).batch(1)[0]


def test_every_digest_of_mmcv_matches(shared, path):
    for case in json.loads((shared / "reference/mmcv_voxels.json").read_text()):
        pipe = ss.sources.point_clouds(shared / "data" / case["file"]).decode()
        setting = [case[name] for name in ("voxel_size", "point_cloud_range", "max_num_points", "max_voxels")]
        voxels = pipe.voxelize(*setting).batch(1)[0].voxels
        results = (*voxelize(pipe[0].points, *setting), voxelize(pipe[0].points, *setting[:3], -1))
        results += (voxels.features, voxels.coords[:, 1:], voxels.counts)
        names = ("voxels", "coords", "counts", "dynamic_coords", "voxels", "coords", "counts")
        assert [hashlib.sha256(result.numpy().tobytes()).hexdigest() for result in results] == [case[n] for n in names]


def plain_loop(points, size, bounds, max_points, max_voxels):
    size, low, high = np.float32(size), np.float32(bounds[:3]), np.float32(bounds[3:])
    voxels, cells = {}, []
    for point in points:
        cell = np.floor((point[:3] - low) / size)
        is_inside = ((cell >= 0) & (cell < np.floor((high - low) / size + 0.5))).all()
        cells.append(tuple(map(int, cell[::-1])) if is_inside else (-1, -1, -1))
        if is_inside and (cells[-1] in voxels or len(voxels) < max_voxels):
            voxels.setdefault(cells[-1], []).append(point)
    features = np.zeros((len(voxels), max_points, points.shape[1]), points.dtype)
    for row, members in enumerate(voxels.values()):
        features[row, : len(members)] = members[:max_points]
    return features, list(voxels), [min(len(members), max_points) for members in voxels.values()], cells


clouds = st.tuples(st.integers(0, 999), st.sampled_from([0, 1, 50, 1100]), st.integers(3, 5))
grids = st.tuples(
    st.tuples(*[st.sampled_from([0.05, 0.3, 1, 4])] * 3),
    st.just((-2, -1, 0, 2, 3, 2)),
    st.integers(1, 4),
    st.integers(1, 300),
)


def cloud(seed, count, width, dtype=np.float32):
    return (np.random.default_rng(seed).integers(-50, 70, (count, width)) * 0.05).astype(dtype)  # many on cell borders


@settings(max_examples=60)
@given(clouds, grids, st.sampled_from([np.float32, np.float64]))
def test_the_module_equals_a_plain_loop(path, shape, setting, dtype):
    points = cloud(*shape, dtype)
    points[::17, 1], points[3::29, 2] = np.nan, np.inf
    features, coords, counts, cells = plain_loop(points, *setting)
    found = ss.Voxelization(*setting)(torch.from_numpy(points))
    assert np.array_equal(found[0], features)
    assert (list(map(tuple, found[1].tolist())), found[2].tolist()) == (coords, counts)
    assert (found[1].shape[1], found[1].dtype, found[2].dtype) == (3, torch.int32, torch.int32)
    assert list(map(tuple, ss.Voxelization(*setting[:2], -1)(torch.from_numpy(points)).tolist())) == cells


@settings(max_examples=40)
@given(
    st.lists(st.tuples(st.integers(0, 999), st.sampled_from([0, 40, 600])), min_size=1, max_size=3),
    grids,
    st.booleans(),
)
def test_a_batch_equals_a_plain_loop(shapes, setting, is_dynamic):
    arrays = [cloud(*shape, 4) for shape in shapes]
    labels = [np.random.default_rng(0).choice([0, 3, 7, 255], len(points)) for points in arrays]
    source = ss.sources.samples([ss.Sample(points=p, point_labels=ids) for p, ids in zip(arrays, labels, strict=True)])
    batch = source.voxelize(*setting[:3], -1 if is_dynamic else setting[3]).batch(3)[0]
    voxels, row = batch.voxels, 0
    means, maxima, majority = voxels.mean(), voxels.max(), voxels.majority_labels()
    for i, points in enumerate(arrays):
        features, coords, counts, cells = plain_loop(points, *setting[:2], *((600, 600) if is_dynamic else setting[2:]))
        numbers = {cell: number for number, cell in enumerate(coords, row)}
        assert batch.points.split(voxels.point_voxels)[i].tolist() == [numbers.get(cell, -1) for cell in cells]
        assert batch.restore_points(torch.arange(len(voxels)), fill=-1)[i].tolist() == [
            numbers.get(c, -1) for c in cells
        ]
        assert sum(counts) + sum(batch.meta[i].dropped.values()) == len(points)
        for members, cell, count in zip(features, coords, counts, strict=True):
            assert (voxels.coords[row].tolist(), voxels.counts[row]) == ([i, *cell], count)
            assert np.allclose(means[row], members[:count].mean(0), atol=1e-5)
            assert np.array_equal(maxima[row], members[:count].max(0))
            votes = Counter(label for label, own in zip(labels[i], cells, strict=True) if own == cell and label != 255)
            assert majority[row] == min(votes, key=lambda label: (-votes[label], label), default=255)
            row += 1
    assert row == len(voxels)


@pytest.mark.parametrize(("max_points", "dtype"), [(32, np.float32), (31, np.float32), (16, np.float64)])
def test_large_voxels_are_cleared_in_memory_that_was_used_before(max_points, dtype):
    points = np.random.default_rng(0).normal(20, 8, (6000, 4)).astype(dtype)
    setting = (1, 1, 40), (0, 0, 0, 40, 40, 40), max_points, 2000
    ss.Voxelization(*setting)(torch.from_numpy(points))[0].fill_(7)
    found = ss.Voxelization(*setting)(torch.from_numpy(points))
    expected = voxelization.voxelize_with_torch(torch.from_numpy(points), Grid.of(*setting))
    assert found[0].nbytes > 1 << 19
    assert all(map(torch.equal, found, expected))


def test_worked_cases(path):
    wide = (0.32,) * 3, (-76.8,) * 3 + (76.8,) * 3, -1
    assert voxelize([(76.799995, 0, 0), (76.7, 0, 0)], *wide).tolist() == [[-1, -1, -1], [240, 240, 479]]
    assert voxelize([(0.35, 0, 0), (0.65, 0, 0)], (0.05, 1, 1), (0, 0, 0, 1, 1, 1), -1)[:, 2].tolist() == [7, 12]
    assert voxelize([(x, 0, 0) for x in (0.5, 1.5, 2.5, 3.5, 0.5)], UNIT, (0, 0, 0, 4, 1, 1), 5, 2)[2].tolist() == [
        2,
        1,
    ]


def test_coordinates_are_zyx_with_the_grids_shape_beside_them():
    voxels = voxels_of([(1.5, 2.5, 3.5)], UNIT, (0, 0, 0, 4, 5, 6), 1, 1).voxels
    assert (voxels.coords.tolist(), voxels.grid_shape) == ([[0, 3, 2, 1]], (6, 5, 4))
    assert voxels.centers().tolist() == [[1.5, 2.5, 3.5]]


def test_overflow_is_reported():
    batch = voxels_of([(x, 0, 0) for x in (0.5, 1.5, 2.5, 3.5, 0.5, 0.5, 9)], UNIT, (0, 0, 0, 4, 1, 1), 2, 2)
    assert batch.dropped == batch.voxels.dropped == {"too_many_voxels": 2, "voxel_full": 1, "out_of_range": 1}


def test_half_a_cell_rounds_up_everywhere(path):
    setting = (0.25, 1, 1), (0, 0, 0, 78.125, 1, 1), 1, 1
    assert ss.Voxelization(*setting).grid_size.tolist() == [313, 1, 1]
    assert voxelize([(78.1, 0, 0)], *setting)[1].tolist() == [[0, 0, 312]]
    assert voxels_of([(78.1, 0, 0)], *setting).voxels.grid_shape == (1, 1, 313)


def test_points_that_are_not_finite_go_with_their_labels_and_nothing_is_well_shaped():
    points, labels = [(np.nan, 0, 0, 0), (9, 0, 0, 0), (0, 0, 0, np.inf)], np.array([1, 2, 3])
    batch = voxels_of(points, UNIT, (0, 0, 0, 1, 1, 1), 3, 5, point_labels=labels)
    assert (batch.points.labels.tolist(), batch.dropped) == ([2], {"not_finite": 2, "out_of_range": 1})
    assert (batch.voxels.features.shape, batch.voxels.coords.shape, batch.voxels.mean().shape) == (
        (0, 3, 4),
        (0, 4),
        (0, 4),
    )
    assert batch.restore_points(batch.voxels.majority_labels())[0].tolist() == [255] * 3


def test_a_huge_grid_costs_nothing(path):
    coords = voxelize([(99_999.5, 5, 99_998), (0, 0, 0)], UNIT, (0, 0, 0) + (100_000,) * 3, 1, 10**9)[1]
    assert coords.tolist() == [[99_998, 5, 99_999], [0, 0, 0]]


def test_the_pair_follows_the_modules_mode_and_other_devices_and_types_stay():
    module, points = ss.Voxelization(UNIT, (0, 0, 0, 4, 1, 1), 1, (1, 3)), torch.eye(3)[:1] * torch.arange(4.0)[:, None]
    assert (len(module(points)[0]), len(module.eval()(points)[0])) == (1, 3)
    assert module(points.half())[0].dtype == torch.float16
    assert ss.Voxelization(UNIT, (0, 0, 0, 4, 1, 1), -1)(points.to("meta")).is_meta


@pytest.mark.parametrize("cap", [4, -1])
def test_it_works_inside_a_compiled_model(cap):
    module = ss.Voxelization((0.5,) * 3, (-2, -2, -2, 2, 2, 2), cap, 100)

    def model(points):
        return module(points * 2)[0].sum(-1) + 1

    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend="aot_eager")
    if torch.__version__ < "2.13":
        compiled = torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True)(compiled)
    for count in (50, 300):
        points = torch.from_numpy(cloud(0, count, 4))
        assert torch.equal(compiled(points), model(points))


@pytest.mark.parametrize(
    "setting",
    [
        ((1, 1), (0, 0, 0, 1, 1, 1), 1, 1),
        (UNIT, (0, 0, 1, 1, 1, 1), 1, 1),
        (UNIT, (0, 0, 0, 1, 1, 1), 0, 1),
        ((1e-9,) * 3, (0, 0, 0, 1, 1, 1), 1, 1),
    ],
)
def test_wrong_grids_are_refused(setting):
    for make in (ss.Voxelization, one().voxelize):
        with pytest.raises(ValueError, match="must"):
            make(*setting)


def test_the_spconv_example(data):
    pytest.importorskip("spconv")
    assert float(python(PROJECT / "examples/sparse_convolution.py", data / "semantickitti", "val").split()[-1]) > 0.5


def test_cells_of_a_huge_grid_stay_apart_where_their_tags_meet():
    """Among 300,000 cells, about ten pairs share their 32-bit tag."""
    points = torch.from_numpy(np.random.default_rng(0).uniform(0, 10**5, (300_000, 4)).astype(np.float32))
    voxels, _, counts = ss.Voxelization((1, 1, 1), (0, 0, 0, 10**5, 10**5, 10**5), 1, 10**6)(points.repeat(2, 1))
    assert torch.equal(voxels[:, 0], points)
    assert counts.eq(1).all()
