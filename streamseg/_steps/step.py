"""What a step is, and how a chain of them runs."""

import copy
import dataclasses
import re
from abc import ABC, abstractmethod
from collections import Counter, deque
from collections.abc import Iterator
from enum import Enum
from itertools import takewhile
from typing import Any, ClassVar, Self

from msgspec.structs import replace

from streamseg._errors import DataError, printable, some_of
from streamseg._formats.phases import phases_of
from streamseg._rendering.geometry import Geometry
from streamseg._rendering.limits import TooLarge
from streamseg._steps.draws import Above, Draws, Occasion
from streamseg._structures.batch import Batch
from streamseg._structures.sample import Sample
from streamseg._typing import Shape

_ALL = slice(None)
_MOST_IN_TURNS = 8
"""More would gain little, and each holds a file that is half decoded."""


class Need(Enum):
    """What some steps rely on and others take away. The value is the reason, for messages."""

    MOVABLE_CLOUD = "the voxels are made from the finished cloud"
    RAW_COLORS = "colour steps work on values from 0 to the image's full scale"
    FREE_CANVAS = "the patch mask's grid must span the image"


class Step(ABC):
    """A frozen dataclass whose fields are the arguments of the pipe's method, and whose docstring is the method's.

    The method is named after the class: `RandomCrop` is `random_crop`. That name keys the step's
    random draws, so it must never change.
    """

    kind: ClassVar[str]
    is_random: ClassVar[bool] = False
    draws_per_batch: ClassVar[bool] = False
    needs_pixels: ClassVar[bool] = True
    needs: ClassVar[Need | None] = None
    bars: ClassVar[Need | None] = None
    """What later steps can no longer have."""
    reads_files: ClassVar[bool] = False
    has_phases: ClassVar[bool] = False
    """Its `run` is `phased`, so that a job's samples take turns in it."""
    keeps_results: ClassVar[bool] = False
    is_map: ClassVar[bool] = False
    """It can work on a listed sample, before any file is read."""
    makes_views: ClassVar[bool] = False
    splits_by_part: ClassVar[bool] = False
    """What it does depends on which joined pipe the sample comes from."""
    is_users: ClassVar[bool] = False
    """A user's function: it gets whatever came before, with its views, and may return anything."""
    calls_user_code: ClassVar[bool] = False
    """It takes and gives one Sample, as our own steps do, but someone else's code does the work."""
    changes_size: ClassVar[bool] = False
    """A step that draws nothing must say so, since `tiles` plans with it before any file is read."""
    follows_epochs: ClassVar[bool] = False
    """What it does depends on the epoch's number."""
    redraws_partners: ClassVar[bool] = False
    """It takes partners that go through the steps above with other draws than in their own turn."""
    chains: tuple["Chain", ...] = ()
    """The sub-pipes of a `NestingStep`."""

    def __init_subclass__(cls) -> None:
        cls.kind = re.sub(r"(?<!^)(?=[A-Z])", "_", cls.__name__).lower()

    @abstractmethod
    def run(self, sample: Sample, occasion: Occasion) -> Any:
        """`occasion` stands for this step on this sample in this epoch: all its randomness comes from it."""

    def all_needs(self) -> tuple[Need | None, ...]:
        return (self.needs,)

    def routes(self) -> Iterator[tuple["Step", ...]]:
        """For `check_placement`: its sub-pipes' steps, in each order in which a sample may meet them."""
        return (chain.steps for chain in self.chains)

    def require_classes(self, count: int) -> None:  # noqa: B027
        """Raise ValueError if its arguments name a class that a source with `count` classes lacks."""

    def partners_needed(self, before: int) -> int:
        """The most that it takes for one sample, if the steps above it take `before` for each."""
        return sum(chain.partners_needed(before) for chain in self.chains)

    def is_stored(self, sample: Sample) -> bool:
        """Whether it has its result for this listed sample already, so that no file need be fetched."""
        return False

    def on_listing(self) -> tuple["Step", ...]:
        """For a step that is no map: the maps inside it that come first whatever is drawn."""
        return ()

    def cut_after_decode(self) -> tuple[tuple["Step", ...], tuple["Step", ...]] | None:
        """If it reads the files: its work up to that, and the rest."""
        return ((self,), ()) if self.reads_files else None

    def uncached(self) -> tuple["Step", ...]:
        return (self,)

    def size_after(self, shape: Shape, parts: tuple[tuple[int, str], ...]) -> Shape:
        """For a step that draws nothing. Users' maps are taken to keep the size."""
        if self.changes_size:
            shape = self.run(Sample().with_geometry(Geometry.of(shape)), Occasion("")).canvas().shape
        for chain in self.chains:
            shape = chain.size_after(shape, parts)
        return shape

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

    def with_chains(self, chains: tuple["Chain", ...]) -> Self:
        step = copy.copy(self)
        vars(step)["chains"] = chains
        return step


