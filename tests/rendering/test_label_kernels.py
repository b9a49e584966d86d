"""The kernels that skip over a label map's runs give what NumPy gives, whatever the runs' lengths."""

import numpy as np
import pytest

from streamseg._kernels.labels import mark_outside, remap
from streamseg._rendering.moves import Scale
from streamseg._rendering.nearest import NearestRaster


def runs(rng, size, dtype):
    lengths = rng.geometric(rng.choice([1, 0.2, 0.02]), size)
    return rng.choice([0, 1, 2, 200, np.iinfo(dtype).max], size).repeat(lengths)[:size].astype(dtype)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_remapping_equals_a_look_up_and_finds_a_single_bad_value(dtype):
    rng, size = np.random.default_rng(0), np.iinfo(dtype).max + 1
    table = rng.permutation(size)
    table[7] = -1
    for length in range(1, 300):
        stored, out = runs(rng, length, dtype), np.empty(length, dtype)
        view = stored.view()
        view.flags.writeable = False
        assert remap(view, table, out)
        assert np.array_equal(out, table[stored])
        stored[rng.integers(length)] = 7
        assert not remap(view, table, out)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_the_largest_class_of_a_wide_window_equals_a_count(dtype):
    rng = np.random.default_rng(0)
    for width in range(1, 300):
        scaled = int(rng.integers(1, 400))
        raster = NearestRaster(runs(rng, 4 * width, dtype).reshape(4, width), 200)
        raster = raster.moved(Scale((4, width), (6, scaled), False, "center"))
        left, right = np.sort(rng.choice(scaled + 1, 2, replace=False)).tolist()
        shown = raster.array()[1:, left:right]
        counts = np.unique(shown[shown != 200], return_counts=True)[1]
        assert raster.largest_class(1, left, 5, right - left) == (counts.max(initial=0), counts.sum())


def test_all_but_a_box_is_marked():
    rng = np.random.default_rng(0)
    for width in range(1, 300):
        (top, bottom), (left, right) = (np.sort(rng.integers(side + 1, size=2)).tolist() for side in (5, width))
        out, expected = rng.random((5, width)) < 0.5, np.ones((5, width), np.bool_)
        expected[top:bottom, left:right] = False
        mark_outside(out, top, left, bottom, right)
        assert np.array_equal(out, expected)
