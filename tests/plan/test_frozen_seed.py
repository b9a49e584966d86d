"""One seed's orders and draws are the same in every release.

fixtures/seed_5.json holds the first release's results. A new case gets a new entry there; none may ever change.
"""

import json

import numpy as np
import pytest
from support import PROJECT, numbered

import streamseg as ss

FROZEN = PROJECT / "tests/fixtures/seed_5.json"


def of_many_shapes(count):
    return ss.sources.samples([ss.Sample(image=np.zeros((2 + n * 3 % 5, 4, 3), np.uint8)) for n in range(count)])


def with_sites(count):
    return ss.sources.samples([ss.Sample(extras={"site": number // 2}) for number in range(count)])


ORDERS = {
    "shuffle": lambda: numbered(12).shuffle(),
    "repeat": lambda: numbered(4).shuffle().repeat(3),
    "shard": lambda: numbered(11).shuffle().shard(1, 3),
    "filter": lambda: numbered(12).filter(lambda sample: sample.key != "3").shuffle(),
    "weighted": lambda: numbered(5).weighted([1, 0, 2, 5, 0.5], num_samples=12),
    "concat": lambda: ss.concat([numbered(4).shuffle(), numbered(5).shuffle()]),
    "concat, shuffle": lambda: ss.concat([numbered(4), numbered(5)]).shuffle(),
    "mix": lambda: ss.mix({"a": numbered(3), "b": numbered(20)}, [1, 2], num_samples=12),
    "split": lambda: numbered(20).split((0.5, 0.5), seed=5)[0].shuffle(),
    "split by group": lambda: with_sites(20).split((0.5, 0.5), group="site")[1],
    "shuffle, tiles": lambda: of_many_shapes(3).shuffle().tiles(height=3, width=3, stride=2),
    "tiles, shuffle": lambda: of_many_shapes(3).tiles(height=3, width=3, stride=2).shuffle(),
    "group_by_aspect": lambda: of_many_shapes(12).shuffle().group_by_aspect(6),
    "shuffle of a stream": lambda: ss.sources.stream([ss.Sample() for _ in range(12)]).shuffle(buffer=5),
}

# Steps that draw from a NumPy generator are not here: they follow NumPy's version.
DRAWS = {
    "random_resize": lambda p: p.random_resize(short=32, long=64, scale=(0.5, 2)),
    "random_short_side": lambda p: p.random_short_side((16, 24, 32, 48)),
    "batch_random_resize": lambda p: p.batch_random_resize((16, 24, 32, 48)),
    "random_crop": lambda p: p.random_crop(height=8, width=8),
    "random_crop twice": lambda p: p.random_crop(height=24, width=24).random_crop(height=8, width=8),
    "random_crop by ratio": lambda p: p.random_crop(height=8, width=8, max_class_ratio=0.6),
    "random_crop containing": lambda p: p.random_crop(height=8, width=8, containing=1),
    "random_size_crop": lambda p: p.random_size_crop(min_size=8, max_size=30),
    "random_area_crop": lambda p: p.random_area_crop(),
    "random_resized_crop": lambda p: p.random_resized_crop(height=16, width=16),
    "large_scale_jitter": lambda p: p.large_scale_jitter(height=32, width=32),
    "random_zoom": lambda p: p.random_zoom(height=32, width=32),
    "timm_augment": lambda p: p.timm_augment(),
    "random_flip": lambda p: p.random_flip(),
    "random_rotate": lambda p: p.random_rotate(30),
    "random_affine": lambda p: p.random_affine(degrees=20, scale=(0.5, 2), shear=10, shift=0.2),
    "photometric_distortion": lambda p: p.photometric_distortion(),
    "color_jitter": lambda p: p.color_jitter(0.4, 0.4, 0.4, 0.1),
    "random_grayscale": lambda p: p.random_grayscale(0.5),
    "random_gaussian_blur": lambda p: p.random_gaussian_blur(1),
    "random_solarize": lambda p: p.random_solarize(0.5),
    "random_patch_mask": lambda p: p.random_patch_mask(rows=4, columns=4),
    "random_block_mask": lambda p: p.random_block_mask(rows=6, columns=6, count=10, min_block=4),
    "one_of": lambda p: p.one_of(lambda a: a.flip(), lambda b: b.random_crop(height=8, width=8)),
    "views": lambda p: p.views(*[lambda view: view.random_crop(height=8, width=8)] * 2),
    "random_flip_points": lambda p: p.random_flip_points(),
    "random_rotate_points": lambda p: p.random_rotate_points(),
    "random_scale_points": lambda p: p.random_scale_points(),
    "random_rotate_points about x": lambda p: p.random_rotate_points(axis="x"),
    "random_jitter_points": lambda p: p.random_jitter_points(0.5),
    "random_elastic_points": lambda p: p.random_elastic_points(1, 5),
    "random_point_colors": lambda p: p.add_columns({"r": 50, "g": 100, "b": 200}).random_point_colors(noise=0.01),
}


def order_of(name):
    return [" ".join(sample.key for sample in ORDERS[name]().seed(5).at_epoch(epoch)) for epoch in (0, 3)]


def draws_of(name):
    """For each sample or view: what must be exact, and one pixel, which may round otherwise."""
    labels = np.zeros((32, 40), np.uint8)
    labels[10:20, 25:] = 1
    image = np.full((32, 40, 3), (180, 120, 60), np.uint8)
    image[0, 0] = 40, 90, 200
    sample = ss.Sample(image=image, semantic=labels, points=np.array([[1, 2, 3]], np.float32))
    exact, pixels = [], []
    for drawn in DRAWS[name](ss.sources.samples([sample] * 6).seed(5).at_epoch(3)):
        for view in drawn.views or [drawn]:
            hidden = [] if view.patch_mask is None else np.flatnonzero(view.patch_mask)
            exact += [*view.meta.pad_shape, *np.ravel(view.meta.matrix), *view.points[0], *hidden]
            pixels += view.image[0, 0].tolist()
    return {"exact": [float(value) for value in exact], "pixels": pixels}


@pytest.mark.parametrize("name", ORDERS)
def test_order(name):
    assert order_of(name) == json.loads(FROZEN.read_text())[name]


@pytest.mark.parametrize("name", DRAWS)
def test_draws(name):
    found, frozen = draws_of(name), json.loads(FROZEN.read_text())[name]
    assert found["exact"] == pytest.approx(frozen["exact"], abs=1e-4)
    assert found["pixels"] == pytest.approx(frozen["pixels"], abs=1)
