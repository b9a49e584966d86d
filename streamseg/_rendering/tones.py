"""Pointwise changes, written as programs for `_kernels.tones`. `white` is the image's full scale."""

from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from streamseg._kernels import tones as operations
from streamseg._typing import Array

Tones: TypeAlias = tuple[tuple[float, float, float, float], ...]

ROUND: Tones = ((operations.ROUND, 0, 0, 0),)


def levels(gain: float = 1.0, bias: float = 0.0, white: float = 255) -> Tones:
    return () if gain == 1 and bias == 0 else ((operations.LEVELS, gain, bias, white),)


def _turn(degrees: float) -> tuple[Tones, float]:
    """Whole thirds of the circle of hues, which only swap channels, and the rest in sixths."""
    thirds = round(degrees / 120)
    swap = permutation((-thirds % 3, (1 - thirds) % 3, (2 - thirds) % 3)) if thirds % 3 else ()
    return swap, degrees / 60 - 2 * thirds


def saturation_hue(factor: float, degrees: float) -> Tones:
    swap, shift = _turn(degrees)
    if shift:
        return (*swap, (operations.SATURATION_HUE, factor, shift, 0))
    return swap if factor == 1 else (*swap, (operations.SATURATION, factor, 0, 0))


def grey(weights: tuple[float, ...]) -> Tones:
    return ((operations.GREY, weights[0], weights[1], weights[2]),)


def grey_blend(factor: float, white: float) -> Tones:
    return () if factor == 1 else ((operations.GREY_BLEND, factor, white, 0),)


def contrast(factor: float) -> Tones:
    return () if factor == 1 else ((operations.CONTRAST, factor, 0, 255),)


def blur(sigma: float) -> Tones:
    return ((operations.BLUR, sigma, 0, 0),)


def stages_in(tones: Tones) -> list[int]:
    """Where the operations stand that need more of the image than one pixel."""
    return [index for index, tone in enumerate(tones) if tone[0] >= operations.CONTRAST]


def solarize(threshold: float, white: float) -> Tones:
    return ((operations.SOLARIZE, threshold, white, 0),)


def gamma(exponent: float, white: float) -> Tones:
    return () if exponent == 1 else ((operations.GAMMA, exponent, white, 1 / white),)


def saturation_value(saturation: float, value: float, white: float) -> Tones:
    return ((operations.SATURATION_VALUE, saturation, value, white),) if saturation or value else ()


def hsv(degrees: float, saturation: float, value: float, white: float) -> Tones:
    swap, shift = _turn(degrees)
    change: Tones = (*swap, (operations.HSV, saturation, shift, value))
    return change if white == 255 else levels(255 / white) + change + levels(white / 255, 0, white)


def lift(threshold: float, amount: float, white: float) -> Tones:
    return ((operations.LIFT, threshold, amount, white),)


def channel_levels(gains: tuple[float, ...], biases: tuple[float, ...], white: float) -> Tones:
    """For three channels."""
    (r, g, b), (x, y, z) = gains, biases
    return (operations.GAINS, r, g, b), (operations.SHIFTS, x, y, z), *clip(white)


def permutation(order: tuple[int, ...]) -> Tones:
    return ((operations.PERMUTE, order[0], order[1], order[2]),)


def floor(step: float, count: int) -> Tones:
    """To the first `count` multiples of `step`."""
    return ((operations.FLOOR, step, 1 / step, count - 1),)


def clip(white: float) -> Tones:
    return ((operations.CLIP, 0, white, 0),)


@lru_cache(maxsize=8)
def clip_to(dtype: np.dtype[Any]) -> Tones:
    """Keep values within an integer type. Past 24 bits, the upper bound is the next float32 below."""
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    return ((operations.CLIP, low, high if high < 2**24 else float(np.nextafter(np.float32(high), np.float32(0))), 0),)


class Normalization(NamedTuple):
    """One mean and one deviation per channel, in the file's own units."""

    mean: tuple[float, ...]
    std: tuple[float, ...]


@lru_cache(maxsize=64)
def factors_of(normalization: Normalization) -> Array:
    """(2, C) float32: the means and the reciprocal deviations."""
    return np.array([normalization.mean, [1 / std for std in normalization.std]], np.float32)
