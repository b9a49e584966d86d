"""Going through a pipe's samples on threads."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import Any

import numpy as np

from streamseg._arguments import integer
from streamseg._batching.memory import MemoryPool
from streamseg._errors import DataError, DataWarning
from streamseg._formats.witness import current_witness, witnessed
from streamseg._inspection.checking.census import Census
from streamseg._inspection.checking.examination import Examiner, Observation
from streamseg._inspection.checking.report import Finding, Report, from_error
from streamseg._listings.joined import JoinedListing
from streamseg._listings.listing import Listing
from streamseg._listings.tiled import TiledListing
from streamseg._loading.cores import default_workers
from streamseg._loading.error_log import ErrorLog
from streamseg._loading.executors import map_in_order
from streamseg._loading.program import Program
from streamseg._loading.runner import Runner, Sweep
from streamseg._loading.streams import Planned
from streamseg._loading.thread_budget import single_threaded
from streamseg._loading.threads import Threads
from streamseg._pipe.datapipe import program_of
from streamseg._pipe.pipe import Pipe
from streamseg._pipe.progress import progress_bar
from streamseg._plan.keys import derive
from streamseg._plan.order import Order, Taken, one_round
from streamseg._typing import Array

_MOST_SAMPLES_IN_A_JOB = 32
_POSITIONS_AT_ONCE = 1 << 20
Job = Callable[[Any], list[Observation]]


def check(pipe: Pipe[Any], *, workers: int | None = None, progress: bool = True) -> Report:
    """Read each sample of `pipe` once, and report every problem with its file and its fix, and what the set holds.

    Bad data raises nothing here: test the report's `ok`. The pipe may be a bare source. Statistics describe
    the samples as `decode` leaves them; its later steps are then tried on each, which finds voxel overflow.

    Args:
        pipe: Any pipe of samples. `shard`, `batch` and `replace_errors` make no difference.
        workers: Threads. 0 runs in the caller's. The default is one for each core, at most 8.
        progress: Show a bar on a terminal.
    """
    if not isinstance(pipe, Pipe):
        raise TypeError(f"check takes a pipe, got {pipe!r:.60}; for a folder, run `streamseg check PATH`")
    return take_census(pipe, workers, progress).conclude()


def take_census(pipe: Pipe[Any], workers: int | None, shows_progress: bool) -> Census:
    workers = default_workers() if workers is None else integer("workers", workers, 0)
    program = program_of(pipe)
    census, examine = Census(program.classes), Examiner(program.chain)
    for lacks, path in orphans(pipe):
        problem, fix = f"it has no {lacks} of the same name, and is left out", f"add its {lacks}, or remove it"
        census.findings.add(Finding("warning", "orphan", path, problem, fix))
    with ExitStack() as stack:
        stack.enter_context(warnings_to_witness())
        threads = stack.enter_context(closing(Threads(MemoryPool(), workers, prefetch=4)))
        if isinstance(program.source, Planned):
            indices = _planned_indices(program, program.source)
            total, jobs = len(indices), _listed_jobs(program.source.listing, indices, examine, workers)
        else:
            total, jobs = None, _streamed_jobs(program, examine, threads)
        bar = stack.enter_context(progress_bar(shows_progress, transient=True))
        task = bar.add_task("Checking", total=total)
        for _, observations in map_in_order(threads, ((None, job) for job in jobs)):
            for observation in observations:
                census.add(observation)
            bar.advance(task, len(observations))
    return census


@contextmanager
def warnings_to_witness() -> Iterator[None]:
    """Give each DataWarning to the witness of the thread that issued it."""
    with warnings.catch_warnings():
        show = warnings.showwarning

        def route(message: Warning | str, category: type[Warning], *place: Any, **more: Any) -> None:
            if isinstance(message, DataWarning) and (witness := current_witness()) is not None:
                witness.warnings.append(message)
            else:
                show(message, category, *place, **more)

        warnings.showwarning = route
        warnings.simplefilter("always", DataWarning)
        yield


def _planned_indices(program: Program, source: Planned) -> Array:
    """The listing indices that any epoch may hold, or after a `take` this one, in the listing's order."""
    order, is_used = one_round(source.order), np.zeros(len(source.listing), np.bool_)
    length = order.finite_length
    if not (order.is_stable or _is_taken(order)):
        return order.members()
    key = derive(program.epoch_at().name)
    for first in range(0, length, _POSITIONS_AT_ONCE):
        is_used[order.locate(np.arange(first, min(first + _POSITIONS_AT_ONCE, length)), key)[0]] = True
    return np.flatnonzero(is_used)


def _is_taken(order: Order) -> bool:
    return isinstance(order, Taken) or (hasattr(order, "inner") and _is_taken(order.inner))


def _listed_jobs(listing: Listing, indices: Array, examine: Examiner, workers: int) -> Iterator[Job]:
    def job(part: list[int], _allocate: Any) -> list[Observation]:
        with single_threaded():
            return [examine(partial(listing.sample, i), f"sample {i}") for i in part]

    size = min(max(len(indices) // (16 * max(workers, 1)), 1), _MOST_SAMPLES_IN_A_JOB)
    return (partial(job, indices[first : first + size].tolist()) for first in range(0, len(indices), size))


def _streamed_jobs(program: Program, examine: Examiner, threads: Threads) -> Iterator[Job]:
    def job(value: Any, name: str, _allocate: Any) -> list[Observation]:
        with single_threaded():
            return [examine(lambda: value, name)]

    if program.source.is_endless:
        raise ValueError("the stream has no end; give check a part of it with take(n)")
    log = ErrorLog(2**62)
    items = program.source.open(Sweep(Runner(log, threads), program.epoch_at()))
    others = []
    try:
        while True:
            with witnessed() as witness:  # the log warns of each error that it keeps
                item = next(items, None)
            others += witness.errors
            if item is None:
                break
            yield partial(job, item.value, f"item {item.end - 1}")
    except DataError as error:
        others.append(error)
    yield lambda _: [Observation(error.path, findings=[from_error(error)]) for error in (*log.errors, *others)]


def orphans(pipe: Pipe[Any]) -> Iterator[tuple[str, str]]:
    """The files that its source left out: what each lacks, and its path."""
    source = program_of(pipe).source
    return _orphans(source.listing) if isinstance(source, Planned) else iter(())


def _orphans(listing: Listing) -> Iterator[tuple[str, str]]:
    for inner in listing.parts if isinstance(listing, JoinedListing) else ():
        yield from _orphans(inner)
    if isinstance(listing, TiledListing):
        yield from _orphans(listing.inner)
    for lacks, paths in listing.orphans.items():
        yield from ((lacks, path) for path in paths)
