"""Turning another library's transforms into our own steps. What has no faithful form goes through the adapter."""

import dataclasses
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from streamseg._steps.custom import Maybe
from streamseg._steps.draws import Occasion
from streamseg._steps.resampling import Resampling
from streamseg._steps.step import Chain, Need, NestingStep, Step
from streamseg._structures.sample import Sample
from streamseg._typing import Shape


class Untranslatable(ValueError):
    """The message is shown after the transform's name."""


class Arguments:
    """A transform's attributes. Those that a translation never reads must have their defaults, so none is lost.

    AlbumentationsX says `_range` where albumentations says `_limit`; either is found under the older name.
    """

    def __init__(self, transform: Any, is_normalized: bool) -> None:
        """`is_normalized` tells whether an earlier transform of the recipe may have normalised the image."""
        self.transform, self.is_normalized = transform, is_normalized
        self._read: set[str] = set()
        self.needs_adapter: Condition | None = None
        """Set by a translation that is not faithful for some samples."""

    def __getattr__(self, name: str) -> Any:
        name = name if hasattr(self.transform, name) else name.replace("_limit", "_range")
        self._read.add(name)
        return getattr(self.transform, name)

    def ignore(self, *names: str) -> None:
        self._read.update(names, (name.replace("_limit", "_range") for name in names))

    def among(self, name: str, meanings: Mapping[Any, Any]) -> Any:
        """What the argument's value means to us."""
        value = getattr(self, name)
        value = getattr(value, "value", value)  # of an enum
        if value not in meanings:
            raise Untranslatable(f"{name}={value!r}")
        return meanings[value]

    def require(self, name: str, is_met: object) -> None:
        if not is_met:
            raise Untranslatable(f"{name}={getattr(self, name)!r:.40}")

    def require_defaults(self) -> None:
        for name, parameter in inspect.signature(type(self.transform).__init__).parameters.items():
            if name not in self._read and parameter.default is not parameter.empty:
                value = getattr(self.transform, name, parameter.default)
                self.require(name, value is parameter.default or np.array_equal(value, parameter.default))


Table: TypeAlias = Mapping[str, Callable[[Arguments], Step | Sequence[Step]]]
"""By a transform's name, its steps. They always fire: the translator sees to the probability."""


class Condition(NamedTuple):
    words: str
    test: Callable[[Sample], bool]


def _has_objects(sample: Sample) -> bool:
    return "instances" in sample.fields


def _lacks_labels(sample: Sample) -> bool:
    return "semantic" not in sample.fields


def _is_deep(sample: Sample) -> bool:
    return any(image.raster.dtype != np.uint8 for image in sample.images())


WITH_OBJECTS = Condition("with objects", _has_objects)
WITHOUT_LABELS = Condition("without a label map", _lacks_labels)
UNLESS_EIGHT_BITS = Condition("unless 8-bit", _is_deep)


@dataclass(frozen=True)
class Either(NestingStep):
    """The second chain, which is the adapter, for samples that meet the condition; else the first."""

    condition: Condition

    def run(self, sample: Sample, occasion: Occasion) -> Any:
        return self.chains[self.condition.test(sample)].run(sample, occasion)

    def size_after(self, shape: Shape, parts: tuple[tuple[int, str], ...]) -> Shape:
        return self.chains[0].size_after(shape, parts)

    def __str__(self) -> str:
        return f"either({self.chains[0]}, or {self.condition.words} {self.chains[1]})"


class _Left(NamedTuple):
    """A transform that is left to the adapter."""

    transform: Any
    reason: str


class Translator(ABC):
    """It walks one recipe, once."""

    table: Table

    def __init__(self) -> None:
        self._is_normalized = False

    @abstractmethod
    def name_of(self, transform: Any) -> str | None:
        """Its name in the library; None for a subclass, a function or anything else of a user's."""

    @abstractmethod
    def nested(self, name: str, arguments: Arguments) -> Sequence[Step] | None:
        """The steps of a transform that holds others, before its probability."""

    @abstractmethod
    def chance(self, name: str, arguments: Arguments) -> float: ...

    @abstractmethod
    def adapter(self, transforms: list[Any], reasons: list[str]) -> Step: ...

    def finished(self, steps: Sequence[Step]) -> Sequence[Step]:
        """A hook for the steps of each transform that holds no others."""
        return steps

    def recipe(self, transforms: Iterable[Any]) -> list[Step]:
        steps = list(self.chain(transforms).steps)
        # No cache can stand between a resize and a later draw of the same recipe, so they may merge.
        last = max((at for at, step in enumerate(steps) if any(s.is_random for s in _within(step))), default=0)
        return [_as_drawn(step) if at < last else step for at, step in enumerate(steps)]

    def chain(self, transforms: Iterable[Any]) -> Chain:
        """Neighbours that are left to the adapter share one call of it."""
        steps: list[Step] = []
        found: list[Any] = [self._translated(transform) for transform in transforms]
        for is_left, group in groupby(found, lambda one: isinstance(one, _Left)):
            if is_left:
                steps.append(self.adapter(*map(list, zip(*group, strict=True))))
            else:
                steps += [step for own in group for step in own]
        return Chain(tuple(steps))

    def _translated(self, transform: Any) -> Sequence[Step] | _Left:
        name, arguments = self.name_of(transform), Arguments(transform, self._is_normalized)
        if name is None:
            return _Left(transform, "")
        try:
            if (steps := self.nested(name, arguments)) is not None:
                steps = _with_chance(steps, self.chance(name, arguments))
                arguments.require_defaults()
                return steps
            return self._leaf(name, arguments) if name in self.table else _Left(transform, "")
        except (ValueError, TypeError) as error:  # our steps refuse some values that the library takes
            return _Left(transform, str(error))

    def _leaf(self, name: str, arguments: Arguments) -> Sequence[Step]:
        made = self.table[name](arguments)
        steps = _with_chance([made] if isinstance(made, Step) else made, self.chance(name, arguments))
        arguments.require_defaults()
        inner = [own for step in steps for own in _within(step)]
        if self._is_normalized and any(Need.RAW_COLORS in step.all_needs() for step in inner):
            raise Untranslatable("after normalising")
        self._is_normalized |= any(step.bars is Need.RAW_COLORS for step in inner)
        steps = self.finished(steps)
        if arguments.needs_adapter is None:
            return steps
        adapter = Chain((self.adapter([arguments.transform], [""]),))
        return [Either((Chain(tuple(steps)), adapter), arguments.needs_adapter)]


def _within(step: Step) -> Iterable[Step]:
    return Chain((step,)).all_steps()


def _as_drawn(step: Step) -> Step:
    if isinstance(step, NestingStep):
        return step.with_chains(tuple(Chain(tuple(map(_as_drawn, chain.steps))) for chain in step.chains))
    return step.as_drawn() if isinstance(step, Resampling) and not step.is_drawn else step


def _with_chance(steps: Sequence[Any], p: float) -> Sequence[Step]:
    if p == 1 or not steps:
        return steps
    if len(steps) == 1 and getattr(steps[0], "p", None) == 1:
        return [dataclasses.replace(steps[0], p=p)]
    return [Maybe((Chain(tuple(steps)),), p)]


def negated(ends: Sequence[float]) -> tuple[float, float]:
    return 0 - ends[1], 0 - ends[0]


def scaled(ends: Sequence[float], factor: float = 1, plus: float = 0) -> tuple[float, float]:
    return round(ends[0] * factor + plus, 12), round(ends[1] * factor + plus, 12)
