"""What a step is, and how a chain of them runs."""

import dataclasses
import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator
from typing import Any, ClassVar, Self

from streamseg._errors import DataError, printable, some_of
from streamseg._steps.draws import Draws, Occasion
from streamseg._structures.batch import Batch
from streamseg._structures.sample import Sample


class Step(ABC):
    """A frozen dataclass whose fields are the arguments of the pipe's method, and whose docstring is the method's.

    The method is named after the class: `RandomCrop` is `random_crop`. That name keys the step's
    random draws, so it must never change.
    """

    kind: ClassVar[str]
    is_random: ClassVar[bool] = False
    draws_per_batch: ClassVar[bool] = False
    needs_pixels: ClassVar[bool] = True
    is_users: ClassVar[bool] = False
    """A user's function: it gets whatever came before, with its views, and may return anything."""
    calls_user_code: ClassVar[bool] = False
    """It takes and gives one Sample, as our own steps do, but someone else's code does the work."""
    changes_size: ClassVar[bool] = False
    """A step that draws nothing must say so, since `tiles` plans with it before any file is read."""
    chains: tuple["Chain", ...] = ()
    """The sub-pipes of a `NestingStep`."""

    def __init_subclass__(cls) -> None:
        cls.kind = re.sub(r"(?<!^)(?=[A-Z])", "_", cls.__name__).lower()

    @abstractmethod
    def run(self, sample: Sample, occasion: Occasion) -> Any:
        """`occasion` stands for this step on this sample in this epoch: all its randomness comes from it."""

    def __str__(self) -> str:
        fields = dataclasses.fields(self)  # type: ignore[arg-type]
        given = [(field, getattr(self, field.name)) for field in fields if field.init]
        shown = [f"{field.name}={value!r}" for field, value in given if value != field.default]
        return f"{self.kind}({', '.join(shown)})"

    def _set(self, **values: Any) -> None:
        """For `__post_init__`, to store checked arguments in their plain form."""
        self.__dict__.update(values)


class FixedStep(Step):
    @abstractmethod
    def apply(self, sample: Sample) -> Sample: ...

    def run(self, sample: Sample, occasion: Occasion) -> Sample:
        return self.apply(sample)

    @classmethod
    def drawn(cls, **fields: Any) -> Self:
        """Skip the checks, for a random step whose own arguments have passed them."""
        step = object.__new__(cls)
        step.__dict__.update(fields)
        return step


class RandomStep(Step):
    is_random = True

    @abstractmethod
    def draw(self, sample: Sample, draws: Draws) -> FixedStep | None:
        """The deterministic twin to apply to this sample, or None to leave it as it is."""

    def run(self, sample: Sample, occasion: Occasion) -> Sample:
        twin = self.draw(sample, Draws(occasion.sample))
        return sample if twin is None else twin.apply(sample)


@dataclasses.dataclass(frozen=True)
class NestingStep(Step):
    """Its work is done by sub-pipes."""

    chains: tuple["Chain", ...] = dataclasses.field()  # without this, Step's empty tuple would be its default


def run_step(step: Step, sample: Any, occasion: Occasion) -> Any:
    if step.is_users:
        return step.run(sample, occasion)
    if not isinstance(sample, Sample):
        raise TypeError(f"{step.kind} takes an ss.Sample, but got a {type(sample).__name__}")
    if not sample._views:
        return step.run(sample, occasion)
    results = [step.run(view, occasion.under(f"\0view{number}")) for number, view in enumerate(sample._views)]
    return sample._with(_views=tuple(view for result in results for view in result._views or (result,)))


class Chain:
    """Steps in order, each labelled with its kind and its ordinal among that kind.

    So adding a step of another kind changes no other step's draws.
    """

    _run_step = staticmethod(run_step)
    """Inspection replaces it."""

    def __init__(self, steps: tuple[Step, ...] = (), earlier: tuple[Step, ...] = ()) -> None:
        """`earlier` are steps that the samples have already been through."""
        self.steps, self.earlier = steps, earlier
        seen = Counter(step.kind for step in earlier)
        self._labelled = []
        for step in steps:
            self._labelled.append((step, f"\0{step.kind}{seen[step.kind]}"))
            seen[step.kind] += 1

    def then(self, step: Step) -> "Chain":
        return Chain((*self.steps, step), self.earlier)

    def all_steps(self) -> Iterator[Step]:
        """Those of sub-pipes too."""
        for step in self.steps:
            yield step
            for chain in step.chains:
                yield from chain.all_steps()

    @property
    def has_user_code(self) -> bool:
        return any(step.is_users or step.calls_user_code for step in self.all_steps())

    def run(self, value: Any, occasion: Occasion) -> Any:
        return self.run_all([value], [occasion])[0]

    def run_all(
        self, values: list[Any], occasions: list[Occasion], failures: dict[int, DataError] | None = None
    ) -> list[Any]:
        """Run each step on all values before the next step, while its code is still in the CPU's cache.

        With `failures`, a bad sample's error goes there, by its index, and the others go on.
        """
        results = list(values)
        for step, label in self._labelled:
            for index, value in enumerate(results):
                if failures and index in failures:
                    continue
                try:
                    results[index] = self._run_step(step, value, occasions[index].under(label))
                except Exception as error:
                    error.add_note(printable(f"in step {step}{subject(values[index])}"))
                    if failures is None or not isinstance(error, DataError):
                        raise
                    failures[index] = error
        return results

    def __str__(self) -> str:
        return ".".join(map(str, self.steps)) or "unchanged"


def subject(value: Any, preposition: str = "on") -> str:
    """For an error's note: which sample or batch `value` is, if that can be told."""
    if isinstance(value, Batch):
        return f" {preposition} the batch of {some_of([repr(key) for key in value.keys], 8)}"
    return f" {preposition} sample {value.key!r}" if isinstance(value, Sample) and value.key else ""
