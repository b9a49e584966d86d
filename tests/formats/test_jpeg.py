"""Our own baseline JPEG decoder gives libjpeg-turbo's bytes, or leaves the file to it."""

import io

import cv2
import numpy as np
import pytest
import simplejpeg
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from support import noise

from streamseg._formats.jpeg import decode_jpeg, read_header
from streamseg._formats.jpeg_baseline import decode_baseline


def ours(data):
    header = read_header(data, "a.jpg")
    return None if header.has_stray_bytes else decode_baseline(data, header.facts)


def encoded(pixels, **options):
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", **options)
    return file.getvalue()


def pillows(data):
    return np.asarray(Image.open(io.BytesIO(data)).convert("RGB"))


@settings(max_examples=400)
@given(
    st.integers(1, 70),
    st.integers(5, 70),
    st.sampled_from([1, 2, 5, 70]),
    st.booleans(),
    st.fixed_dictionaries(
        {
            "quality": st.sampled_from([1, 30, 75, 95, 100]),
            "subsampling": st.sampled_from(["4:4:4", "4:2:2", "4:2:0"]),
            "optimize": st.booleans(),
            "restart_marker_blocks": st.sampled_from([0, 1, 7]),
        }
    ),
)
def test_any_baseline_file_equals_pillows(height, width, grain, is_stark, options):
    coarse = noise(height // grain + 1, width // grain + 1, 3, seed=height)
    pixels = cv2.resize(coarse // 128 * 255 if is_stark else coarse, None, fx=grain, fy=grain)[:height, :width]
    data = encoded(pixels, **options)
    assert np.array_equal(ours(data), pillows(data))


def test_real_photos_take_it_and_equal_pillows(data):
    folders = "coco/val2017", "ade20k/images/validation", "voc/VOC2012/JPEGImages"
    for path in (path for folder in folders for path in (data / folder).iterdir()):
        assert np.array_equal(ours(path.read_bytes()), pillows(path.read_bytes())), path


@pytest.mark.parametrize(
    ("shape", "options"),
    [((9, 4, 3), {}), ((9, 9), {}), ((9, 9, 3), {"progressive": True}), ((9, 9, 3), {"keep_rgb": True})],
)
def test_other_kinds_go_to_the_library(shape, options):
    data = encoded(noise(*shape), **options)
    assert ours(data) is None
    assert np.array_equal(decode_jpeg(data, "a.jpg", 100).pixels, pillows(data))


def test_a_damaged_file_is_taken_only_if_the_library_finds_nothing_wrong():
    rng, taken, differing = np.random.default_rng(0), 0, 0
    pixels = cv2.resize(noise(8, 8, 3), (40, 33))
    files = [encoded(pixels, optimize=True), encoded(pixels, quality=98, subsampling=0, restart_marker_blocks=3)]
    for trial in range(3000):
        data = bytearray(files[trial % 2])
        at = rng.integers(2, len(data))
        data[at : at + rng.choice([1, 1, 1, 0, 2, 999])] = [rng.choice([rng.integers(256), 255, data[at] ^ 1])]
        try:
            found = ours(bytes(data))
        except ValueError:
            continue
        if found is not None:
            taken += 1
            differing += not np.array_equal(found, simplejpeg.decode_jpeg(data, strict=True))
    assert 300 < taken < 2000
    assert differing < taken / 20  # coefficients that no image has overflow 16 bits, each in its own way
