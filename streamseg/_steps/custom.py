"""Steps made of users' functions and sub-pipes."""

from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np

from streamseg._steps.draws import Draws, Occasion
from streamseg._steps.step import Chain, Step
from streamseg._structures.sample import Sample


def function_name(function: Callable[..., Any]) -> str:
    return str(getattr(function, "__name__", type(function).__name__))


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


@dataclass(frozen=True)
class Map(Step):
    function: Callable[[Any], Any]

    needs_pixels = False
    is_users = True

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
class Views(Step):
    chains: tuple[Chain, ...]

    is_random = True

    def run(self, sample: Sample, occasion: Occasion) -> Sample:
        views: list[Sample] = []
        for number, chain in enumerate(self.chains):
            view = chain.run(sample, occasion.under(f"\0view{number}"))
            if not isinstance(view, Sample):
                raise TypeError(f"view {number} must end as an ss.Sample, but it is a {type(view).__name__}")
            views += view._views or (view,)
        return sample._with(_views=tuple(views))

    def __str__(self) -> str:
        return f"views({', '.join(map(str, self.chains))})"


@dataclass(frozen=True)
class OneOf(Step):
    chains: tuple[Chain, ...]
    weights: tuple[float, ...]

    is_random = True

    def run(self, sample: Sample, occasion: Occasion) -> Any:
        ends = list(accumulate(self.weights))
        number = bisect_right(ends, Draws(occasion.sample).uniform(0, 1) * ends[-1], hi=len(ends) - 1)
        return self.chains[number].run(sample, occasion.under(f"\0branch{number}"))

    def __str__(self) -> str:
        weights = f", weights={self.weights}" if len(set(self.weights)) > 1 else ""
        return f"one_of({', '.join(map(str, self.chains))}{weights})"
