"""Each deterministic colour and pixel step beside another library, or a plain version. Tolerances are in levels."""

import io
import math
import random

import cv2
import numpy as np
import pytest
import torch
from PIL import Image, ImageEnhance, ImageOps
from support import noise, one


def photo(height=96, width=131, channels=3, seed=0):
    """Smooth colours with some grain, and a few pixels of black, white and grey."""
    smooth = cv2.resize(noise(6, 7, channels, seed=seed), (width, height), interpolation=cv2.INTER_CUBIC)
    image = (np.atleast_3d(smooth) * 0.7 + 20 + noise(height, width, channels, seed=seed, high=16)).astype(np.uint8)
    image[0, :3] = [[0], [255], [90]][:width]
    return image


def run(image, step, *arguments, **options):
    return getattr(one(image=image), step)(*arguments, **options)[0].image


def gap(ours, theirs):
    return np.abs(ours.astype(float) - np.atleast_3d(np.asarray(theirs)))


@pytest.fixture(scope="module")
def albumentations():
    return pytest.importorskip("albumentations", reason="albumentations is not installed")


def both(value):
    return value, value


ALBUMENTATIONS = [  # it truncates where we round, and passes through 8-bit HSV and Lab
    (
        "RandomBrightnessContrast",
        (both(0.15), both(-0.2)),
        "brightness_contrast",
        {"brightness": 0.15, "contrast": 0.8},
        1,
        1,
    ),
    (
        "RandomBrightnessContrast",
        (both(-0.3), both(0.4), False),
        "brightness_contrast",
        {"brightness": -0.3, "contrast": 1.4, "relative": True},
        1,
        1,
    ),
    ("RandomGamma", (both(70),), "gamma", {"gamma": 0.7}, 1, 1),
    ("RandomGamma", (both(220),), "gamma", {"gamma": 2.2}, 1, 1),
    (
        "HueSaturationValue",
        (both(17), both(-30), both(20)),
        "hsv_shift",
        {"hue_degrees": 34, "saturation": -30 / 255, "value": 20 / 255},
        5,
        1,
    ),
    (
        "HueSaturationValue",
        (both(-5), both(25), both(-40)),
        "hsv_shift",
        {"hue_degrees": -10, "saturation": 25 / 255, "value": -40 / 255},
        12,
        1,
    ),
    ("RGBShift", (both(20), both(-7), both(90)), "channel_shift", {"shift": (20 / 255, -7 / 255, 90 / 255)}, 1, 1),
    ("MultiplicativeNoise", (both(1.3),), "channel_shift", {"gain": 1.3}, 1, 1),
    ("CLAHE", (both(3), (4, 2)), "clahe", {"clip_limit": 3, "rows": 2, "columns": 4}, 20, 1),
    ("Blur", (both(5),), "box_blur", {"size": 5}, 0, 0),
    ("MedianBlur", (both(5),), "median_blur", {"size": 5}, 0, 0),
    ("GaussianBlur", (both(5), both(2.0)), "gaussian_blur", {"sigma": 2, "size": 5}, 1, 0.01),
    ("Sharpen", (both(0.37), both(0.6)), "sharpen", {"alpha": 0.37, "lightness": 0.6}, 1, 0.01),
    ("Equalize", (), "equalize", {"rule": "opencv"}, 0, 0),
    ("InvertImg", (), "invert", {}, 0, 0),
    ("Posterize", (3,), "posterize", {"bits": 3}, 0, 0),
]


@pytest.mark.parametrize(("theirs", "arguments", "ours", "options", "most", "mean"), ALBUMENTATIONS)
def test_twins_match_albumentations(albumentations, theirs, arguments, ours, options, most, mean):
    expected = getattr(albumentations, theirs)(*arguments, p=1)(image=photo())["image"]
    found = gap(run(photo(), ours, **options), expected)
    assert found.max() <= most
    assert found.mean() <= mean


