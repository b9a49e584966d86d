"""From one program to the next. Each of a pipe's methods ends in one of these."""

import dataclasses
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

from streamseg._loading.feeds import Partnered
from streamseg._loading.program import Program
from streamseg._loading.streams import Mapped, Stream
from streamseg._steps.placement import check_placement
from streamseg._steps.step import Chain, Need, Step

_MOST_PARTNERS = 256
_MOST_STAGES = 50
_barred: WeakKeyDictionary[Chain, dict[Need, str]] = WeakKeyDictionary()
"""So that a further step need not go through all the earlier ones."""


def derived(program: Program, call: str, **changes: Any) -> Program:
    return dataclasses.replace(program, calls=(*program.calls, call), **changes)


def then(program: Program, step: Step) -> Program:
    if program.batching is not None and step.is_users:
        return derived(program, str(step), after=program.after.then(step))
    require_unbatched(program, step.kind)
    _require_known_classes(program, step)
    if step.needs_pixels and not program.may_have_pixels:
        raise ValueError(f"{step.kind} needs decoded samples; put .decode() before it")
    if program.is_stream and any(inner.draws_per_batch for inner in Chain((step,)).all_steps()):
        raise ValueError(f"{step.kind} draws once for each step of the plan, and a stream has none")
    barred = check_placement((step,), _barred_after(program.chain))
    chain, source = program.chain.then(step), program.source
    _barred[chain] = barred
    if (needed := chain.partners_needed()) > _MOST_PARTNERS:
        raise ValueError(
            f"with {step.kind}, a sample would need {needed} partners, but at most {_MOST_PARTNERS} are given"
        )
    if needed and program.is_stream and not program.chain.partners_needed() and not _is_sub_pipe(program):
        source = Partnered(source)
    return derived(program, str(step), chain=chain, source=source, may_have_pixels=True)


def streamed(program: Program, written: str, stage: Callable[[Stream], Stream]) -> Program:
    chain = program.chain
    if any(step.draws_per_batch for step in chain.all_steps()):
        raise ValueError(f"{written} would regroup the samples that share a draw; filter before decode()")
    require_few_stages(program, written)
    source = stage(Mapped(program.source, chain))
    return derived(program, written, source=source, chain=Chain(earlier=chain.earlier + chain.steps))


def require_unbatched(program: Program, method: str) -> None:
    if program.batching is not None:
        raise ValueError(f"{method} works on samples; put it before batch")


def require_few_stages(program: Program, written: str) -> None:
    """Each stage reads the one before it, and Python's stack has an end."""
    if sum(isinstance(stage, Mapped) for stage in program.last.stages()) > _MOST_STAGES:
        raise ValueError(
            f"{written} is past the limit of {_MOST_STAGES} filters and throughs in a stream; join their functions"
        )


def _barred_after(chain: Chain) -> dict[Need, str]:
    return _barred[chain] if chain in _barred else check_placement((*chain.earlier, *chain.steps))


def _is_sub_pipe(program: Program) -> bool:
    return len(program.calls) == len(program.chain.steps)


def _require_known_classes(program: Program, step: Step) -> None:
    """A sub-pipe cannot tell whether a map before it has changed the ids, so it is checked when it joins its pipe."""
    count = program.classes.number
    if not count or _is_sub_pipe(program):
        return
    try:
        for inner in Chain((step,)).all_steps():
            inner.require_classes(count)
    except ValueError:
        if not Chain((*program.chain.earlier, *program.chain.steps, step)).has_user_code:
            raise
