"""Steps that thin a cloud by where its points lie: on a grid, or to a sphere."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

import numpy as np

from streamseg._arguments import integer, number, positive
from streamseg._kernels.point_changes import group_by_cell, squared_distances
from streamseg._kernels.voxels import AXIS_BITS
from streamseg._steps.draws import Draws, checked_seed, drawn_seed
from streamseg._steps.point_moves import per_axis
from streamseg._steps.step import FixedStep, Need, RandomStep
from streamseg._structures.sample import Sample
from streamseg._typing import Array

_MOST_GRID_VIEWS = 4096


class _Cells:
    """A sample's points, grouped by the cubes of a grid that has a corner at the origin."""

    def __init__(self, sample: Sample, size: float) -> None:
        cloud = sample.movable_cloud()
        points = cloud.points
        low, high = np.floor(cloud.work.bounds() / size)
        if not (high - low < 1 << AXIS_BITS).all():
            problem = f"it spans over {1 << AXIS_BITS:,} cells of size={size} on an axis"
            raise sample.error(problem, "raise size, or cut far points off with filter_range", "limit")
        cells, self.numbers, self._ranks, self.counts = group_by_cell(points, size, low)
        self._sample = sample.with_field("cloud", cloud.with_values(cells=cells))

    def sampled(self, ranks: Array) -> tuple[Sample, Array]:
        """With the point of this rank in each cell; and those points' rows."""
        rows = np.flatnonzero(self._ranks == ranks.take(self.numbers))
        return self._sample.chosen_points(rows, "grid_sampled"), rows


@dataclass(frozen=True)
class GridSamplePoints(FixedStep):
    """Keep one point, with its own label, in each cube of side `size`. Sparse networks take `batch.points.cells`.

    `restore_points` then gives every point of the file the prediction for the one that was kept in its cube. Later
    moves do not change the cells, so put this after them.

    Args:
        seed: Chooses each cube's point uniformly. Without it, the first is kept.
    """

    size: float
    _: KW_ONLY
    seed: int | None = None

    needs = Need.MOVABLE_CLOUD

    def __post_init__(self) -> None:
        self._set(size=positive("size", self.size), seed=None if self.seed is None else checked_seed(self.seed))

    def apply(self, sample: Sample) -> Sample:
        cells, before = _Cells(sample, self.size), sample.movable_cloud().provenance
        shares = 0 if self.seed is None else np.random.default_rng(self.seed).random(len(cells.counts))
        sample, rows = cells.sampled((cells.counts * shares).astype(np.int32))
        if before.indices is None:
            return sample
        kept = np.empty(len(rows), np.int32)
        kept[cells.numbers.take(rows)] = before.indices.take(rows)
        stand_ins = before.stand_ins_with(kept.take(cells.numbers))
        return sample.with_field("cloud", sample.movable_cloud().with_provenance(stand_ins=stand_ins))


@dataclass(frozen=True)
class RandomGridSamplePoints(RandomStep):
    """`grid_sample_points` with a new seed."""

    size: float

    needs = Need.MOVABLE_CLOUD

    def __post_init__(self) -> None:
        self._set(size=positive("size", self.size))

    def draw(self, sample: Sample, draws: Draws) -> GridSamplePoints:
        return GridSamplePoints.drawn(size=self.size, seed=drawn_seed(draws))


@dataclass(frozen=True)
class GridViews(FixedStep):
    """Make views that each have one point in every cube of side `size`, and between them all points, for voting.

    There are as many as the fullest cube has points, so clouds differ in their number: use `batch(1)`. A view's
    `restore_points` fills in only its own points, so that the views' scores can be summed.
    """

    size: float

    needs = Need.MOVABLE_CLOUD

    def __post_init__(self) -> None:
        self._set(size=positive("size", self.size))

    def apply(self, sample: Sample) -> Sample:
        cells = _Cells(sample, self.size)
        if (count := int(cells.counts.max(initial=1))) > _MOST_GRID_VIEWS:
            problem = f"{count:,} of its points lie in one cell of size={self.size}, past {_MOST_GRID_VIEWS:,} views"
            raise sample.error(problem, "lower size, or put a finer grid_sample_points first", "limit")
        return sample.with_views([cells.sampled(turn % cells.counts)[0] for turn in range(count)])


@dataclass(frozen=True)
class SphereCrop(FixedStep):
    """Keep the `n` points that are nearest to `center`, (x, y, z), in their order. Boxes stay as they are."""

    n: int
    center: Sequence[float] = (0.0, 0.0, 0.0)

    needs = Need.MOVABLE_CLOUD

    def __post_init__(self) -> None:
        self._set(n=integer("n", self.n, 1), center=per_axis("center", self.center))

    def apply(self, sample: Sample) -> Sample:
        if (cloud := sample.movable_cloud()).point_count <= self.n:
            return sample
        distances = squared_distances(cloud.points, np.array(self.center, np.float32))
        farthest = np.partition(distances, self.n - 1)[self.n - 1]
        is_kept = distances < farthest
        is_kept[np.flatnonzero(distances == farthest)[: self.n - np.count_nonzero(is_kept)]] = True
        return sample.chosen_points(np.flatnonzero(is_kept), "cropped")


@dataclass(frozen=True)
class RandomSphereCrop(RandomStep):
    """`sphere_crop` about one of the points, chosen uniformly. It keeps at most `n` points, and `share` of them."""

    n: int | None = None
    _: KW_ONLY
    share: float = 1.0

    needs = Need.MOVABLE_CLOUD

    def __post_init__(self) -> None:
        self._set(n=None if self.n is None else integer("n", self.n, 1))
        if number("share", positive("share", self.share), 0, 1) == 1 and self.n is None:
            raise ValueError("random_sphere_crop takes n, or a share below 1")

    def draw(self, sample: Sample, draws: Draws) -> SphereCrop | None:
        count = (cloud := sample.movable_cloud()).point_count
        if (kept := min(max(int(self.share * count), 1), self.n or count)) >= count:
            return None
        return SphereCrop.drawn(n=kept, center=cloud.points[draws.integer(0, count - 1), :3])
