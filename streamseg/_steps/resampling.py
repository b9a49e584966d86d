"""What the steps share that resample an image."""

from collections.abc import Sequence
from typing import Any, Self, get_args

from streamseg._arguments import flag, numbers, option
from streamseg._rendering.moves.general import Border, WarpFilter
from streamseg._steps.step import FixedStep, Need, Step
from streamseg._structures.sample import Sample


def check_border(fill: float | Sequence[float], border: Border) -> None:
    if any(numbers("fill", fill)) and border != "pad":
        raise ValueError(f"fill={fill} has no use with border={border!r}")
    option("border", border, get_args(Border))


class Resampling(FixedStep):
    is_drawn = False
    """As in `GeneralMove`."""

    def as_drawn(self) -> Self:
        """For a random step, and for no other."""
        return self.drawn(**vars(self), is_drawn=True)


class Warping(Step):
    """A step with these four arguments, which its own dataclass lists."""

    fill: float | Sequence[float]
    border: Border
    interpolation: WarpFilter
    antialias: bool

    needs = Need.FREE_CANVAS

    def check_sampling(self) -> None:
        check_border(self.fill, self.border)
        option("interpolation", self.interpolation, get_args(WarpFilter))
        flag("antialias", self.antialias)

    def sampling(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("fill", "border", "interpolation", "antialias")}


class FixedWarping(Warping, Resampling):
    changes_size = True

    @classmethod
    def drawn(cls, **fields: Any) -> Self:
        return super().drawn(**fields | {"is_drawn": True})

    def move_fields(self, sample: Sample) -> dict[str, Any]:
        """Those of `GeneralMove`."""
        fill = (0.0,) if type(self.fill) is int and not self.fill else sample.checked_fill(numbers("fill", self.fill))
        return self.sampling() | {"fill": fill, "is_drawn": self.is_drawn}
