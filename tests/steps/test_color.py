import colorsys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import noise, one

import streamseg as ss


@given(st.floats(-64, 64), st.floats(0, 2), st.floats(0, 2), st.just(0) | st.floats(-360, 360), st.booleans())
def test_adjust_colors_equals_a_plain_version(brightness, contrast, saturation, hue, last):
    image = np.concatenate([noise(1, 40, 3), [[(0, 0, 0), (255, 255, 255), (9, 9, 9), (255, 0, 0)]]], 1).astype(
        np.uint8
    )

    def plain(pixel):
        pixel = np.clip(pixel + brightness, 0, 255)
        h, s, v = colorsys.rgb_to_hsv(*np.clip(pixel * (1 if last else contrast), 0, 255))
        pixel = np.array(colorsys.hsv_to_rgb((h + hue / 360) % 1, min(s * saturation, 1), v))
        return np.clip(pixel * (contrast if last else 1), 0, 255)

    ours = one(image=image).adjust_colors(
        brightness=brightness, contrast=contrast, saturation=saturation, hue_degrees=hue, contrast_last=last
    )
    assert np.abs(ours[0].image[0] - [plain(pixel) for pixel in image[0].astype(float)]).max() < 0.51


def test_normalize_on_a_worked_pixel():
    sample = one(image=np.array([[[255, 128, 0]]], np.uint8)).normalize()[0]
    assert sample.image.dtype == np.float32
    assert sample.image.ravel() == pytest.approx([2.2489, 0.2052, -1.8044], abs=1e-4)
    assert sample.meta.mean == (123.675, 116.28, 103.53)


def test_normalize_takes_the_files_own_units():
    deep = np.array([[[1000, 3000]]], np.uint16)
    assert one(image=deep).normalize(mean=1000, std=[1, 500])[0].image.tolist() == [[[0, 4]]]
    assert one(image=np.full((1, 1, 3), 51, np.uint8)).normalize(0, 255)[0].image.ravel() == pytest.approx([0.2] * 3)


@pytest.mark.parametrize(
    ("dtype", "steps", "message"),
    [
        (np.uint16, lambda p: p.normalize(), "file's own units"),
        (np.int16, lambda p: p.photometric_distortion(p=0), "full_scale"),
        (np.uint8, lambda p: p.normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)), "multiply both by 255"),
        (np.uint8, lambda p: p.normalize(0.5, 0.5), "multiply both by 255"),
        (np.uint8, lambda p: p.normalize().normalize(), "normalised already"),
        (np.uint8, lambda p: p.normalize().map(lambda s: s).adjust_colors(), "before normalize"),
        (np.uint8, lambda p: p.normalize([1, 2], [3, 4]), "3 channel"),
    ],
)
def test_values_in_the_wrong_units_are_refused(dtype, steps, message):
    with pytest.raises(ss.DataError, match=message):
        steps(one(image=noise(2, 2, 3, dtype=dtype)))[0]
