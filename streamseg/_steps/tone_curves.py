"""Pointwise colour steps. They join the one pass, and recolour padding with the rest."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field

import numpy as np

from streamseg._arguments import flag, integer, integer_interval, interval, number, numbers
from streamseg._fields.image import Image
from streamseg._rendering import tones
from streamseg._rendering.smooth import SmoothRaster
from streamseg._steps.coloring import ColorStep, RandomColorStep, about, images_of, real_means
from streamseg._steps.draws import Draws
from streamseg._steps.step import FixedStep, Need, RandomStep
from streamseg._structures.sample import Sample

_GAMMAS = 0.01, 100


@dataclass(frozen=True, kw_only=True)
class BrightnessContrast(ColorStep):
    """Turn each value v into v × `contrast` + `brightness` × the full scale, and clip once.

    With `relative`, brightness is a share of the mean of the real pixels instead.
    """

    brightness: float = 0.0
    contrast: float = 1.0
    relative: bool = False

    def check(self) -> None:
        number("brightness", self.brightness, -1, 1)
        number("contrast", self.contrast, 0, 255)
        flag("relative", self.relative)

    def changed(self, image: Image, white: float, sample: Sample) -> Image:
        unit = white
        if self.relative:
            unit = float(real_means(sample, image := image.rendered()).mean())
        return image.toned(tones.levels(self.contrast, self.brightness * unit, white))


@dataclass(frozen=True, kw_only=True)
class RandomBrightnessContrast(RandomColorStep):
    """With probability `p`, draw the arguments of `brightness_contrast` uniformly.

    Args:
        brightness: A number x, for a share from −x to x; or (lowest, highest).
        contrast: A number x, for a factor from 1 − x to 1 + x; or (lowest, highest) factors.
    """

    brightness: float | tuple[float, float] = 0.2
    contrast: float | tuple[float, float] = 0.2
    relative: bool = False
    p: float = 0.5
    _ranges: dict[str, tuple[float, float]] = field(init=False, repr=False, compare=False)

    def check(self) -> None:
        flag("relative", self.relative)
        brightness = about("brightness", self.brightness, 0, -1, 1)
        self._set(_ranges={"brightness": brightness, "contrast": about("contrast", self.contrast, 1, 0, 255)})

    def twin(self, sample: Sample, draws: Draws) -> FixedStep:
        drawn = {name: draws.uniform(*ends) for name, ends in self._ranges.items()}
        return self.made(BrightnessContrast, **drawn, relative=self.relative)


@dataclass(frozen=True)
class Gamma(ColorStep):
    """Raise each value, as a share of the full scale, to the power `gamma`. Above 1, that darkens."""

    gamma: float

    def check(self) -> None:
        number("gamma", self.gamma, *_GAMMAS)

    def changed(self, image: Image, white: float, sample: Sample) -> Image:
        return image.toned(tones.gamma(self.gamma, white))


@dataclass(frozen=True, kw_only=True)
class RandomGamma(RandomColorStep):
    """`gamma` with probability `p`. `gamma` is (lowest, highest), drawn uniformly."""

    gamma: tuple[float, float] = (0.8, 1.2)
    p: float = 0.5

    def check(self) -> None:
        self._set(gamma=interval("gamma", self.gamma, *_GAMMAS))

    def twin(self, sample: Sample, draws: Draws) -> FixedStep:
        return self.made(Gamma, gamma=draws.uniform(*self.gamma))


_HSV_LIMITS = {"hue_degrees": 360, "saturation": 1, "value": 1}


@dataclass(frozen=True, kw_only=True)
class HsvShift(ColorStep):
    """Add to the hue, saturation and value of HSV. The last two run from 0 to 1, and are clipped. Grey stays grey."""

    hue_degrees: float = 0.0
    saturation: float = 0.0
    value: float = 0.0

    def check(self) -> None:
        for name, most in _HSV_LIMITS.items():
            number(name, getattr(self, name), -most, most)

    def needs_rgb(self) -> str:
        return "brightness_contrast or channel_shift"

    def changed(self, image: Image, white: float, sample: Sample) -> Image:
        if image.raster.channels == 1:
            return image.toned(tones.levels(1, self.value * white, white))
        hue = tones.saturation_hue(1, self.hue_degrees)
        return image.toned(hue + tones.saturation_value(self.saturation, self.value * white, white))


@dataclass(frozen=True, kw_only=True)
class RandomHsvShift(RandomColorStep):
    """With probability `p`, draw the arguments of `hsv_shift`: each is (lowest, highest), or as much either way."""

    hue_degrees: float | tuple[float, float] = 40
    saturation: float | tuple[float, float] = 0.12
    value: float | tuple[float, float] = 0.08
    p: float = 0.5
    _ranges: dict[str, tuple[float, float]] = field(init=False, repr=False, compare=False)

    def check(self) -> None:
        self._set(
            _ranges={name: about(name, getattr(self, name), 0, -most, most) for name, most in _HSV_LIMITS.items()}
        )

    def needs_rgb(self) -> str:
        return "random_brightness_contrast or random_channel_shift"

    def twin(self, sample: Sample, draws: Draws) -> FixedStep:
        return self.made(HsvShift, **{name: draws.uniform(*ends) for name, ends in self._ranges.items()})


@dataclass(frozen=True, kw_only=True)
class HsvScale(ColorStep):
    """Turn the hue, and multiply the saturation and the value of HSV, which are then clipped."""

    hue_degrees: float = 0.0
    saturation: float = 1.0
    value: float = 1.0

    def check(self) -> None:
        number("hue_degrees", self.hue_degrees, -360, 360)
        number("saturation", self.saturation, 0, 255)
        number("value", self.value, 0, 255)

    def needs_rgb(self) -> str:
        return "brightness_contrast or channel_shift"

    def changed(self, image: Image, white: float, sample: Sample) -> Image:
        if image.raster.channels == 1:
            return image.toned(tones.levels(self.value, 0, white))
        return image.toned(tones.hsv(self.hue_degrees, self.saturation, self.value, white))


@dataclass(frozen=True, kw_only=True)
class RandomHsvScale(RandomColorStep):
    """With probability `p`, draw the arguments of `hsv_scale` uniformly. The defaults are YOLO's.

    Args:
        hue_degrees: A number x, for a turn from −x to x; or (lowest, highest).
        saturation, value: A number x, for a factor from 1 − x to 1 + x; or (lowest, highest) factors.
    """

    hue_degrees: float | tuple[float, float] = 5.4
    saturation: float | tuple[float, float] = 0.7
    value: float | tuple[float, float] = 0.4
    p: float = 1.0
    _ranges: dict[str, tuple[float, float]] = field(init=False, repr=False, compare=False)

    def check(self) -> None:
        factors = {name: about(name, getattr(self, name), 1, 0, 255) for name in ("saturation", "value")}
        self._set(_ranges={"hue_degrees": about("hue_degrees", self.hue_degrees, 0, -360, 360)} | factors)

    def needs_rgb(self) -> str:
        return "random_brightness_contrast or random_channel_shift"

    def twin(self, sample: Sample, draws: Draws) -> FixedStep:
        return self.made(HsvScale, **{name: draws.uniform(*ends) for name, ends in self._ranges.items()})


def _for_channels(name: str, values: Sequence[float], image: Image, sample: Sample) -> tuple[float, ...]:
    if len(values) not in (1, image.raster.channels):
        raise sample.error(f"{name} has {len(values)} values for {image.traits}", "give one, or one for each channel")
    return tuple(values) * (image.raster.channels // len(values))


@dataclass(frozen=True)
class ChannelShift(ColorStep):
    """Turn each value v into v × `gain` + `shift` × the full scale. Each is one number, or one per channel."""

    shift: float | Sequence[float] = 0.0
    _: KW_ONLY
    gain: float | Sequence[float] = 1.0

    def check(self) -> None:
        for name, least, most in (("shift", -1, 1), ("gain", 0, 255)):
            for value in numbers(name, getattr(self, name)):
                number(name, value, least, most)

    def changed(self, image: Image, white: float, sample: Sample) -> Image:
        gains, shifts = (
            _for_channels(name, numbers(name, getattr(self, name)), image, sample) for name in ("gain", "shift")
        )
        biases = tuple(shift * white for shift in shifts)
        if len(set(zip(gains, biases, strict=True))) == 1:
            return image.toned(tones.levels(gains[0], biases[0], white))
        if len(gains) == 3:
            return image.toned(tones.channel_levels(gains, biases, white))
        values = np.clip(image.array * np.array(gains) + biases, 0, white)  # a program knows three channels only
        return image.with_array(
            (values if image.raster.dtype.kind == "f" else np.rint(values)).astype(image.raster.dtype)
        )


@dataclass(frozen=True, kw_only=True)
class RandomChannelShift(RandomColorStep):
    """With probability `p`, draw the arguments of `channel_shift` uniformly.

    Args:
        shift: A number x, for −x to x; or (lowest, highest); or a list with such a pair for each channel.
        gain: (lowest, highest).
        per_channel: Draw for each channel, and not once for all.
    """

    shift: float | tuple[float, float] | Sequence[tuple[float, float]] = 0.08
    gain: tuple[float, float] = (1, 1)
    per_channel: bool = True
    p: float = 0.5
    _shifts: tuple[tuple[float, float], ...] = field(init=False, repr=False, compare=False)

    def check(self) -> None:
        is_list = isinstance(self.shift, Sequence) and any(isinstance(own, Sequence) for own in self.shift)
        if not flag("per_channel", self.per_channel) and is_list:
            raise ValueError("a shift for each channel needs per_channel=True")
        given = self.shift if isinstance(self.shift, Sequence) and is_list else [self.shift]
        self._set(
            _shifts=tuple(about("shift", own, 0, -1, 1) for own in given), gain=interval("gain", self.gain, 0, 255)
        )

    def white(self, image: Image, sample: Sample) -> float:
        _for_channels("shift", [0] * len(self._shifts), image, sample)
        return super().white(image, sample)

    def twin(self, sample: Sample, draws: Draws) -> FixedStep:
        count = images_of(sample)[0].raster.channels if self.per_channel else 1
        drawn = [
            (draws.uniform(*ends), draws.uniform(*self.gain)) for ends in self._shifts * (count // len(self._shifts))
        ]
        shift, gain = zip(*drawn, strict=True)
        return self.made(ChannelShift, shift=shift, gain=gain)


@dataclass(frozen=True)
class ChannelShuffle(FixedStep):
    """Reorder the channels of an image of any type: new channel i is the old channel `order[i]`."""

    order: Sequence[int]

    needs = Need.RAW_COLORS

    def __post_init__(self) -> None:
        order = tuple(integer("order", own) for own in self.order) if isinstance(self.order, Sequence) else ()
        if not order or sorted(order) != list(range(len(order))):
            raise ValueError(f"order must name each channel once, counted from 0, got {self.order!r}")
        self._set(order=order)

    def apply(self, sample: Sample) -> Sample:
        def change(image: Image) -> Image:
            if image.normalization:
                raise sample.error(f"{self.kind} cannot work on a normalised image", "put it before normalize")
            if len(self.order) != image.raster.channels:
                raise sample.error(f"{self} does not suit an image with {image.traits}", "name each channel once")
            if len(self.order) == 3 and image.raster.dtype.kind != "f":  # the program would spread NaN
                return image.toned(tones.permutation(tuple(self.order)))
            return Image(SmoothRaster(image.array.take(self.order, 2)))

        return sample.recolored(change)


@dataclass(frozen=True)
class RandomChannelShuffle(RandomStep):
    """`channel_shuffle` with probability `p`. All orders are equally likely, the present one too."""

    p: float = 0.5

    needs = Need.RAW_COLORS

    def __post_init__(self) -> None:
        number("p", self.p, 0, 1)

    def draw(self, sample: Sample, draws: Draws) -> FixedStep | None:
        left = list(range(images_of(sample)[0].raster.channels))
        if not draws.chance(self.p):
            return None
        return ChannelShuffle.drawn(order=tuple(left.pop(draws.integer(0, n)) for n in reversed(range(len(left)))))


@dataclass(frozen=True)
class Invert(ColorStep):
    """Turn each value v into the full scale − v."""

    def changed(self, image: Image, white: float, sample: Sample) -> Image:
        return image.toned(tones.levels(-1, white, white))


@dataclass(frozen=True)
class RandomInvert(RandomColorStep):
    """`invert` with probability `p`."""

    p: float = 0.5

    def twin(self, sample: Sample, draws: Draws) -> FixedStep:
        return self.made(Invert)


@dataclass(frozen=True)
class Posterize(ColorStep):
    """Round each value down to one of 2 ** `bits` levels, which keeps an integer's highest bits. `bits` is 0 to 8."""

    bits: int

    def check(self) -> None:
        number("bits", integer("bits", self.bits), 0, 8)

    def changed(self, image: Image, white: float, sample: Sample) -> Image:
        count = 1 << self.bits
        return image.toned(tones.floor((white + (image.raster.dtype.kind != "f")) / count, count))


@dataclass(frozen=True, kw_only=True)
class RandomPosterize(RandomColorStep):
    """`posterize` with probability `p`. `bits` is a number, or (lowest, highest) with both ends included."""

    bits: int | tuple[int, int] = 4
    p: float = 0.5

    def check(self) -> None:
        Posterize(integer_interval("bits", self.bits, 0)[1])

    def twin(self, sample: Sample, draws: Draws) -> FixedStep:
        return self.made(Posterize, bits=draws.integer(*integer_interval("bits", self.bits, 0)))