def test_motion_blur_has_albumentations_line(albumentations):
    from albumentations.augmentations.blur.functional import create_motion_kernel

    for seed in range(40):
        rng, size = random.Random(seed), 3 + seed % 5 * 2
        angle, direction = rng.uniform(0, 360), rng.uniform(-1, 1) * (seed % 3 > 0)
        line = create_motion_kernel(size, angle, direction, True, random.Random(seed))
        rng = random.Random(seed)
        shifts = {"shift_x": rng.uniform(-1, 1) / 2, "shift_y": rng.uniform(-1, 1) / 2}
        ours = run(photo(), "motion_blur", size, degrees=-angle, direction=direction, **shifts)
        assert gap(ours, cv2.filter2D(photo(), -1, line / line.sum())).max() <= 1


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(
    ("step", "options", "theirs", "most"),
    [
        ("equalize", {}, ImageOps.equalize, 0),
        ("autocontrast", {}, ImageOps.autocontrast, 1),
        ("invert", {}, ImageOps.invert, 0),
        ("posterize", {"bits": 5}, lambda image: ImageOps.posterize(image, 5), 0),
        ("sharpness", {"factor": 1.8}, lambda image: ImageEnhance.Sharpness(image).enhance(1.8), 1),
        ("sharpness", {"factor": 0.1}, lambda image: ImageEnhance.Sharpness(image).enhance(0.1), 1),
    ],
)
def test_twins_match_pillow(step, options, theirs, most, channels):
    image = photo(channels=channels)[1:]
    assert gap(run(image, step, **options), theirs(Image.fromarray(image.squeeze()))).max() <= most


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("quality", [10, 75])
def test_jpeg_artifacts_are_pillows(quality, channels):
    image, file = photo(channels=channels), io.BytesIO()
    Image.fromarray(image.squeeze()).save(file, "JPEG", quality=quality)
    assert gap(run(image, "jpeg_artifacts", quality), Image.open(file)).max() <= 1


@pytest.mark.parametrize("shape", [(96, 128), (96, 131), (50, 37), (9, 20)])
@pytest.mark.parametrize(("limit", "rows", "columns"), [(1, 8, 8), (4, 8, 8), (40, 3, 5), (2, 1, 1)])
def test_clahe_of_each_band_is_opencvs(shape, limit, rows, columns):
    image, theirs = photo(*shape, 2), cv2.createCLAHE(limit, (columns, rows))
    found = gap(
        run(image, "clahe", clip_limit=limit, rows=rows, columns=columns),
        cv2.merge([*map(theirs.apply, cv2.split(image))]),
    )
    assert found.max() <= 1
    assert found.mean() < 0.05


def test_clahe_of_rgb_changes_only_the_lightness_of_lab():
    image, to_xyz = photo(), np.array([[0.4124, 0.3576, 0.1805], [0.2126, 0.7152, 0.0722], [0.0193, 0.1192, 0.9505]])
    to_xyz /= to_xyz.sum(1, keepdims=True)
    xyz = np.where(image > 10, ((image / 255 + 0.055) / 1.055) ** 2.4, image / 255 / 12.92) @ to_xyz.T
    roots = np.where(xyz > 0.008856, np.cbrt(xyz), xyz * 7.787 + 16 / 116)
    lightness = (116 * roots[..., 1] - 16) * 2.55
    roots += (cv2.createCLAHE(2, (2, 2)).apply(np.rint(lightness).astype(np.uint8)) - lightness)[..., None] / 116 / 2.55
    light = (np.where(roots > 6 / 29, roots**3, (roots - 16 / 116) / 7.787) @ np.linalg.inv(to_xyz).T).clip(0, 1)
    expected = 255 * np.where(light > 0.0031308, 1.055 * light ** (1 / 2.4) - 0.055, light * 12.92)
    found = gap(run(image, "clahe", clip_limit=2, rows=2, columns=2), expected)
    assert np.percentile(found, 99) < 2
    assert found.mean() < 0.5


