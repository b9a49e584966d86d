"""Intensity windows and each image's own scale, against NumPy."""

import numpy as np
import pytest
import tifffile
from support import noise, one

import streamseg as ss
from streamseg._formats import tiff_windows
from streamseg._steps import intensity


def scene(folder, pixels, nodata):
    tags = [(42113, "s", 0, str(nodata), True)]
    tifffile.imwrite(folder / "a.tif", pixels, photometric=1, planarconfig="contig", tile=(16, 16), extratags=tags)
    return ss.sources.images(folder)


def windowed(pixels, low, high):
    return np.clip((pixels.astype(float) - low) / (np.subtract(high, low)), 0, 1)


def test_a_window_clips_and_leaves_padding_at_zero():
    pixels = (noise(9, 11, 2, high=3000, dtype=np.int16) - 1024).astype(np.int16)
    image = one(image=pixels).pad(height=12, fill=500).intensity_window((-160, 0), 240)[0].image
    assert image.dtype == np.float32
    assert np.allclose(image[:9], windowed(pixels, (-160, 0), 240), atol=1e-6)
    assert (image.min(), image.max(), image[9:].max()) == (0, 1, 0)


def test_colour_steps_and_normalize_may_follow_a_window():
    pixels = noise(9, 11, 1, high=3000, dtype=np.uint16)
    image = one(image=pixels).intensity_window(0, 2000).invert().normalize(0.5, 0.25)[0].image
    assert np.allclose(image, (0.5 - windowed(pixels, 0, 2000)) * 4, atol=1e-5)


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.uint16, np.int32, np.float32, np.float64])
@pytest.mark.parametrize("per_channel", [True, False])
def test_an_images_own_scale_is_numpys(dtype, per_channel):
    pixels = (noise(13, 17, 3, dtype=np.int64) // (1, 2, 3) - 90 * (np.dtype(dtype).kind != "u")).astype(dtype)
    exact, axes = pixels.astype(float), (0, 1) if per_channel else None
    image = one(image=pixels).percentile_window(3, 96.5, per_channel=per_channel)[0].image
    assert np.allclose(image, windowed(pixels, *np.percentile(exact, (3, 96.5), axes)), atol=1e-6)
    sample = one(image=pixels).standardize(per_channel=per_channel)[0]
    assert np.allclose(sample.image, (exact - exact.mean(axes)) / exact.std(axes), atol=1e-5)
    assert np.allclose(sample.meta.mean, exact.mean(axes))


@pytest.mark.parametrize("fewest_pixels", [0, 2**30], ids=["by windows", "whole"])
@pytest.mark.parametrize("policy", ["keep", "mask"])
@pytest.mark.parametrize(("dtype", "nodata"), [(np.int16, -9999), (np.float32, np.nan), (np.float32, -3.4e38)])
def test_nodata_is_left_out_whatever_decode_does_with_it(tmp_path, monkeypatch, fewest_pixels, policy, dtype, nodata):
    monkeypatch.setattr(tiff_windows, "_FEWEST_PIXELS", fewest_pixels)
    pixels, is_void = noise(40, 50, 2, high=900, dtype=dtype), noise(40, 50, high=4) == 0
    pixels[is_void] = nodata
    source, real = scene(tmp_path, pixels, nodata).decode(nodata=policy), pixels[~is_void].astype(float)
    for pipe in (source.flip(), source.flip().cache(tmp_path / "cache"), source.flip().cache(tmp_path / "cache")):
        image = pipe.pad(width=53).standardize()[0].image[:, 49::-1]
        assert np.allclose(image[~is_void], (real - real.mean(0)) / real.std(0), atol=1e-5)
        assert not image[is_void].any()
    expected = np.where(is_void[..., None], 0, windowed(pixels, *np.percentile(real, (2, 98), 0)))
    cut = source.percentile_window().crop(top=7, left=9, height=20, width=30)[0].image
    assert np.allclose(cut, expected[7:27, 9:39], atol=1e-6)


def test_a_large_file_is_measured_once_on_an_even_grid(tmp_path, monkeypatch):
    monkeypatch.setattr(tiff_windows, "_FEWEST_PIXELS", 0)
    monkeypatch.setattr(intensity, "_MOST_MEASURED", 600 * 40 // 9 + 1)
    calls, gather = [], intensity._real_values
    monkeypatch.setattr(intensity, "_real_values", lambda *given: calls.append(1) or gather(*given))
    pixels = noise(600, 40, 2, high=900, dtype=np.int16)
    crops = list(scene(tmp_path, pixels, -1).repeat(3).decode().standardize().random_crop(height=8, width=8))
    assert np.allclose(crops[2].meta.mean, pixels[::3, ::3].mean((0, 1)))
    assert len(calls) == 1


@pytest.mark.parametrize("value", [7, np.nan])
@pytest.mark.parametrize("step", ["standardize", "percentile_window"])
def test_an_image_without_spread_becomes_zero(step, value):
    assert not getattr(one(image=np.full((4, 5), value, np.float32)), step)()[0].image.any()


def test_arguments_that_cannot_be_meant():
    source = one(image=noise(4, 5, 3))
    with pytest.raises(ValueError, match="below high"):
        source.intensity_window(400, 40)
    with pytest.raises(ValueError, match="0 to 100"):
        source.percentile_window(0.02, 0.98)
    with pytest.raises(ss.DataError, match="3 channel"):
        source.intensity_window((0, 1), 9)[0]
    with pytest.raises(ValueError, match="standardize"):
        source.standardize().random_gamma()
