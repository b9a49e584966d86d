"""Orders that choose among samples, join several listings, or cut each sample into many."""

from collections.abc import Sequence

import numpy as np

from streamseg._kernels.permutation import permute
from streamseg._plan.keys import derive, fractions
from streamseg._plan.order import LastTwo, Order, digest, groups
from streamseg._typing import Array


class Picked(Order):
    """The listing's samples at `indices`, which all differ."""

    def __init__(self, indices: Array) -> None:
        self._indices = indices
        self.length, self.shuffles, self.rounds, self.is_stable = len(indices), 0, 1, True
        self.description = f"picked({digest(indices, '<i8')})"

    def locate(self, positions: Array, key: int) -> tuple[Array, Array]:
        return self._indices[positions], np.zeros(len(positions), np.int64)

    def members(self) -> Array:
        return np.sort(self._indices)


class Weighted(Order):
    """`count` draws from the listing `indices`, by their `weights`, which are above 0.

    The weights are laid end to end and cut into `count` equal parts, and each part gives one draw. So the expected
    numbers are those of independent draws, with less noise.
    """

    def __init__(self, indices: Array, weights: Array, count: int) -> None:
        self._indices, self._ends = indices, np.cumsum(weights / weights.max())
        self.length, self.shuffles, self.rounds, self.is_stable = count, 1, count, False
        self.description = f"weighted({count}, {digest(indices, '<i8')}, {digest(weights / weights.max(), '<f4')})"

    def locate(self, positions: Array, key: int) -> tuple[Array, Array]:
        parts = permute(positions, self.finite_length, derive(key, "weighted"))
        points = (parts + fractions(parts, derive(key, "within"))) * (self._ends[-1] / self.finite_length)
        return self._indices[np.searchsorted(self._ends[:-1], points, "right")], parts

    def members(self) -> Array:
        return np.unique(self._indices)


class Concatenated(Order):
    """Finite orders, one after another, over listings that begin at `offsets` in a joined one."""

    def __init__(self, parts: Sequence[Order], offsets: Sequence[int]) -> None:
        self._parts, self._offsets, self.depth = parts, offsets, max(part.depth for part in parts) + 1
        self._starts = np.cumsum([0, *(part.finite_length for part in parts)])
        self.length, self.is_stable = int(self._starts[-1]), all(part.is_stable for part in parts)
        self.shuffles, self.rounds = max(part.shuffles for part in parts), max(part.rounds for part in parts)
        self.description = f"concat({', '.join(part.description for part in parts)})"

    def locate(self, positions: Array, key: int) -> tuple[Array, Array]:
        indices, occurrences = np.empty_like(positions), np.empty_like(positions)
        numbers, within = self._placed(positions)
        for number, group in groups(numbers):
            indices[group], occurrences[group] = self._parts[number].locate(within[group], derive(key, "part", number))
            indices[group] += self._offsets[number]
        return indices, occurrences

    def _placed(self, positions: Array) -> tuple[Array, Array]:
        """Each one's part, and its position there."""
        numbers = np.searchsorted(self._starts, positions, "right") - 1
        return numbers, positions - self._starts[numbers]

    def members(self) -> Array:
        return np.concatenate([part.members() + at for part, at in zip(self._parts, self._offsets, strict=True)])


class Alternating(Concatenated):
    """The same, but in turns: sizes[0] entries of the first, sizes[1] of the second, and so on, and then again."""

    def __init__(self, parts: Sequence[Order], offsets: Sequence[int], sizes: Sequence[int]) -> None:
        super().__init__(parts, offsets)
        self._sizes, self._starts, self.period = np.array(sizes), np.cumsum([0, *sizes]), sum(sizes)
        self.description = f"turns({list(sizes)}, {', '.join(part.description for part in parts)})"

    def _placed(self, positions: Array) -> tuple[Array, Array]:
        turns, slots = np.divmod(positions, self.period)
        numbers, within = super()._placed(slots)
        return numbers, turns * self._sizes[numbers] + within


class Expanded(Order):
    """Each entry i of a finite, stable order becomes the entries firsts[i] to firsts[i + 1] − 1 of another listing."""

    def __init__(self, inner: Order, firsts: Array) -> None:
        self._extend(inner, "tiles()")
        self._firsts = firsts
        self._recent = LastTwo[tuple[Array, Array, Array]]()
        self.length = int(self._recent.get(self._epoch, 0)[2][-1])

    def locate(self, positions: Array, key: int) -> tuple[Array, Array]:
        indices, occurrences, starts = self._recent.get(self._epoch, key if self.shuffles else 0)
        entries = np.searchsorted(starts, positions, "right") - 1
        return self._firsts[indices[entries]] + positions - starts[entries], occurrences[entries]

    def members(self) -> Array:
        return np.arange(self._firsts[-1])

    def _epoch(self, key: int) -> tuple[Array, Array, Array]:
        indices, occurrences = self.inner.locate(np.arange(self.inner.finite_length), key)
        return indices, occurrences, np.concatenate([[0], np.diff(self._firsts)[indices].cumsum()])
