"""Any fused chain equals the same chain rendered after every step, and a plain NumPy version of it."""

import os

import numpy as np
import pytest
import torch
from chains import build, chains, sides, step
from hypothesis import given, settings
from hypothesis import strategies as st
from support import noise, one

import streamseg as ss
from streamseg._kernels.render import render


def rendered(sample):
    return sample.replace(image=sample.image, semantic=sample.semantic)


@settings(max_examples=500)
@given(sides, sides, chains, st.integers(0, 99), st.booleans())
def test_fused_equals_step_by_step(height, width, chain, seed, channels_last):
    source = one(image=noise(height, width, 3), semantic=noise(height, width, high=5)).seed(seed)
    fused = build(source, chain).batch(1, stride=8, channels_last=channels_last)[0]
    plain = build(source, chain, rendered).batch(1, stride=8)[0]
    assert torch.equal(fused.semantic, plain.semantic)
    assert torch.equal(fused.images.mask, plain.images.mask)
    assert torch.equal(fused.images.mask, fused.semantic == 255)
    assert fused.meta == plain.meta
    # Only a tie can round the other way. Each later colour step may stretch that one level.
    level = 1 / 57 if fused.meta[0].mean else 1
    stretch = 4 ** sum(
        name in ("photometric_distortion", "color_jitter") or "bicubic" in given.values() for name, given in chain
    )
    difference = (fused.images.tensors.double() - plain.images.tensors.double()).abs()
    assert difference.max() <= level * stretch + 1e-5
    assert difference.mean() <= 0.2 * level


moves = st.one_of(
    step("random_crop", height=sides, width=sides),
    step("flip", direction=st.sampled_from(["horizontal", "vertical"])),
    step("pad", height=sides, width=sides, fill=st.just(255)),
)


@settings(max_examples=200)
@given(sides, sides, st.lists(moves, max_size=6))
def test_crops_flips_and_pads_put_each_pixel_where_the_matrix_says(height, width, chain):
    y, x = np.indices((height, width), np.uint8)
    sample = build(one(image=np.dstack([x, y, x]), semantic=x), chain)[0]
    rows, columns = np.nonzero(sample.semantic != 255)
    origins = np.stack([*sample.image[rows, columns, :2].T + 0.5, np.ones(len(rows))])
    assert np.array_equal(np.array(sample.meta.matrix) @ origins, [columns + 0.5, rows + 0.5])
    assert np.array_equal(sample.image[..., 2], sample.semantic)


@given(sides, sides, chains)
def test_looking_at_a_sample_changes_nothing(height, width, chain):
    def look(sample):
        assert sample.image.shape[:2] == sample.semantic.shape
        return sample

    source = one(image=noise(height, width, 3), semantic=noise(height, width, high=5))
    assert np.array_equal(build(source, chain)[0].image, build(source, chain, look)[0].image)


def test_two_resamplings_stay_two():
    board = np.indices((16, 16)).sum(0) % 2 * 255
    sample = one(image=board.astype(np.uint8), semantic=board // 255).resize(scale=0.5).resize(scale=2)[0]
    assert np.ptp(sample.image) < 10
    assert np.ptp(sample.semantic) == 0


def test_only_the_window_is_rendered():
    huge = ss.sources.samples([ss.Sample(image=noise(8, 8, 3), semantic=noise(8, 8))]).resize(scale=100_000)
    assert huge.crop(top=5, left=5, height=4, width=4).batch(1)[0].images.tensors.shape == (1, 3, 4, 4)


def test_kernels_with_bounds_checks_are_cached_apart_from_the_fast_ones():
    assert render.py_func.__qualname__.endswith("_checked") == (os.environ["NUMBA_BOUNDSCHECK"] == "1")


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("normalizes", [False, True])
@pytest.mark.parametrize(("bands", "dtype"), [(1, np.float32), (4, np.float32), (4, np.uint16)])
def test_bands_are_copied_as_the_renderer_would_give_them(channels_last, normalizes, bands, dtype):
    planes = [np.random.default_rng(side).uniform(0, 900, (side, side + 3, bands)).astype(dtype) for side in (9, 40)]

    def batch(picked):
        pipe = ss.sources.samples([ss.Sample(image=plane[..., picked]) for plane in planes])
        pipe = pipe.flip().center_crop(height=21, width=19)
        if normalizes:
            pipe = pipe.normalize(mean=[40.3 + band for band in picked], std=[7.7 + band for band in picked])
        return pipe.batch(2, stride=8, dtype=torch.float32, channels_last=channels_last)[0].images.tensors.numpy()

    for band in range(bands):
        assert np.array_equal(batch(list(range(bands)))[:, band], batch([band] * 3)[:, 0])


@settings(max_examples=150)
@given(*[st.integers(1, 70)] * 4, st.sampled_from(["bilinear", "bicubic"]), st.booleans())
def test_rgb_is_resampled_in_vectors_just_as_each_channel_alone(height, width, new_height, new_width, kind, antialias):
    def resized(image):
        pipe = one(image=image).resize(height=new_height, width=new_width, interpolation=kind, antialias=antialias)
        return pipe.flip()[0].image

    image = noise(height, width, 3)
    assert np.array_equal(resized(image), np.dstack([resized(image[..., n : n + 1].copy()) for n in range(3)]))
