"""Each geometric step against OpenCV, Pillow, torch or a worked number."""

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support import noise, one

import streamseg as ss

sides = st.integers(1, 70)


@pytest.mark.parametrize(
    ("shape", "arguments", "expected"),
    [
        ((427, 640), {"short": 512, "long": 2048}, (512, 767)),
        ((375, 500), {"short": 512, "long": 2048}, (512, 683)),
        ((500, 3000), {"short": 512, "long": 2048}, (341, 2048)),
        ((512, 683), {"short": 358, "long": 1433}, (358, 478)),
        ((3, 5), {"scale": 0.5}, (2, 3)),
        ((427, 640), {"short": 512, "long": 600, "min_size": 640}, (640, 959)),
        ((40, 20), {"long": 10}, (10, 5)),
        ((40, 20), {"short": 10}, (20, 10)),
        ((40, 20), {"height": 3, "width": 7}, (3, 7)),
        ((1, 900), {"long": 10}, (1, 10)),
    ],
)
def test_resize_sizes(shape, arguments, expected):
    sample = one(image=noise(*shape, 3), semantic=noise(*shape)).resize(**arguments)[0]
    assert sample.image.shape[:2] == sample.semantic.shape == sample.meta.img_shape == expected
    assert (sample.meta.scale_y, sample.meta.scale_x) == (expected[0] / shape[0], expected[1] / shape[1])


@given(sides, sides, sides, sides, st.sampled_from([1, 3, 4]))
def test_bilinear_is_within_one_level_of_opencv(h, w, height, width, channels):
    image = noise(h, w, channels)
    ours = one(image=image).resize(height=height, width=width, antialias=False)[0].image
    assert np.abs(ours - cv2.resize(image, (width, height)).reshape(ours.shape).astype(int)).max() <= 1


@given(sides, sides, sides, sides)
def test_antialiasing_is_within_one_level_of_pillow(h, w, height, width):
    image = noise(h, w, 3)
    theirs = np.asarray(Image.fromarray(image).resize((width, height), Image.Resampling.BILINEAR), int)
    assert np.abs(one(image=image).resize(height=height, width=width)[0].image - theirs).max() <= 1


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.uint16, 0.52), (np.float32, 0.02), (np.float64, 1e-9)])
def test_deep_images_keep_their_type_and_bands(dtype, tolerance):
    image = noise(31, 45, 5, high=60000, dtype=dtype)
    ours = one(image=image).resize(height=20, width=77)[0].image
    planes = torch.from_numpy(image.astype(float)).permute(2, 0, 1)[None]
    theirs = torch.nn.functional.interpolate(planes, (20, 77), mode="bilinear", antialias=True)[0].permute(1, 2, 0)
    assert ours.dtype == dtype
    assert np.abs(ours - theirs.numpy()).max() <= tolerance


def nearest(size, scaled, rule):
    row = np.arange(size, dtype=np.uint16)[None]
    return one(semantic=row).resize(height=1, width=scaled, label_rule=rule)[0].semantic[0].tolist()


def test_label_rules_on_a_worked_row():
    assert one(semantic=np.arange(9)[None]).resize(height=1, width=3)[0].semantic.tolist() == [[1, 4, 7]]
    assert nearest(9, 3, "opencv") == [0, 3, 6]
    assert (nearest(6, 34, "opencv")[17], nearest(6, 34, "torch")[17]) == (2, 3)


