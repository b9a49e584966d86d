"""Steps made of users' functions and sub-pipes."""

import inspect
from bisect import bisect_right
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, product
from typing import Any, TypeVar

import numpy as np

from streamseg import _arguments
from streamseg._errors import printable
from streamseg._steps.draws import Draws, Occasion
from streamseg._steps.step import NestingStep, Step, subject
from streamseg._structures.sample import Sample

F = TypeVar("F", bound=Callable[..., Any])
_RECIPES = "streamseg.recipes."
_ARGUMENTS = {
    ("map", 1): "the sample alone, and random_map passes (sample, rng)",
    ("random_map", 2): "(sample, rng), and map passes the sample alone",
    ("combine", 3): "(sample, partners, rng)",
    ("through", 1): "the items alone, and (items, rng) with rng=True",
    ("through", 2): "(items, rng)",
}


def function_name(function: Callable[..., Any]) -> str:
    while isinstance(function, partial):
        function = function.func
    return str(getattr(function, "__name__", type(function).__name__))


def checked_function(method: str, function: F, count: int) -> F:
    """`function`, if `method` can call it with `count` arguments."""
    name = function_name(_arguments.function(method, function))
    is_recipe = str(getattr(function, "__module__", "")).startswith(_RECIPES) and not name.startswith("_")
    if is_recipe or getattr(function, "is_sub_pipe", False):
        raise TypeError(f"{method} got a function from a pipe to a pipe; give it to apply instead")
    try:
        signature = inspect.signature(function, follow_wrapped=False)
    except (TypeError, ValueError):  # as for many compiled functions
        return function
    try:
        signature.bind(*range(count))
    except TypeError as error:
        advice = _ARGUMENTS[method, count]
        raise TypeError(f"{method} cannot call {name}{signature}: {error}; it passes {advice}") from None
    return function


def call(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a user's function. A StopIteration from it must not end the epoch in silence."""
    try:
        return function(*arguments)
    except StopIteration as error:
        raise RuntimeError(f"{function_name(function)} raised StopIteration") from error


def call_for_value(function: Callable[..., Any], *arguments: Any) -> Any:
    result = call(function, *arguments)
    if result is None:
        raise TypeError(f"{function_name(function)} returned None; return a value, such as sample.replace(...)")
    return result


def passes_filter(predicate: Callable[[Any], object], value: Any) -> bool:
    try:
        return bool(call(predicate, value))
    except Exception as error:
        error.add_note(printable(f"in step filter({function_name(predicate)}){subject(value)}"))
        raise


@dataclass(frozen=True)
class Map(Step):
    function: Callable[[Any], Any]

    needs_pixels = False
    is_users = is_map = True

    def run(self, sample: Any, occasion: Occasion) -> Any:
        return call_for_value(self.function, sample)

    def __str__(self) -> str:
        return f"map({function_name(self.function)})"


@dataclass(frozen=True)
class RandomMap(Step):
    function: Callable[[Any, np.random.Generator], Any]

    needs_pixels = False
    is_users = True
    is_random = True

    def run(self, sample: Any, occasion: Occasion) -> Any:
        return call_for_value(self.function, sample, Draws(occasion.sample).generator())

    def __str__(self) -> str:
        return f"random_map({function_name(self.function)})"


@dataclass(frozen=True)
class Views(NestingStep):
    makes_views = is_random = True

    def run(self, sample: Sample, occasion: Occasion) -> Sample:
        views: list[Sample] = []
        for number, chain in enumerate(self.chains):
            view = chain.run(sample, occasion.under(f"\0view{number}"))
            if not isinstance(view, Sample):
                raise TypeError(f"view {number} must end as an ss.Sample, but it is a {type(view).__name__}")
            views += view.views or (view,)
        return sample.with_views(tuple(views))

    def __str__(self) -> str:
        return f"views({', '.join(map(str, self.chains))})"


@dataclass(frozen=True)
class OneOf(NestingStep):
    weights: tuple[float, ...]

    is_random = True

    def run(self, sample: Sample, occasion: Occasion) -> Any:
        ends = list(accumulate(self.weights))
        number = bisect_right(ends, Draws(occasion.sample).uniform(0, 1) * ends[-1], hi=len(ends) - 1)
        return self.chains[number].run(sample, occasion.under(f"\0branch{number}"))

    def __str__(self) -> str:
        weights = f", weights={self.weights}" if len(set(self.weights)) > 1 else ""
        return f"one_of({', '.join(map(str, self.chains))}{weights})"


@dataclass(frozen=True)
class Maybe(NestingStep):
    p: float

    is_random = True

    def run(self, sample: Sample, occasion: Occasion) -> Any:
        if not Draws(occasion.sample).chance(self.p):
            return sample
        return self.chains[0].run(sample, occasion.under("\0branch0"))

    def routes(self) -> Iterator[tuple[Step, ...]]:
        return iter([(), self.chains[0].steps])

    def __str__(self) -> str:
        return f"maybe({self.chains[0]}, p={self.p})"


@dataclass(frozen=True)
class During(NestingStep):
    first: int
    last: int | None

    is_random = follows_epochs = True

    def run(self, sample: Sample, occasion: Occasion) -> Any:
        is_due = self.first <= occasion.epoch and (self.last is None or occasion.epoch <= self.last)
        return self.chains[0].run(sample, occasion) if is_due else sample

    def routes(self) -> Iterator[tuple[Step, ...]]:
        return iter([(), self.chains[0].steps])

    def __str__(self) -> str:
        return f"during({self.chains[0]}, first={self.first}, last={self.last})"


@dataclass(frozen=True)
class SomeOf(NestingStep):
    n: tuple[int, int]
    replace: bool
    shuffle: bool

    is_random = True

    def run(self, sample: Any, occasion: Occasion) -> Any:
        draws, left, chosen = Draws(occasion.sample), list(range(len(self.chains))), []
        for _ in range(draws.integer(*self.n)):
            place = draws.integer(0, len(left) - 1)
            chosen.append(left[place] if self.replace else left.pop(place))
        chosen = chosen if self.shuffle else sorted(chosen)
        for turn, number in enumerate(chosen):
            sample = self.chains[number].run(sample, occasion.under(f"\0branch{number}.{chosen[:turn].count(number)}"))
        return sample

    def routes(self) -> Iterator[tuple[Step, ...]]:
        yield from [()] * (self.n[0] == 0)
        yield from super().routes()
        for (i, first), (j, second) in product(enumerate(self.chains), repeat=2):
            if self.n[1] > 1 and (self.replace if i == j else i < j or self.shuffle):
                yield first.steps + second.steps

    def __str__(self) -> str:
        flags = "".join(f", {name}=True" for name in ("replace", "shuffle") if getattr(self, name))
        return f"some_of({', '.join(map(str, self.chains))}, n={self.n if self.n[0] < self.n[1] else self.n[0]}{flags})"