def run_step(step: Step, sample: Any, occasion: Occasion) -> Any:
    if step.is_users:
        return step.run(sample, occasion)
    if not isinstance(sample, Sample):
        raise TypeError(f"{step.kind} takes an ss.Sample, but got a {type(sample).__name__}")
    if not sample.views:
        return step.run(sample, occasion)
    results = [step.run(view, occasion.under(f"\0view{number}")) for number, view in enumerate(sample.views)]
    return sample.with_views([view for result in results for view in result.views or (result,)])


class Chain:
    """Steps in order, each labelled with its kind and its ordinal among that kind.

    So adding a step of another kind changes no other step's draws.
    """

    _run_step = staticmethod(run_step)
    """Inspection replaces it."""

    def __init__(self, steps: tuple[Step, ...] = (), earlier: tuple[Step, ...] = ()) -> None:
        """`earlier` are steps that the samples have already been through."""
        self.steps, self.earlier = steps, earlier
        self._seen = Counter(step.kind for step in earlier)
        self._labelled: list[tuple[int, Step, str, int]] = []
        self._partners = 0
        for step in steps:
            self._label(step)

    def _label(self, step: Step) -> None:
        label, partners = f"\0{step.kind}{self._seen[step.kind]}", step.partners_needed(0)
        self._labelled.append((len(self._labelled), step, label, partners))
        self._seen[step.kind] += 1
        self._partners += partners and step.partners_needed(self._partners)

    def then(self, step: Step) -> "Chain":
        """The steps so far keep their labels, so that a long pipe is quick to build."""
        chain = Chain()
        chain.steps, chain.earlier, chain._partners = (*self.steps, step), self.earlier, self._partners
        chain._seen, chain._labelled = self._seen.copy(), self._labelled.copy()
        chain._label(step)
        return chain

    def all_steps(self) -> Iterator[Step]:
        """Those of sub-pipes too."""
        for step in self.steps:
            yield step
            for chain in step.chains:
                yield from chain.all_steps()

    @property
    def has_user_code(self) -> bool:
        return any(step.is_users or step.calls_user_code for step in self.all_steps())

    @property
    def is_maps(self) -> bool:
        """Whether all of it can work on the listing."""
        return all(step.is_map for step in self.all_steps())

    def partners_needed(self, before: int = 0) -> int:
        if not (before and self._partners):
            return self._partners
        needed = 0
        for step in self.steps:
            needed += step.partners_needed(before + needed)
        return needed

    def reusable(self) -> slice | None:
        """The steps after its leading maps that give the same for a sample as a leader and as a partner.

        None if reading its files is not among them.
        """
        keeps_draws = not any(step.redraws_partners for step in self.all_steps())

        def is_reusable(chain: Chain) -> bool:
            needs_leader = any(step.draws_per_batch or step.follows_epochs for step in chain.all_steps())
            return chain.is_fixed or (
                keeps_draws and not (chain.has_user_code or chain.partners_needed() or needs_leader)
            )

        each = [Chain((step,)) for step in self.steps]
        start = len(tuple(takewhile(lambda chain: chain.is_maps, each)))
        head = tuple(takewhile(is_reusable, each[start:]))
        reads_files = any(step.reads_files for chain in head for step in chain.all_steps())
        return slice(start, start + len(head)) if reads_files else None

    @property
    def is_fixed(self) -> bool:
        return not self.has_user_code and not any(step.is_random for step in self.all_steps())

    def leading_maps(self) -> "Chain":
        """The maps that come before any step of ours, and so work on the listing."""
        steps = tuple(takewhile(lambda step: Chain((step,)).is_maps, self.steps))
        return Chain(steps + (self.steps[len(steps)].on_listing() if len(steps) < len(self.steps) else ()))

    def is_stored(self, sample: Sample) -> bool:
        return bool(self.steps) and self.steps[0].is_stored(sample)

    def size_after(self, shape: Shape, parts: tuple[tuple[int, str], ...]) -> Shape:
        for step in self.steps:
            shape = step.size_after(shape, parts)
        return shape

    def cut_after_decode(self) -> tuple["Chain", "Chain"]:
        """Without any decode, all steps come after the cut. Caches are left out, so that the files are read."""
        head, tail = tuple[Step, ...](), tuple(own for step in self.steps for own in step.uncached())
        for at, step in enumerate(tail):
            if halves := step.cut_after_decode():
                head, tail = tail[:at] + halves[0], halves[1] + tail[at + 1 :]
                break
        return Chain(head, self.earlier), Chain(tail, self.earlier + head)

    def run(self, value: Any, occasion: Occasion) -> Any:
        return self.run_all([value], [occasion])[0]

    def run_all(
        self,
        values: list[Any],
        occasions: list[Occasion],
        failures: dict[int, DataError] | None = None,
        steps: slice = _ALL,
    ) -> list[Any]:
        """Run each step on all values before the next step, while its code is still in the CPU's cache.

        With `failures`, a bad sample's error goes there, by its index, and the others go on.
        """
        results, run = list(values), self._run_step
        is_rehearsal = occasions and (supply := occasions[0].supply) and supply.is_rehearsal
        for place, step, label, combines in self._labelled[steps]:
            if is_rehearsal and not combines:
                continue
            if step.has_phases and len(results) > 1 and run is run_step and all(map(_is_one_sample, results)):
                index = None  # for `whereabouts_of`, which would name the last sample of the step before
                run_in_turns(step, label, values, occasions, results, failures)
                continue
            for index, value in enumerate(results):
                if failures and index in failures:
                    continue
                occasion = occasions[index].under(label)
                if combines:
                    occasion = replace(occasion, above=Above(self, slice(steps.start, place), occasions[index]))
                try:
                    results[index] = run(step, value, occasion)
                except Exception as raised:
                    if not _is_collected(raised, step, value, values[index], index, failures):
                        raise
        return results

    def __str__(self) -> str:
        return ".".join(map(str, self.steps)) or "unchanged"


