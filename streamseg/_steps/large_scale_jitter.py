"""Large-scale jitter."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from streamseg._arguments import interval, positive
from streamseg._steps.crop import Crop
from streamseg._steps.draws import Draws, Occasion
from streamseg._steps.padding import Pad
from streamseg._steps.resize import Resize
from streamseg._steps.step import Need, Step
from streamseg._structures.sample import Sample


@dataclass(frozen=True, kw_only=True)
class LargeScaleJitter(Step):
    """Resize to fit a uniform multiple of a size, then crop at random and pad to exactly that size.

    Args:
        height, width: The result, in pixels.
        scale: (lowest, highest) multiple.
        fill: As in `pad`. Mask2Former uses 128.
    """

    height: int
    width: int
    scale: tuple[float, float] = (0.1, 2.0)
    fill: float | Sequence[float] = 0
    _pad: Pad = field(init=False, repr=False, compare=False)

    needs = Need.FREE_CANVAS
    is_random = True

    def __post_init__(self) -> None:
        self._set(_pad=Pad(height=self.height, width=self.width, fill=self.fill), scale=interval("scale", self.scale))
        Crop(top=0, left=0, height=self.height, width=self.width)
        positive("scale", self.scale[0])

    def run(self, sample: Sample, occasion: Occasion) -> Sample:
        draws, (height, width) = Draws(occasion.sample), sample.canvas().shape
        scale = draws.uniform(*self.scale) * min(self.height / height, self.width / width)
        sample = Resize.drawn(scale=scale, is_drawn=True).apply(sample)
        height, width = sample.canvas().shape
        top, left = draws.integer(0, max(height - self.height, 0)), draws.integer(0, max(width - self.width, 0))
        return self._pad.apply(Crop.drawn(top=top, left=left, height=self.height, width=self.width).apply(sample))
