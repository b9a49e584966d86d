"""Looking at a pipe's plan while it is being built."""

from collections.abc import Callable
from functools import partial
from typing import Any

from streamseg._arguments import function
from streamseg._errors import printable, some_of
from streamseg._fields.targets import Targets
from streamseg._loading.program import Program
from streamseg._loading.streams import Planned
from streamseg._pipe.building import require_unbatched
from streamseg._plan.order import one_round
from streamseg._steps.custom import call
from streamseg._steps.draws import Occasion
from streamseg._steps.step import Chain
from streamseg._structures.sample import Sample


def plan_of(program: Program, method: str, must_be_stable: bool = True) -> Planned:
    require_unbatched(program, method)
    if not isinstance(program.source, Planned):
        raise ValueError(
            f"{method} needs a listing, and a stream has none; put it before the step that makes the stream"
        )
    if must_be_stable and not one_round(program.source.order).is_stable:
        raise ValueError(
            f"{method} needs the same samples in every epoch; put it before weighted, mix, or a take after shuffle"
        )
    return program.source


def refuse_draws(program: Program, method: str) -> None:
    for step in Chain(program.chain.earlier + program.chain.steps).all_steps():
        if step.is_random:
            raise ValueError(f"{method} would keep one draw of {step.kind} for all epochs; put it before {step.kind}")


def on_listing(program: Program, ask: Callable[[Sample], Any]) -> Callable[[Sample], Any]:
    """`ask`, for listed samples, which first go through the maps that come before `decode`."""
    maps = program.chain.leading_maps()
    return lambda sample: call(ask, maps.run(sample, Occasion("")))


def listed_classes(sample: Sample) -> frozenset[int] | None:
    """Those that it shows without being decoded: its label, the classes among its targets, or its objects'."""
    if sample.label is not None:
        return frozenset([sample.label])
    if isinstance(targets := sample.extras.get("targets"), Targets) and targets.are_classes:
        return frozenset(targets.array.nonzero()[0].tolist())
    if (objects := sample.instances) is not None:
        return frozenset(objects.labels.tolist())
    return sample.decoder.listed_classes() if sample.decoder else None


def getter(name: str, given: str | Callable[[Sample], Any]) -> Callable[[Sample], Any]:
    """A function as it is, or one that reads the extra of that name."""
    return partial(_extra, name, given) if isinstance(given, str) else function(name, given)


def _extra(argument: str, name: str, sample: Sample) -> Any:
    if name not in sample.extras:
        known = printable(some_of(list(sample.extras), 12)) or "none"
        raise ValueError(f"{argument}={name!r} names no extra of the listed sample {sample.key!r}, which has {known}")
    return sample.extras[name]