@pytest.mark.parametrize("shape", [(1, 1), (2, 40), (33, 3), (20, 45)])
@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.int32, np.float32])
def test_blurs_equal_plain_versions_on_any_type(dtype, shape):
    image = (noise(*shape, 5).astype(float) - (dtype != np.uint8) * 100).astype(dtype)
    for size in (1, 3, 7):
        for step, edge, combine in (("box_blur", "reflect", np.mean), ("median_blur", "edge", np.median)):
            wide = np.pad(image.astype(float), [(size // 2,) * 2] * 2 + [(0, 0)], edge)
            expected = combine(np.lib.stride_tricks.sliding_window_view(wide, (size, size), (0, 1)), (3, 4))
            assert (ours := run(image, step, size)).dtype == dtype
            assert gap(ours, expected).max() < (1e-4 if dtype == np.float32 else 0.501)


@pytest.mark.parametrize("gamma", [0.01, 0.45, 1.2, 8, 100])
def test_gamma_is_within_a_level_of_sixteen_bits(gamma):
    levels = np.arange(65536, dtype=np.uint16).reshape(256, 256, 1)
    assert gap(run(levels, "gamma", gamma), (levels / 65535) ** gamma * 65535).max() < 1


@pytest.mark.parametrize("channels", [3, 4])
@pytest.mark.parametrize("dtype", [np.uint8, np.int32, np.float32])
def test_channels_are_reordered_exactly(dtype, channels):
    image, order = (noise(5, 40, channels) * 0.9).astype(dtype), [2, 0, 1, 3][:channels]
    assert np.array_equal(run(image, "channel_shuffle", order), image[..., order])


def test_gaussian_noise_is_normal_and_uncorrelated():
    grey = np.full((400, 400, 3), 0.5, np.float32)
    first, second = ((run(grey, "gaussian_noise", 0.2, mean=0.1, seed=n, clip=False) - 0.6) / 0.2 for n in (7, 8))
    for level in (-3.5, -2, -1, -0.3, 0, 0.5, 1.5, 3):
        share = (1 + math.erf(level / math.sqrt(2))) / 2
        assert abs((first < level).mean() - share) < 4 * math.sqrt(share * (1 - share) / first.size)
    others = [second] + [np.roll(first, shift, axis) for axis in range(3) for shift in (1, 2, 16)]
    for other in others:
        assert abs((first * other).mean()) < 0.006
        assert abs((first**2 * other**2).mean() - 1) < 0.025


def test_noise_is_clipped_and_can_be_shared_by_channels():
    noisy = run(np.full((50, 50, 3), 0.5, np.float32), "gaussian_noise", 0.5, per_channel=False)
    assert (noisy.min(), noisy.max()) == (0, 1)
    assert (noisy == noisy[..., :1]).all()
    assert len(np.unique(noisy)) > 1500


def test_multiplicative_noise_is_uniform():
    factors = run(np.full((300, 300, 2), 10000, np.uint16), "multiplicative_noise", factor=(0.5, 2)) / 10000
    assert np.quantile(factors, [0, 0.1, 0.5, 0.8, 1]) == pytest.approx([0.5, 0.65, 1.25, 1.7, 2], abs=0.006)


TORCHVISION = [
    ("shear_x", 0.3, "ShearX", -0.3),
    ("shear_y", -0.9, "ShearY", 0.9),
    ("shift_x", 17, "TranslateX", 17),
    ("shift_y", -9, "TranslateY", -9),
    ("rotate", 25, "Rotate", 25),
    ("brightness", 1.4, "Brightness", 0.4),
    ("saturation", 0.3, "Color", -0.7),
    ("contrast", 1.6, "Contrast", 0.6),
    ("sharpness", 1.9, "Sharpness", 0.9),
    ("posterize", 5, "Posterize", 5),
    ("solarize", 178.5, "Solarize", 0.7),
    ("autocontrast", None, "AutoContrast", 0),
    ("equalize", None, "Equalize", 0),
    ("invert", None, "Invert", 0),
]


@pytest.mark.parametrize(("name", "amount", "theirs", "magnitude"), TORCHVISION)
def test_the_operations_of_rand_augment_match_torchvision(name, amount, theirs, magnitude):
    v2 = pytest.importorskip("torchvision.transforms.v2", reason="torchvision is not installed")
    image = photo()[1:]
    expected = v2.RandAugment()._apply_image_or_video_transform(
        torch.from_numpy(image).permute(2, 0, 1), theirs, magnitude, v2.InterpolationMode.BILINEAR, {"others": None}
    )
    batch = one(image=image, semantic=np.zeros(image.shape[:2], np.uint8)).augment([(name, amount)]).batch(1)[0]
    inside = cv2.erode((~batch.images.mask[0]).numpy().view(np.uint8), np.ones((5, 5)), borderValue=0) > 0
    assert inside.mean() > 0.3
    assert gap(batch.images.tensors[0].permute(1, 2, 0).numpy(), expected.permute(1, 2, 0))[inside].max() <= 2
    assert torch.equal(batch.semantic == 255, batch.images.mask)


def test_a_policys_moves_can_take_the_nearest_pixel():
    turned = run(noise(30, 40, high=2) * 200, "augment", [("rotate", 20), ("shear_x", 0.2)], interpolation="nearest")
    assert set(np.unique(turned)) == {0, 200}
