"""Running a pipe with someone looking at each step. Pipes that nobody watches pay nothing for it."""

import copy
import dataclasses
from collections.abc import Callable
from typing import Any, Protocol

from streamseg._loading.program import Program
from streamseg._loading.streams import Kept, Mapped, Stage, Stream
from streamseg._loading.through import Inner, Through
from streamseg._steps.custom import function_name
from streamseg._steps.draws import Occasion
from streamseg._steps.step import Chain, Step, run_step

Run = Callable[..., Any]


class Watcher(Protocol):
    """Each method is called once for each stage, in the pipe's order, and returns what runs in its place."""

    def step(self, step: Step, within: tuple[Step, ...], run: Run) -> Run:
        """`run(step, value, occasion)` is one step on one sample or batch. `within` are the steps around it."""

    def stage(self, name: str, run: Run) -> Run:
        """`run` is a stream's filter, a batch's collation, or one pull on a `through`."""


class _WatchedChain(Chain):
    def __init__(self, chain: Chain, watcher: Watcher, within: tuple[Step, ...] = ()) -> None:
        steps, self._runs = [], {}
        for original in chain.steps:
            steps.append(step := copy.copy(original))  # one step may stand in a pipe twice
            self._runs[id(step)] = watcher.step(step, within, run_step)
            if step.chains:
                step._set(chains=tuple(_WatchedChain(inner, watcher, (*within, step)) for inner in step.chains))
        super().__init__(tuple(steps), chain.earlier)

    def _run_step(self, step: Step, value: Any, occasion: Occasion) -> Any:
        return self._runs[id(step)](step, value, occasion)


def watched(program: Program, watcher: Watcher) -> Program:
    """It yields the same as `program`, in the caller's thread only."""
    source, chain = _watched_stream(program.source, watcher), _WatchedChain(program.chain, watcher)
    batching = copy.copy(program.batching)
    if program.batching is not None:
        vars(batching)["collate"] = watcher.stage("batch", program.batching.collate)
    after = _WatchedChain(program.after, watcher)
    return dataclasses.replace(program, source=source, chain=chain, batching=batching, after=after)


def _watched_stream(stream: Stream, watcher: Watcher) -> Stream:
    changes: dict[str, Any] = {}
    if isinstance(stream, Stage):
        changes["upstream"] = _watched_stream(stream.upstream, watcher)
    if isinstance(stream, Mapped):
        changes["chain"] = _WatchedChain(stream.chain, watcher)
    elif isinstance(stream, Kept):
        changes["predicate"] = watcher.stage(f"filter({function_name(stream.predicate)})", stream.predicate)
    elif isinstance(stream, Through):
        changes["pull"] = watcher.stage(stream.written, stream.pull)
    elif isinstance(stream, Inner):
        changes["program"] = watched(stream.program, watcher)
    return dataclasses.replace(stream, **changes) if changes else stream  # type: ignore[type-var]
