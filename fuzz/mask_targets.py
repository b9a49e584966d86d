"""The kernels that move, cut and measure masks as runs, against the masks' bitmaps."""

import numpy as np

from streamseg._kernels.runs import runs_where
from streamseg._rendering.box import Box, box_around
from streamseg._rendering.masks import Masks, Outline
from streamseg._rendering.moves import Mirror, Scale, Window, warp_of


def _bitmaps(masks):
    masks.render_into(out := np.empty((len(masks.outlines), *masks.shape), bool))
    return out


def mask_runs(rng):
    def shape():
        return rng.choice([1, 2, 7, 30]), rng.choice([1, 3, 8, 25])

    pixels = np.random.default_rng(rng.getrandbits(32))
    masks = Masks.of_bitmaps(pixels.random((4, *shape())) < np.array([0, 0.1, 0.8, 1])[:, None, None])
    for _ in range(rng.randrange(4)):
        before = masks.shape
        moves = [
            Scale(before, shape(), False, "center"),
            Window(before, shape(), rng.randint(-4, 4), rng.randint(-4, 4)),
        ]
        moves += [Mirror(before, before, rng.random() < 0.5, rng.random() < 0.5)]
        masks = masks.moved(rng.choice([*moves, *moves, warp_of([(1, 0.3, 0), (-0.3, 1, 2)], before, shape())]))
    expected, (height, width) = _bitmaps(masks), masks.shape
    assert np.array_equal(_bitmaps(Masks(masks.within(), masks.shape)), expected)
    assert np.array_equal(masks.union(), expected.any(0))
    bounds, counts = masks.measures()
    assert bounds[:, [1, 0, 3, 2]].tolist() == [list(box_around(mask)) for mask in expected]
    assert counts.tolist() == expected.sum((1, 2)).tolist()
    marks = pixels.random(masks.shape) < 0.5
    cut = tuple(Outline(runs_where(outline.runs(masks.shape), marks, False)) for outline in masks.within())
    assert np.array_equal(_bitmaps(Masks(cut, masks.shape)), expected & ~marks)
    top, left = rng.randrange(height), rng.randrange(width)
    expected[:, :top] = expected[:, :, :left] = False
    assert np.array_equal(_bitmaps(Masks(masks.within(Box(top, left, height, width)), masks.shape)), expected)
    return True
