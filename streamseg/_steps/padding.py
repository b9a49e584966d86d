"""Padding, on any side."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, get_args

from streamseg._arguments import flag, integer, interval, numbers, option, probability
from streamseg._rendering.box import Box
from streamseg._rendering.moves import LabelRule, Window, warp_of
from streamseg._rendering.moves.general import Border
from streamseg._steps.draws import Draws
from streamseg._steps.resampling import check_border
from streamseg._steps.resize import Interpolation, Resize
from streamseg._steps.step import FixedStep, Need, RandomStep, Step
from streamseg._structures.sample import Sample
from streamseg._typing import Shape

Position = Literal["top_left", "top_right", "center", "bottom_left", "bottom_right"]
_HALVES_BEFORE = dict(zip(get_args(Position), [(0, 0), (0, 2), (1, 1), (2, 0), (2, 2)], strict=True))


@dataclass(frozen=True, kw_only=True)
class PadSides(FixedStep):
    """Add so many pixels on each side. `fill` and `border` are as in `pad`."""

    top: int = 0
    left: int = 0
    bottom: int = 0
    right: int = 0
    fill: float | Sequence[float] = 0
    border: Border = "pad"

    needs = Need.FREE_CANVAS
    changes_size = True

    def __post_init__(self) -> None:
        self._set(**{name: integer(name, getattr(self, name), 0) for name in ("top", "left", "bottom", "right")})
        check_border(self.fill, self.border)

    def apply(self, sample: Sample) -> Sample:
        height, width = sample.canvas().shape
        after = height + self.top + self.bottom, width + self.left + self.right
        return _placed(sample, after, self.top, self.left, numbers("fill", self.fill), self.border)


def _placed(sample: Sample, after: Shape, top: int, left: int, fill: tuple[float, ...], border: Border) -> Sample:
    before, fill = sample.canvas().shape, sample.checked_fill(fill)
    if after == before:
        return sample
    if border == "pad":
        return sample.moved(Window(before, after, -top, -left, fill))
    return sample.moved(warp_of([(1, 0, left), (0, 1, top)], before, after, border=border, interpolation="nearest"))


@dataclass(frozen=True, kw_only=True)
class _PadTo(Step):
    height: int | None = None
    width: int | None = None
    divisor: int | None = None
    fill: float | Sequence[float] = 0
    border: Border = "pad"
    _fill: tuple[float, ...] = field(init=False, repr=False, compare=False)

    needs = Need.FREE_CANVAS

    def __post_init__(self) -> None:
        given = {name: v for name in ("height", "width", "divisor") if (v := getattr(self, name)) is not None}
        if not given:
            raise ValueError(f"{self.kind} takes height= and width=, or divisor=")
        self._set(**{name: integer(name, value, 1) for name, value in given.items()}, _fill=numbers("fill", self.fill))
        check_border(self.fill, self.border)

    def _target(self, shape: Shape) -> Shape:
        height, width, divisor = max(shape[0], self.height or 0), max(shape[1], self.width or 0), self.divisor or 1
        return height + -height % divisor, width + -width % divisor


@dataclass(frozen=True, kw_only=True)
class Pad(_PadTo, FixedStep):
    """Extend the canvas. It never crops. Labels get the ignore value, and a batch's mask marks it all.

    Args:
        height, width: The least size, in pixels.
        divisor: Then round each side up to a multiple of this.
        fill: The image's padding, in its units at this step: one value, or one per channel.
            After `normalize`, 0 is the mean colour.
        border: As in `affine`. A reflection is no padding: it has labels, and the mask does not mark it.
        position: Where the image lies. Under "center", an odd pixel goes to the right and the bottom.
    """

    position: Position = "top_left"

    changes_size = True

    def __post_init__(self) -> None:
        super().__post_init__()
        option("position", self.position, _HALVES_BEFORE)

    def apply(self, sample: Sample) -> Sample:
        before, (above, beside) = sample.canvas().shape, _HALVES_BEFORE[self.position]
        after = self._target(before)
        if after == before and not any(self._fill):
            return sample
        top, left = (after[0] - before[0]) * above // 2, (after[1] - before[1]) * beside // 2
        return _placed(sample, after, top, left, self._fill, self.border)


@dataclass(frozen=True, kw_only=True)
class RandomPad(_PadTo, RandomStep):
    """`pad`, with the image at a uniform place."""

    def draw(self, sample: Sample, draws: Draws) -> PadSides:
        before = sample.canvas().shape
        rows, columns = (new - old for new, old in zip(self._target(before), before, strict=True))
        top, left = draws.integer(0, rows), draws.integer(0, columns)
        sides = {"top": top, "left": left, "bottom": rows - top, "right": columns - left}
        return PadSides.drawn(**sides, fill=self.fill, border=self.border)


@dataclass(frozen=True, kw_only=True)
class RandomZoomOut(RandomStep):
    """With probability `p`, put the image at a uniform place on a larger canvas, as SSD does.

    Args:
        scale: (lowest, highest) factor for both sides of the canvas.
        fill: As in `pad`.
    """

    scale: tuple[float, float] = (1.0, 4.0)
    p: float = 0.5
    fill: float | Sequence[float] = 0

    needs = Need.FREE_CANVAS

    def __post_init__(self) -> None:
        self._set(scale=interval("scale", self.scale, 1), p=probability("p", self.p))
        numbers("fill", self.fill)

    def draw(self, sample: Sample, draws: Draws) -> PadSides | None:
        if not draws.chance(self.p):
            return None
        scale = draws.uniform(*self.scale)
        rows, columns = (int(side * scale) - side for side in sample.canvas().shape)
        top, left = int(draws.uniform(0, rows)), int(draws.uniform(0, columns))
        return PadSides.drawn(top=top, left=left, bottom=rows - top, right=columns - left, fill=self.fill)


@dataclass(frozen=True, kw_only=True)
class Letterbox(FixedStep):
    """Resize to fit a size with the aspect ratio kept, and pad to exactly that size.

    Args:
        height, width: The result, in pixels.
        enlarge: With False, a smaller image is only padded.
        position, fill: As in `pad`. YOLO fills with 114.
        interpolation, antialias, label_rule: As in `resize`.
    """

    height: int
    width: int
    enlarge: bool = True
    position: Position = "center"
    fill: float | Sequence[float] = 0
    interpolation: Interpolation = "bilinear"
    antialias: bool = True
    label_rule: LabelRule = "center"
    _pad: Pad = field(init=False, repr=False, compare=False)

    needs = Need.FREE_CANVAS
    changes_size = True

    def __post_init__(self) -> None:
        self._resize((self.height, self.width))
        self._set(_pad=Pad(height=self.height, width=self.width, position=self.position, fill=self.fill))
        flag("enlarge", self.enlarge)

    def _resize(self, shape: Shape) -> Resize:
        filters = {name: getattr(self, name) for name in ("interpolation", "antialias", "label_rule")}
        return Resize(height=shape[0], width=shape[1], **filters)

    def apply(self, sample: Sample) -> Sample:
        height, width = sample.canvas().shape
        scale = min(self.height / height, self.width / width)
        if scale < 1 or self.enlarge:
            sample = self._resize((round(height * scale) or 1, round(width * scale) or 1)).apply(sample)
        return self._pad.apply(sample)


@dataclass(frozen=True)
class AcceptPadding(FixedStep):
    """Count the padding so far as a part of the image, for models that are to see it so. Label maps still ignore it.

    Put it after the last warp, which would find that padding again.
    """

    def apply(self, sample: Sample) -> Sample:
        canvas = sample.canvas()
        whole = canvas._replace(real=Box(0, 0, *canvas.shape))
        return sample.with_geometry(whole) if canvas.is_padded else sample
