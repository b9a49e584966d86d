"""Pointwise changes to vectors of three channels. A program is (N, 4) float32: an operation and its parameters.

`white` is the image's full scale, such as 255.
"""

from collections.abc import Callable
from typing import TypeAlias

from streamseg._kernels.curves import exp2, log2
from streamseg._kernels.lanes import FLOAT32, INT32, Lanes, Memory, loop, when

LEVELS = 0
"""(gain, bias, white): multiply, add, and clip to 0..white."""
ROUND = 1
SATURATION = 2
"""(factor,): scale HSV saturation."""
SATURATION_HUE = 3
"""(factor, shift): also turn the hue by `shift` sixths of a circle, −1 <= shift <= 1."""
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
"""(factor, shift, gain): as SATURATION_HUE, and scale the value too, up to 255."""
LIFT = 15
"""(threshold, amount, white): add to what is below the threshold."""
CONTRAST = 16
"""(factor, 0, 255): about the whole 8-bit image's mean luma. This and the next are run by `stages`."""
BLUR = 17
"""(sigma,)."""

LUMA = (0.2989, 0.587, 0.114)
_TINY = 1e-6
_STEP = 8
Channels: TypeAlias = list[Lanes]


def _value_and_chroma(r: Lanes, g: Lanes, b: Lanes) -> tuple[Lanes, Lanes]:
    value = r.at_least(g).at_least(b)
    return value, value - r.at_most(g).at_most(b)


def _saturation(rgb: Channels, factor: Lanes, *_: Lanes) -> Channels:
    value, chroma = _value_and_chroma(*rgb)
    gain = (value / chroma.at_least(_TINY)).at_most(factor)
    return [value - (value - channel) * gain for channel in rgb]


def _dimmings(rgb: Channels, shift: Lanes) -> tuple[Lanes, Lanes, Channels]:
    """The value, the chroma, and how far each channel is below the value once the hue has turned.

    Unclipped, a channel's distance rises and falls with the hue by one chroma for each sixth of a circle, and is
    value + middle − 2 × channel. The other two channels tell which way it goes. So no hue is ever computed.
    """
    r, g, b = rgb
    high, low = r.at_least(g), r.at_most(g)
    value, middle = high.at_least(b), high.at_most(b).at_least(low)
    chroma = value - low.at_most(b)
    base, turn = value + middle, chroma * shift
    rising, falling = base - turn, base + turn
    unclipped = (rising.where((rgb[n - 2] - rgb[n - 1]).is_negative(), falling) - (rgb[n] + rgb[n]) for n in range(3))
    return value, chroma, [distance.capped(chroma) for distance in unclipped]


def _saturation_hue(rgb: Channels, factor: Lanes, shift: Lanes, *_: Lanes) -> Channels:
    value, chroma, dimmings = _dimmings(rgb, shift)
    gain = (value / chroma.at_least(_TINY)).at_most(factor)
    return [(value - dimming * gain).at_least(0) for dimming in dimmings]


def _grey_blend(rgb: Channels, factor: Lanes, white: Lanes, *_: Lanes) -> Channels:
    rest = (rgb[0] * LUMA[0] + rgb[1] * LUMA[1] + rgb[2] * LUMA[2]) * (factor.filled(1) - factor)
    return [(channel * factor + rest).capped(white) for channel in rgb]


def _levels(rgb: Channels, gain: Lanes, bias: Lanes, white: Lanes) -> Channels:
    return [(channel * gain + bias).capped(white) for channel in rgb]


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
    spread = (rgb[0].filled(source) for source in sources)
    return [rgb[0].where(source < 1, rgb[1].where(source < 2, rgb[2])) for source in spread]


def _floor(rgb: Channels, step: Lanes, reciprocal: Lanes, most: Lanes) -> Channels:
    return [(channel * reciprocal).call("floor").clipped(0, most) * step for channel in rgb]


def _hsv(rgb: Channels, factor: Lanes, shift: Lanes, gain: Lanes) -> Channels:
    value, chroma, dimmings = _dimmings(rgb, shift)
    lifted = (value * gain).at_most(255)
    slope = (chroma * factor).at_most(value) * lifted / (chroma * value).at_least(_TINY * _TINY)
    return [lifted - dimming * slope for dimming in dimmings]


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


def run_tones(
    program: Memory, length: Lanes, line: Memory, pitch: Lanes, channels: Lanes, warm: Callable[[Lanes, Lanes], None]
) -> None:
    """Emit the code that runs the first `length` numbers of any program on a line, in place: see `finishing`.

    Each operation is a loop of its own, so it is chosen once for the row and keeps its parameters in registers.
    Each step of a loop also calls `warm` with the operation's number and the column.
    """
    with loop(0, channels, 3) as first, loop(0, length, 4) as at:
        rows = [line.from_index((first + n).at_most(channels - 1) * pitch) for n in range(3)]
        code = program[at].cast("fptosi", INT32)
        parameters = [program[at + n].cast("fpext", line.element) for n in (1, 2, 3)]
        for operation, change in _OPERATIONS.items():
            with when(code.equals(operation)), loop(0, pitch, _STEP) as x:
                warm(at >> 2, x)
                changed = change([row.load(x, _STEP) for row in rows], *parameters)
                for n in (2, 1, 0):  # past the last channel, `rows` repeats it
                    rows[n].store(x, changed[n])
