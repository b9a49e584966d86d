"""The kernels on clouds, through random pipes on clouds of awkward sizes and values."""

import numpy as np

import streamseg as ss
from streamseg._kernels.widths import column_contrasts

_COLUMNS = ("red", "green", "blue", "nx", "ny", "nz")


def _step(rng):
    size = rng.choice([1e-6, 0.3, 1, 1e9])
    return rng.choice(
        [
            lambda p: p.random_rotate_points((-3, 3), axis=(1, 1e-30, size), about="middle"),
            lambda p: p.scale_points(rng.choice([1e-3, 1, 1e3])),
            lambda p: p.center_points(),
            lambda p: p.filter_range((-size, -size, -1, size, size, 2)),
            lambda p: p.filter_camera_view(),
            lambda p: p.shuffle_points(),
            lambda p: p.drop_points(rng.choice([0, 0.5, 1])),
            lambda p: p.random_jitter_points(rng.choice([0, 1]), clip=size),
            lambda p: p.random_elastic_points(max(size, 1), rng.choice([0, 1, 100])),
            lambda p: p.random_point_colors(stretch_p=1),
            lambda p: p.random_grid_sample_points(size),
            lambda p: p.random_sphere_crop(rng.choice([1, 9, 256])),
            lambda p: p.select_columns(["number", *rng.sample(_COLUMNS, 6)]),
            lambda p: p.mix3d(),
        ]
    )


def room_steps(rng):
    """Each point keeps its label, and what is restored lies where it belongs."""
    random, count = np.random.default_rng(rng.getrandbits(32)), rng.choice([0, 1, 2, 7, 8, 9, 255, 256, 257, 1000])
    points = random.normal(0, rng.choice([0, 1e-30, 1, 1]), (count, 3)).astype(np.float32)
    points = points.round() if rng.random() < 0.3 else points
    camera = {"image": np.zeros((9, 9), np.uint8), "lidar_to_image": random.normal(0, 3, (3, 4))}
    sample = ss.Sample(points=points, point_labels=np.arange(count), **(camera if rng.random() < 0.3 else {}))
    values = dict(zip(_COLUMNS, random.integers(0, rng.choice([1, 256]), (6, count)), strict=True))
    pipe = ss.sources.samples([sample.with_columns(number=np.arange(count), **values)]).repeat(2)
    for _ in range(rng.randrange(6)):
        pipe = _step(rng)(pipe)
    try:
        batch = pipe.batch(2)[0]
    except (ss.DataError, ValueError) as error:
        reasons = ("filter_range", "needs a calibration", "cannot bend", "mixes clouds alone")
        assert any(reason in str(error) for reason in reasons), error  # noqa: PT017
        return False
    assert batch.points.features.isfinite().all()
    assert batch.points.features[:, 3].long().equal(batch.points.labels)
    restored = batch.restore_points(batch.points.labels, fill=-1)[0].numpy()
    assert np.array_equal(restored[restored[restored >= 0]], restored[restored >= 0])
    return True


def raw_widths(rng):
    """The kernel gives the contrasts that NumPy does."""
    random, widths = np.random.default_rng(rng.getrandbits(32)), np.array([3, 4, 7, 12, rng.randrange(3, 13)])
    values = (random.normal(0, 1, rng.choice([240, 241, 1000, 4096])) * 10.0 ** rng.randrange(-3, 9)).astype(np.float32)
    values[:: rng.randrange(3, 13)] = rng.choice([0, 5, np.nan, -np.inf])
    squashed = np.arcsinh(10 * np.where(np.isfinite(values), values, 0).astype(np.float64))
    both, places = (squashed, abs(squashed)), np.arange(len(values))
    expected = [sum((np.bincount(places % w, v) / np.bincount(places % w)).var() for v in both) for w in widths]
    contrasts, variance = column_contrasts(values, widths)
    assert np.allclose([*contrasts, variance], [*expected, sum(map(np.var, both))], rtol=1e-3, atol=1e-6)
    return True