def _is_one_sample(value: Any) -> bool:
    return isinstance(value, Sample) and not value.views


def run_in_turns(
    step: Step,
    label: str,
    values: list[Any],
    occasions: list[Occasion],
    results: list[Any],
    failures: dict[int, DataError] | None,
) -> None:
    """One step of `Chain.run_all`, in place on its `results`: each phase for several samples, and then the next."""
    indices = [index for index in range(len(results)) if index not in (failures or ())]
    for first in range(0, len(indices), _MOST_IN_TURNS):
        turns = deque(
            (index, phases_of(step.run)(results[index], occasions[index].under(label)))
            for index in indices[first : first + _MOST_IN_TURNS]
        )
        while turns:
            index, work = turn = turns.popleft()
            try:
                next(work)
                turns.append(turn)
            except StopIteration as end:
                results[index] = end.value
            except Exception as raised:
                if not _is_collected(raised, step, results[index], values[index], index, failures):
                    raise


def _is_collected(
    raised: Exception, step: Step, value: Any, first: Any, index: int, failures: dict[int, DataError] | None
) -> bool:
    """Note the step on an error, and add it to `failures` if it is the sample's. `first` entered the chain."""
    error = _blamed_on(value, raised)
    error.add_note(printable(f"in step {step}{subject(first)}"))
    if failures is not None and isinstance(error, DataError):
        failures[index] = error
        return True
    if error is not raised:
        raise error from None
    return False


def _blamed_on(value: Any, error: Exception) -> Exception:
    """`error`, or the sample's own if it is about a size."""
    is_size = isinstance(error, TooLarge) and isinstance(value, Sample)
    return value.error(str(error), TooLarge.fix, "limit") if is_size else error


def subject(value: Any, preposition: str = "on") -> str:
    """For an error's note: which sample or batch `value` is, if that can be told."""
    if isinstance(value, Batch):
        return f" {preposition} the batch of {some_of([repr(key) for key in value.keys], 8)}"
    return f" {preposition} sample {value.key!r}" if isinstance(value, Sample) and value.key else ""
