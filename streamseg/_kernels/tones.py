"""Pointwise changes to vectors of three channels. A program is (N, 4) float32: an operation and its parameters."""

from collections.abc import Callable
from typing import TypeAlias

from streamseg._kernels.lanes import INT32, Lanes, Memory, Variables, loop, when

LEVELS = 0
"""(gain, bias): multiply, add, and clip to 0..255."""
ROUND = 1
SATURATION = 2
"""(factor,): scale HSV saturation."""
SATURATION_HUE = 3
"""(factor, shift): also turn the hue by `shift` sixths of a circle, 0 <= shift < 6."""
CLIP = 4
"""(lowest, highest)."""
GREY = 5
"""The weights of red, green and blue."""
GREY_BLEND = 6
"""(factor,): scale each channel's distance from the pixel's luma, and clip to 0..255."""
SOLARIZE = 7
"""(threshold,)."""
CONTRAST = 8
"""(factor,): about the whole image's mean luma. This and the next are run by `stages`."""
BLUR = 9
"""(sigma,)."""

LUMA = (0.2989, 0.587, 0.114)
_TINY = 1e-6
Channels: TypeAlias = list[Lanes]


def _value_and_chroma(r: Lanes, g: Lanes, b: Lanes) -> tuple[Lanes, Lanes]:
    value = r.at_least(g).at_least(b)
    return value, value - r.at_most(g).at_most(b)


def _saturation(rgb: Channels, factor: Lanes, *_: Lanes) -> Channels:
    value, chroma = _value_and_chroma(*rgb)
    gain = (value / chroma.at_least(_TINY)).at_most(factor)
    return [value - (value - channel) * gain for channel in rgb]


def _saturation_hue(rgb: Channels, factor: Lanes, shift: Lanes, *_: Lanes) -> Channels:
    (r, g, b), (value, chroma) = rgb, _value_and_chroma(*rgb)
    is_red, is_green = value.equals(r), value.equals(g)
    lean = (g - b).where(is_red, (b - r).where(is_green, r - g))
    hue = r.filled(6).where(is_red, r.filled(2).where(is_green, 4)) + shift + lean / chroma.at_least(_TINY)
    hue -= (hue * (1 / 6)).call("floor") * 6
    chroma = (chroma * factor).at_most(value)
    # A channel is brightest within a sixth of a circle from its own hue, and darkest beyond two.
    red, green, blue = ((hue - own).call("fabs") for own in (3, 2, 4))
    return [value - chroma * dimming.clipped(0, 1) for dimming in (red.filled(2) - red, green - 1, blue - 1)]


def _grey_blend(rgb: Channels, factor: Lanes, *_: Lanes) -> Channels:
    rest = (rgb[0] * LUMA[0] + rgb[1] * LUMA[1] + rgb[2] * LUMA[2]) * (factor.filled(1) - factor)
    return [(channel * factor + rest).clipped(0, 255) for channel in rgb]


def _levels(rgb: Channels, gain: Lanes, bias: Lanes, *_: Lanes) -> Channels:
    return [(channel * gain + bias).clipped(0, 255) for channel in rgb]


def _round(rgb: Channels, *_: Lanes) -> Channels:
    return [channel.call("rint") for channel in rgb]


def _clip(rgb: Channels, lowest: Lanes, highest: Lanes, *_: Lanes) -> Channels:
    return [channel.clipped(lowest, highest) for channel in rgb]


def _grey(rgb: Channels, red: Lanes, green: Lanes, blue: Lanes) -> Channels:
    return [rgb[0] * red + rgb[1] * green + rgb[2] * blue] * 3


def _solarize(rgb: Channels, threshold: Lanes, *_: Lanes) -> Channels:
    return [channel.where(channel < threshold, channel.filled(255) - channel) for channel in rgb]


_OPERATIONS: dict[int, Callable[..., Channels]] = {
    LEVELS: _levels,
    ROUND: _round,
    SATURATION: _saturation,
    SATURATION_HUE: _saturation_hue,
    CLIP: _clip,
    GREY: _grey,
    GREY_BLEND: _grey_blend,
    SOLARIZE: _solarize,
}


def run_tones(program: Memory, rgb: Variables) -> None:
    """Emit the code that runs any program."""
    with loop(0, program.size, 4) as at:
        code = program[at].cast("fptosi", INT32)
        for operation, change in _OPERATIONS.items():
            with when(code.equals(operation)):
                channels = list(rgb)
                parameters = (program[at + n].cast("fpext", channels[0].element) for n in (1, 2, 3))
                rgb.set(change(channels, *parameters))
