"""Pointwise changes to a line, (channels, width). A program is (N, 4) float32: an operation and its parameters."""

import numpy as np

from streamseg._kernels.compiler import finite_helper, helper
from streamseg._typing import Array

LEVELS = 0
"""(gain, bias): multiply, add, and clip to 0..255."""
SATURATION_HUE = 1
"""(factor, shift): scale HSV saturation, and turn the hue by `shift` sixths of a circle, 0 <= shift < 6."""
ROUND = 2
STANDARDIZE = 3
"""(mean, 1 / std, channel)."""
FLOAT16_BITS = 4
"""Replace each value by the integer that holds its float16 bits, since Numba has no half types."""
BFLOAT16_BITS = 5
CLIP = 6
"""(lowest, highest)."""
GREY = 7
"""The weights of red, green and blue."""
GREY_BLEND = 8
"""(factor,): scale each channel's distance from the pixel's luma, and clip to 0..255."""
SOLARIZE = 9
"""(threshold,)."""
CONTRAST = 10
"""(factor,): about the whole image's mean luma. This and the next are run by `stages`."""
BLUR = 11
"""(sigma,)."""

LUMA = (0.2989, 0.587, 0.114)
_LUMA_RED, _LUMA_GREEN, _LUMA_BLUE = (np.float32(weight) for weight in LUMA)

_0, _1, _2, _4, _6, _255, _TINY = (np.float32(value) for value in (0, 1, 2, 4, 6, 255, 1e-6))


@finite_helper
def _levels(values: Array, gain: float, bias: float) -> None:
    for x in range(values.size):
        value = values[x] * gain + bias
        value = value if value > _0 else _0
        values[x] = value if value < _255 else _255


@finite_helper
def _least(a: np.float32, b: np.float32) -> np.float32:
    return a if a < b else b


@finite_helper
def _most(a: np.float32, b: np.float32) -> np.float32:
    return a if a > b else b


@finite_helper
def _dimming(sector: np.float32) -> np.float32:
    """The share of the chroma by which a channel lies below the brightest, `sector` in 0..12."""
    sector = sector - _6 if sector >= _6 else sector
    return _most(_least(_least(sector, _4 - sector), _1), _0)


@finite_helper
def _saturation(line: Array, factor: np.float32) -> None:
    red, green, blue = line[0], line[1], line[2]
    for x in range(red.size):
        r, g, b = red[x], green[x], blue[x]
        value = _most(_most(r, g), b)
        gain = _least(factor, value / _most(value - _least(_least(r, g), b), _TINY))
        red[x] = value - (value - r) * gain
        green[x] = value - (value - g) * gain
        blue[x] = value - (value - b) * gain


@finite_helper
def _saturation_hue(line: Array, factor: np.float32, shift: np.float32) -> None:
    red, green, blue = line[0], line[1], line[2]
    for x in range(red.size):
        r, g, b = red[x], green[x], blue[x]
        value = _most(_most(r, g), b)
        chroma = value - _least(_least(r, g), b)
        lean = g - b if value == r else (b - r if value == g else r - g)
        sector = _6 if value == r else (_2 if value == g else _4)
        hue = sector + lean / _most(chroma, _TINY) + shift
        hue -= _6 * np.floor(hue * np.float32(1 / 6))
        chroma = _least(chroma * factor, value)
        red[x] = value - chroma * _dimming(hue + np.float32(5))
        green[x] = value - chroma * _dimming(hue + np.float32(3))
        blue[x] = value - chroma * _dimming(hue + _1)


@finite_helper
def _clip(values: Array, lowest: np.float32, highest: np.float32) -> None:
    for x in range(values.size):
        values[x] = _least(_most(values[x], lowest), highest)


@helper
def _grey(line: Array, red_weight: float, green_weight: float, blue_weight: float) -> None:
    red, green, blue = line[0], line[1], line[2]
    for x in range(red.size):
        red[x] = green[x] = blue[x] = red[x] * red_weight + green[x] * green_weight + blue[x] * blue_weight


@finite_helper
def _grey_blend(line: Array, factor: np.float32) -> None:
    red, green, blue = line[0], line[1], line[2]
    for x in range(red.size):
        r, g, b = red[x], green[x], blue[x]
        rest = (r * _LUMA_RED + g * _LUMA_GREEN + b * _LUMA_BLUE) * (_1 - factor)
        red[x] = _least(_most(r * factor + rest, _0), _255)
        green[x] = _least(_most(g * factor + rest, _0), _255)
        blue[x] = _least(_most(b * factor + rest, _0), _255)


@helper
def _solarize(values: Array, threshold: float) -> None:
    for x in range(values.size):
        values[x] = _255 - values[x] if values[x] >= threshold else values[x]


@helper
def _round(values: Array) -> None:
    for x in range(values.size):
        values[x] = np.rint(values[x])


@helper
def _standardize(values: Array, mean: float, inverse_std: float) -> None:
    for x in range(values.size):
        values[x] = (values[x] - mean) * inverse_std


@helper
def _float16_bits(values: Array) -> None:
    for x in range(values.size):
        value = np.float32(values[x])
        bits = value.view(np.int32)
        size = bits & 0x7FFFFFFF
        normal = (size - 0x38000000 + 0xFFF + (size >> 13 & 1)) >> 13
        # Adding 0.5 lets the FPU round a subnormal's mantissa into the lowest bits.
        subnormal = np.float32(abs(value) + np.float32(0.5)).view(np.int32) - 0x3F000000
        half = subnormal if size < 0x38800000 else (normal if normal < 0x7C00 else 0x7C00)
        values[x] = np.int32((0x7E00 if size > 0x7F800000 else half) | (bits >> 16 & 0x8000))


@helper
def _bfloat16_bits(values: Array) -> None:
    for x in range(values.size):
        bits = np.float32(values[x]).view(np.int32)
        rounded = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16 & 0xFFFF
        values[x] = np.int32(0x7FC0 if bits & 0x7FFFFFFF > 0x7F800000 else rounded)


@helper
def run_tones(program: Array, line: Array, flat: Array) -> None:
    """Run `program` in place. `flat` is a 1-D view of `line`."""
    for i in range(program.shape[0]):
        operation, a, b = int(program[i, 0]), program[i, 1], program[i, 2]
        if operation == LEVELS:
            _levels(flat, a, b)
        elif operation == SATURATION_HUE and b == 0:
            _saturation(line, a)
        elif operation == SATURATION_HUE:
            _saturation_hue(line, a, b)
        elif operation == ROUND:
            _round(flat)
        elif operation == STANDARDIZE:
            _standardize(line[int(program[i, 3])], a, b)
        elif operation == CLIP:
            _clip(flat, a, b)
        elif operation == GREY:
            _grey(line, a, b, program[i, 3])
        elif operation == GREY_BLEND:
            _grey_blend(line, a)
        elif operation == SOLARIZE:
            _solarize(flat, a)
        elif operation == FLOAT16_BITS:
            _float16_bits(flat)
        else:
            _bfloat16_bits(flat)
