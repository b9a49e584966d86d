"""The eight symmetries of a rectangle, which only rearrange pixels."""

from dataclasses import KW_ONLY, dataclass

from streamseg._arguments import flag, integer, probability
from streamseg._rendering.moves import Mirror, Turn
from streamseg._steps.draws import Draws
from streamseg._steps.resampling import Resampling
from streamseg._steps.step import FixedStep, RandomStep
from streamseg._structures.sample import Sample


@dataclass(frozen=True)
class QuarterTurn(Resampling):
    """Turn counter-clockwise by `turns` right angles, as `np.rot90` does. With `flip`, first swap left and right."""

    turns: int = 1
    _: KW_ONLY
    flip: bool = False

    changes_size = True

    def __post_init__(self) -> None:
        self._set(turns=integer("turns", self.turns))
        flag("flip", self.flip)

    def apply(self, sample: Sample) -> Sample:
        (height, width), turns = sample.canvas().shape, self.turns % 4
        if turns % 2:
            flips = (turns == 1) != self.flip, turns == 3
            return sample.moved(Turn((height, width), (width, height), *flips, is_drawn=self.is_drawn))
        flips = turns == 2, (turns == 2) != self.flip
        return sample.moved(Mirror((height, width), (height, width), *flips)) if any(flips) else sample


@dataclass(frozen=True)
class Transpose(FixedStep):
    """Swap rows and columns. The result is a mirror image."""

    changes_size = True

    def apply(self, sample: Sample) -> Sample:
        return QuarterTurn(1, flip=True).apply(sample)


@dataclass(frozen=True)
class RandomQuarterTurn(RandomStep):
    """With probability `p`, a `quarter_turn` by none, one, two or three right angles."""

    p: float = 1.0

    def __post_init__(self) -> None:
        probability("p", self.p)

    def draw(self, sample: Sample, draws: Draws) -> QuarterTurn | None:
        return QuarterTurn.drawn(turns=draws.integer(0, 3), is_drawn=True) if draws.chance(self.p) else None


@dataclass(frozen=True)
class RandomSymmetry(RandomQuarterTurn):
    """With probability `p`, one of the eight ways to `quarter_turn` with or without a flip. It suits aerial images."""

    def draw(self, sample: Sample, draws: Draws) -> QuarterTurn | None:
        if not draws.chance(self.p):
            return None
        return QuarterTurn.drawn(turns=draws.integer(0, 3), flip=draws.chance(0.5), is_drawn=True)


@dataclass(frozen=True)
class RandomTranspose(RandomQuarterTurn):
    """`transpose` with probability `p`."""

    p: float = 0.5

    def draw(self, sample: Sample, draws: Draws) -> QuarterTurn | None:
        return QuarterTurn.drawn(turns=1, flip=True, is_drawn=True) if draws.chance(self.p) else None