@given(st.integers(1, 2048), st.integers(1, 2048))
def test_label_rules_equal_their_libraries(size, scaled):
    row = np.arange(size, dtype=np.float32)[None]
    assert nearest(size, scaled, "opencv") == cv2.resize(row, (scaled, 1), interpolation=cv2.INTER_NEAREST)[0].tolist()
    by_torch = torch.nn.functional.interpolate(torch.from_numpy(row)[None, None], (1, scaled), mode="nearest")
    assert nearest(size, scaled, "torch") == by_torch.flatten().tolist()
    assert nearest(size, scaled, "center") == [(2 * i + 1) * size // (2 * scaled) for i in range(scaled)]


@pytest.mark.parametrize(("direction", "axes"), [("horizontal", 1), ("vertical", 0), ("diagonal", (0, 1))])
def test_flip(direction, axes):
    image, labels = noise(4, 5, 3), noise(4, 5, seed=1)
    flipped = one(image=image, semantic=labels).flip(direction)
    assert np.array_equal(flipped[0].image, np.flip(image, axes))
    assert np.array_equal(flipped[0].semantic, np.flip(labels, axes))
    assert (flipped[0].meta.flip, flipped[0].meta.flip_direction) == (True, direction)
    assert not flipped.flip(direction)[0].meta.flip


def test_crop_never_pads_and_pad_never_crops():
    image = noise(6, 9, 3)
    assert np.array_equal(one(image=image).crop(top=2, left=1, height=99, width=3)[0].image, image[2:, 1:4])
    padded = one(image=image).pad(height=8, width=4, fill=(1, 2, 3))[0]
    assert np.array_equal(padded.image[:6], image)
    assert (padded.image[6:] == (1, 2, 3)).all()
    assert (padded.meta.img_shape, padded.meta.pad_shape) == ((6, 9), (8, 9))
    assert one(image=image).pad(divisor=4)[0].image.shape == (8, 12, 3)
    with pytest.raises(ss.DataError, match="starts outside"):
        one(image=image).crop(top=6, left=0, height=1, width=1)[0]
    with pytest.raises(ss.DataError, match="does not suit"):
        one(image=image).pad(divisor=4, fill=300)[0]


@given(st.integers(0, 10**6), st.sampled_from([np.uint8, np.uint16, np.int64]), sides, sides)
def test_class_counts_equal_counting_the_rendered_window(seed, dtype, height, width):
    rng = np.random.default_rng(seed)
    labels = np.repeat(rng.choice([0, 1, 2, 255], (9, 7)), rng.integers(1, 20, 7), axis=1).astype(dtype)
    sample = one(semantic=labels).resize(height=height, width=width).pad(divisor=8).flip()[0]
    top, left, rows, columns = (int(n) for n in (*rng.integers(0, 8, 2), *rng.integers(1, 60, 2)))
    counts = np.bincount(sample.semantic[top : top + rows, left : left + columns].ravel(), minlength=3)[:3]
    assert sample.fields["semantic"].raster.largest_class(top, left, rows, columns) == (counts.max(), counts.sum())


def test_class_aware_crop_tries_eleven_windows():
    labels = np.zeros((1, 21), np.uint8)
    labels[0, 20] = 1  # one window in 20 passes
    crops = one(semantic=labels).repeat(4000).random_crop(height=1, width=2, max_class_ratio=0.75)
    assert np.mean([sample.semantic.any() for sample in crops]) == pytest.approx(1 - 0.95**11, abs=0.02)


def test_random_resize_modes():
    source = one(image=noise(10, 20, 3)).repeat(200)

    def shapes(**arguments):
        return {sample.meta.img_shape for sample in source.random_resize(**arguments)}

    assert shapes(short=(4, 6)) == {(4, 8), (5, 10), (6, 12)}
    assert shapes(choices=[{"short": 5}, {"height": 3, "width": 4}]) == {(5, 10), (3, 4)}
    assert shapes(scale=(1, 1.29)) == {(10, 20), (11, 22), (12, 24)}
    assert shapes(height=10, width=10, scale=(0.5, 0.69)) == {(5, 5), (6, 6)}


def test_dense_fields_follow_the_geometry():
    image, labels = noise(20, 30, 3), noise(20, 30, seed=1, high=200)
    extras = {
        "ids": ss.Dense(labels.astype(np.float32), fill=255),
        "stacked": ss.Dense(np.dstack([labels, labels]), fill=255),
        "twin": ss.Dense(image, interpolation="bilinear"),
        "plain": np.arange(3),
    }
    pipe = one(image=image, semantic=labels, extras=extras).random_resize(scale=(0.5, 2)).pad(divisor=16).flip()
    sample = pipe.random_crop(height=15, width=30)[0]
    assert np.array_equal(sample.extras["ids"].array, sample.semantic)
    assert np.array_equal(np.asarray(sample.extras["stacked"])[..., 1], sample.semantic)
    assert np.array_equal(sample.extras["twin"].array, sample.image)
    assert sample.extras["plain"].tolist() == [0, 1, 2]


def test_a_hole_in_a_bilinear_field_does_not_grow_when_it_is_only_moved():
    depth = np.ones((4, 4), np.float32)
    depth[1, 1] = np.nan
    moved = one(extras={"depth": ss.Dense(depth, "bilinear", np.nan)}).flip()[0].extras["depth"].array
    assert np.array_equal(moved, depth[:, ::-1], equal_nan=True)


@pytest.mark.parametrize("extra", [np.zeros((4, 6)), np.zeros((4, 6, 2)), torch.zeros(2, 4, 6), Image.new("L", (6, 4))])
def test_an_unmarked_extra_of_the_images_size_is_refused(extra):
    with pytest.raises(ValueError, match=r"extras\['depth'\].*ss\.Dense"):
        one(image=noise(4, 6, 3), extras={"depth": extra}).flip()[0]


@pytest.mark.parametrize("shape", [(300, 301), (256, 512), (22_000, 3)])
def test_large_label_maps_reach_the_batch_at_any_alignment(shape):
    ids = np.random.default_rng(0).integers(0, 200, (shape[0] // 2, shape[1]), np.uint8)
    pipe = ss.sources.samples([ss.Sample(key, semantic=ids) for key in "abc"])
    tall = pipe.resize(height=shape[0], width=shape[1])
    (batch,) = tall.batch(3, height=shape[0] + 3, width=shape[1] + 2)
    expected = np.pad(ids.repeat(2, 0), ((0, 3), (0, 2)), constant_values=255)
    np.testing.assert_array_equal(batch.semantic, [expected] * 3)
