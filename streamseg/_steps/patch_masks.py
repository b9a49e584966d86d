"""Masks for masked image modelling."""

import math
from dataclasses import dataclass

import numpy as np

from streamseg._arguments import integer, integer_interval, number, positive, probability
from streamseg._fields.patch_mask import PatchMask
from streamseg._steps.draws import Draws, Occasion
from streamseg._steps.step import Need, Step
from streamseg._structures.sample import Sample

_MOST_FAILED_BLOCKS = 500
_ASPECTS_CHECKED = 256


@dataclass(frozen=True, kw_only=True)
class RandomPatchMask(Step):
    """Set `patch_mask` as SimMIM does: exactly ceil(rows × columns × ratio) cells, chosen uniformly.

    The image stays as it is. Draw the mask after any crop or pad; it follows flips and resizes.

    Args:
        rows, columns: The grid of cells.
        repeat: Each cell becomes this many patches along each axis, to reach the model's own grid.
    """

    rows: int
    columns: int
    ratio: float = 0.6
    repeat: int = 1

    bars = Need.FREE_CANVAS
    is_random = True

    def __post_init__(self) -> None:
        self._set(**{name: integer(name, getattr(self, name), 1) for name in ("rows", "columns", "repeat")})
        probability("ratio", self.ratio)

    def run(self, sample: Sample, occasion: Occasion) -> Sample:
        draws, cells = Draws(occasion.sample), list(range(self.rows * self.columns))
        mask = np.zeros(len(cells), np.bool_)
        for first in range(math.ceil(len(cells) * self.ratio)):
            chosen = draws.integer(first, len(cells) - 1)
            mask[cells[chosen]], cells[chosen] = True, cells[first]
        grid = mask.reshape(self.rows, self.columns).repeat(self.repeat, 0).repeat(self.repeat, 1)
        return sample.with_field("patch_mask", PatchMask(grid))


@dataclass(frozen=True, kw_only=True)
class RandomBlockMask(Step):
    """Set `patch_mask` as BEiT and CAE do: overlapping blocks, until exactly `count` patches are hidden.

    The image stays as it is. Draw the mask after any crop or pad; it follows flips and resizes.

    Args:
        rows, columns: The grid of patches. A block is smaller than it along both axes.
        count: A number, or (lowest, highest) to draw it from, with both ends included.
        min_block, max_block: A block's area, in patches. The last blocks are as small as the count needs.
        min_aspect: A block's height over its width is log-uniform from this to its inverse.
        p: The probability that any patch is hidden.
    """

    rows: int = 14
    columns: int = 14
    count: int | tuple[int, int] = 75
    min_block: int = 16
    max_block: int | None = None
    min_aspect: float = 0.3
    p: float = 1.0

    bars = Need.FREE_CANVAS
    is_random = True

    def __post_init__(self) -> None:
        self._set(rows=integer("rows", self.rows, 2), columns=integer("columns", self.columns, 2))
        self._set(min_block=integer("min_block", self.min_block, 1), p=probability("p", self.p))
        fewest, most = integer_interval("count", self.count, 1)
        self._set(count=most if fewest == most else (fewest, most))
        if self.max_block is not None:
            self._set(max_block=integer("max_block", self.max_block, self.min_block))
        number("min_aspect", positive("min_aspect", self.min_aspect), 0, 1)
        if most > self.rows * self.columns:
            raise ValueError(f"count={self.count} is more than the grid's {self.rows * self.columns} patches")
        budget = self._budget(most, 0)
        areas = np.linspace(self.min_block, budget, 16).tolist()
        shapes = (self._block(area, step / _ASPECTS_CHECKED) for area in areas for step in range(_ASPECTS_CHECKED + 1))
        if not any(shape and shape[0] * shape[1] <= budget for shape in shapes):
            raise ValueError(
                f"no block of {self.min_block} to {budget} patches fits strictly inside {self.rows} × {self.columns} "
                f"at min_aspect={self.min_aspect}; lower min_block or min_aspect"
            )

    def _budget(self, count: int, hidden: int) -> int:
        return min(count - hidden, self.max_block or count)

    def _block(self, area: float, aspect_share: float) -> tuple[int, int] | None:
        aspect = self.min_aspect ** (1 - 2 * aspect_share)
        height, width = round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))
        return (height, width) if 0 < height < self.rows and 0 < width < self.columns else None

    def run(self, sample: Sample, occasion: Occasion) -> Sample:
        draws, cells = Draws(occasion.sample), self.rows * self.columns
        hidden = failures = 0  # one bit for each patch
        count = self.count if isinstance(self.count, int) else draws.integer(*self.count)
        count = count if self.p == 1 or draws.chance(self.p) else 0
        while budget := self._budget(count, hidden.bit_count()):
            if failures < _MOST_FAILED_BLOCKS:
                block = self._placed(draws, budget)
            else:  # the reference would loop on, perhaps for ever
                free = [cell for cell in range(cells) if not hidden >> cell & 1]
                block = 1 << free[draws.integer(0, len(free) - 1)]
            if 0 < (block & ~hidden).bit_count() <= budget:
                hidden |= block
            else:
                failures += 1
        bits = np.frombuffer(hidden.to_bytes(cells // 8 + 1, "little"), np.uint8)
        mask = np.unpackbits(bits, count=cells, bitorder="little").reshape(self.rows, self.columns).view(np.bool_)
        return sample.with_field("patch_mask", PatchMask(mask))

    def _placed(self, draws: Draws, budget: int) -> int:
        """A block's bits; none if it does not fit."""
        if (shape := self._block(draws.uniform(self.min_block, budget), draws.uniform(0, 1))) is None:
            return 0
        height, width = shape
        top, left = draws.integer(0, self.rows - height), draws.integer(0, self.columns - width)
        first_column = ((1 << height * self.columns) - 1) // ((1 << self.columns) - 1)
        return first_column * ((1 << width) - 1) << top * self.columns + left
