"""Pointwise changes to vectors of three channels. A program is (N, 4) float32: an operation and its parameters.

`white` is the image's full scale, such as 255.
"""

from collections.abc import Callable
from typing import TypeAlias

from streamseg._kernels.curves import exp2, log2
from streamseg._kernels.lanes import FLOAT32, INT32, Lanes, Memory, Variables, loop, when

LEVELS = 0
"""(gain, bias, white): multiply, add, and clip to 0..white."""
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
"""(factor, white): scale each channel's distance from the pixel's luma, and clip to 0..white."""
SOLARIZE = 7
"""(threshold, white)."""
GAMMA = 8
"""(exponent, white, 1 / white)."""
SATURATION_VALUE = 9
"""(saturation, value, white): add to both in HSV. Grey stays grey."""
GAINS = 10
"""A factor for each channel."""
SHIFTS = 11
"""A term for each channel."""
PERMUTE = 12
"""For each channel, the one that it is taken from."""
FLOOR = 13
"""(step, 1 / step, most): round down to a multiple of `step`, at most `most` times it."""
HSV = 14
"""(factor, shift, gain): as SATURATION_HUE with −3 <= shift <= 3, and scale the value too, up to 255."""
LIFT = 15
"""(threshold, amount, white): add to what is below the threshold."""
CONTRAST = 16
"""(factor, 0, 255): about the whole 8-bit image's mean luma. This and the next are run by `stages`."""
BLUR = 17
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


def _grey_blend(rgb: Channels, factor: Lanes, white: Lanes, *_: Lanes) -> Channels:
    rest = (rgb[0] * LUMA[0] + rgb[1] * LUMA[1] + rgb[2] * LUMA[2]) * (factor.filled(1) - factor)
    return [(channel * factor + rest).clipped(0, white) for channel in rgb]


def _levels(rgb: Channels, gain: Lanes, bias: Lanes, white: Lanes) -> Channels:
    return [(channel * gain + bias).clipped(0, white) for channel in rgb]


def _round(rgb: Channels, *_: Lanes) -> Channels:
    return [channel.call("rint") for channel in rgb]


def _clip(rgb: Channels, lowest: Lanes, highest: Lanes, *_: Lanes) -> Channels:
    return [channel.clipped(lowest, highest) for channel in rgb]


def _grey(rgb: Channels, red: Lanes, green: Lanes, blue: Lanes) -> Channels:
    return [rgb[0] * red + rgb[1] * green + rgb[2] * blue] * 3


def _solarize(rgb: Channels, threshold: Lanes, white: Lanes, *_: Lanes) -> Channels:
    return [channel.where(channel < threshold, channel.filled(white) - channel) for channel in rgb]


def _gamma(rgb: Channels, exponent: Lanes, white: Lanes, reciprocal: Lanes) -> Channels:
    def curve(channel: Lanes) -> Lanes:
        share = (channel * reciprocal).cast("fptrunc", FLOAT32)
        power = exp2((log2(share) * exponent.cast("fptrunc", FLOAT32)).clipped(-120, 0))
        return (power.cast("fpext", channel.element) * white).at_most(white).where(share > 0, 0)

    return list(map(curve, rgb))


def _saturation_value(rgb: Channels, saturation: Lanes, lift: Lanes, white: Lanes) -> Channels:
    value, chroma = _value_and_chroma(*rgb)
    lifted = (value + lift).clipped(0, white)
    gain = (chroma + value * saturation).clipped(0, value) * lifted / (chroma * value).at_least(_TINY * _TINY)
    return [(lifted - (value - channel) * gain).at_least(0) for channel in rgb]


def _gains(rgb: Channels, *gains: Lanes) -> Channels:
    return [channel * gain for channel, gain in zip(rgb, gains, strict=True)]


def _shifts(rgb: Channels, *shifts: Lanes) -> Channels:
    return [channel + shift for channel, shift in zip(rgb, shifts, strict=True)]


def _permute(rgb: Channels, *sources: Lanes) -> Channels:
    """Choosing by lane keeps branches out of the loop, where they slowed every other operation."""
    spread = (rgb[0] * 0 + source for source in sources)
    return [rgb[0].where(source < 1, rgb[1].where(source < 2, rgb[2])) for source in spread]


def _floor(rgb: Channels, step: Lanes, reciprocal: Lanes, most: Lanes) -> Channels:
    return [(channel * reciprocal).call("floor").clipped(0, most) * step for channel in rgb]


def _hsv(rgb: Channels, factor: Lanes, shift: Lanes, gain: Lanes) -> Channels:
    """`_saturation_hue` with a gain. Hues count in units of the chroma, so that one division serves for all."""
    (r, g, b), (value, chroma) = rgb, _value_and_chroma(*rgb)
    twice, lifted = chroma + chroma, (value * gain).at_most(255)
    slope = (chroma * factor).at_most(value) * lifted / (chroma * value).at_least(_TINY * _TINY)
    circle = chroma * 6
    hue = (g - b).where(value.equals(r), (b - r + twice).where(value.equals(g), r - g - twice)) + chroma * shift
    red = hue.call("fabs")
    green, blue = ((hue - twice).call("fabs"), (hue + twice).call("fabs"))
    # A channel is brightest within a sixth of a circle from its own hue, and darkest beyond two.
    nearest = (away.at_most((circle - away).call("fabs")) for away in (red, green, blue))
    return [lifted - (away - chroma).clipped(0, chroma) * slope for away in nearest]


def _lift(rgb: Channels, threshold: Lanes, amount: Lanes, white: Lanes) -> Channels:
    return [(channel + amount).at_most(white).where(channel < threshold, channel) for channel in rgb]


_OPERATIONS: dict[int, Callable[..., Channels]] = {
    LEVELS: _levels,
    ROUND: _round,
    SATURATION: _saturation,
    SATURATION_HUE: _saturation_hue,
    CLIP: _clip,
    GREY: _grey,
    GREY_BLEND: _grey_blend,
    SOLARIZE: _solarize,
    GAMMA: _gamma,
    SATURATION_VALUE: _saturation_value,
    GAINS: _gains,
    SHIFTS: _shifts,
    PERMUTE: _permute,
    FLOOR: _floor,
    HSV: _hsv,
    LIFT: _lift,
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
