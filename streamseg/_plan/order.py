"""An epoch's global sequence of samples, as a pure function of position."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Generic, TypeVar

import numpy as np

from streamseg._kernels.permutation import permute
from streamseg._plan.keys import derive
from streamseg._typing import Array

T = TypeVar("T")
_DEEPEST = 400
"""Each order asks the one inside it, and Python's stack has an end."""


def digest(values: Array, dtype: str) -> str:
    """For an order's description."""
    return hashlib.sha256(np.ascontiguousarray(values, dtype).data).hexdigest()[:8]


class LastTwo(Generic[T]):
    """Keeps the last two results, as a step can span two rounds or two windows."""

    def __init__(self) -> None:
        self._kept: tuple[tuple[tuple[int, ...], T], ...] = ()

    def get(self, make: Callable[..., T], *keys: int) -> T:
        for known, value in self._kept:
            if known == keys:
                return value
        self._kept = (*self._kept[-1:], (keys, value := make(*keys)))
        return value


class Order(ABC):
    """Attributes:
    length: Entries in an epoch, or None if it has no end.
    shuffles: How many shuffles it is made of.
    rounds: A bound on how often one sample occurs.
    is_stable: Whether every epoch holds the same samples.
    description: Stored in loader state, to refuse the state of another order.
    period: Positions this far apart are of one kind, so only they can stand in for one another.
    """

    length: int | None
    shuffles: int
    rounds: int
    is_stable: bool
    description: str
    inner: "Order"
    depth = 0
    period = 1

    @abstractmethod
    def locate(self, positions: Array, key: int) -> tuple[Array, Array]:
        """The listing index at each position, and a number that tells its occurrences apart. All are (N,) int64.

        `key` stands for the seed and the epoch.
        """

    def members(self) -> Array:
        """The listing indices that some epoch may hold, sorted."""
        if self.is_stable and self.length is not None:
            return np.unique(self.locate(np.arange(self.length), 0)[0])
        return self.inner.members()

    def _extend(self, inner: "Order", step: str) -> None:
        self.inner, self.depth = inner, inner.depth + 1
        if self.depth > _DEEPEST:
            raise ValueError(f"{step} is past the limit of {_DEEPEST} steps that reorder one pipe; call it only once")
        self.length, self.shuffles, self.rounds = inner.length, inner.shuffles, inner.rounds
        self.is_stable, self.description = inner.is_stable, f"{inner.description}.{step}"

    @property
    def finite_length(self) -> int:
        if self.length is None:
            raise ValueError("repeat() has no end, so this step must come before it, or after take(n)")
        return self.length


class Listed(Order):
    def __init__(self, length: int) -> None:
        self.length, self.shuffles, self.rounds, self.is_stable, self.description = length, 0, 1, True, "source"

    def locate(self, positions: Array, key: int) -> tuple[Array, Array]:
        return positions, np.zeros(len(positions), np.int64)


class Shuffled(Order):
    def __init__(self, inner: Order) -> None:
        self._extend(inner, "shuffle()")
        self.length, self.shuffles = inner.finite_length, inner.shuffles + 1

    def locate(self, positions: Array, key: int) -> tuple[Array, Array]:
        return self.inner.locate(permute(positions, self.finite_length, derive(key, "shuffle", self.shuffles)), key)


class Taken(Order):
    def __init__(self, inner: Order, count: int) -> None:
        self._extend(inner, f"take({count})")
        if inner.length is None or count < inner.length:
            self.length, self.is_stable = count, inner.shuffles == 0
        if isinstance(inner, Repeated) and inner.length is None:
            self.rounds = inner.inner.rounds * (count // inner.inner.finite_length + 1)

    def locate(self, positions: Array, key: int) -> tuple[Array, Array]:
        return self.inner.locate(positions, key)


class Repeated(Order):
    def __init__(self, inner: Order, times: int | None) -> None:
        self._extend(inner, f"repeat({'' if times is None else times})")
        if inner.finite_length == 0 and times is None:
            raise ValueError("repeat() has nothing to repeat: the pipe is empty")
        self.length = None if times is None else inner.finite_length * times
        self.rounds = inner.rounds * (times or 1)

    def locate(self, positions: Array, key: int) -> tuple[Array, Array]:
        rounds, within = np.divmod(positions, max(self.inner.finite_length, 1))
        indices, occurrences = np.empty_like(positions), np.empty_like(positions)
        for number, group in groups(rounds):
            round_key = derive(key, "round", number, self.inner.rounds) if number else key
            indices[group], occurrences[group] = self.inner.locate(within[group], round_key)
        return indices, occurrences + rounds * self.inner.rounds


class Filtered(Order):
    """The entries of a finite, stable order whose listing index is marked in `keep`."""

    _keep: Array

    def __init__(self, inner: Order, keep: Array) -> None:
        self._extend(inner, f"filter({digest(np.packbits(keep), 'u1')})")
        if isinstance(inner, Filtered):  # so that any number of filters cost as much as one
            self.inner, self.depth, keep = inner.inner, inner.depth, keep & inner._keep
        self._keep, self._recent = keep, LastTwo[Array]()
        self.length = len(self._recent.get(self._kept_positions, 0))

    def locate(self, positions: Array, key: int) -> tuple[Array, Array]:
        return self.inner.locate(self._recent.get(self._kept_positions, key if self.shuffles else 0)[positions], key)

    def _kept_positions(self, key: int) -> Array:
        return np.flatnonzero(self._keep[self.inner.locate(np.arange(self.inner.finite_length), key)[0]])


class Grouped(Order):
    """A finite order, sorted by `values[index]` within fixed windows.

    Every second window runs backwards, so that a step across two windows holds similar values too.
    """

    def __init__(self, inner: Order, values: Array, window: int) -> None:
        self._extend(inner, f"group({window}, {digest(values, '<f8')})")
        self._values, self._window = values, window
        self._recent = LastTwo[Array]()

    def locate(self, positions: Array, key: int) -> tuple[Array, Array]:
        windows, within = np.divmod(positions, self._window)
        inner_positions = np.empty_like(positions)
        for number, group in groups(windows):
            inner_positions[group] = self._recent.get(self._sorted_window, number, key)[within[group]]
        return self.inner.locate(inner_positions, key)

    def _sorted_window(self, number: int, key: int) -> Array:
        positions = np.arange(number * self._window, min((number + 1) * self._window, self.finite_length))
        values = self._values[self.inner.locate(positions, key)[0]]
        return positions[np.argsort(-values if number % 2 else values, kind="stable")]


def groups(numbers: Array) -> list[tuple[int, Array | slice]]:
    """Each different number, and where it stands."""
    if len(different := set(numbers.tolist())) <= 1:  # as in nearly every step
        return [(number, slice(None)) for number in different]
    order = np.argsort(numbers, kind="stable")
    return [(int(numbers[group[0]]), group) for group in np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1)]


def within_rounds(order: Order, change: Callable[[Order], Order]) -> Order:
    """`change(order)`; or, if it is endless, endless rounds of the changed round."""
    changed = change(each := one_round(order))
    return changed if each is order else Repeated(changed, None)


def one_round(order: Order) -> Order:
    return order.inner if isinstance(order, Repeated) and order.length is None else order
