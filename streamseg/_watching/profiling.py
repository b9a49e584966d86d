"""Measuring a pipe."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from itertools import count, islice, repeat
from time import perf_counter
from typing import Any, Literal

from numba.core import event

from streamseg._arguments import integer, positive
from streamseg._loading.cores import default_workers
from streamseg._loading.loader import Loader
from streamseg._loading.options import Options
from streamseg._loading.passes import one_pass
from streamseg._loading.program import Program
from streamseg._plan.ranks import Place, Sharding
from streamseg._structures.batch import Batch
from streamseg._structures.sample import Sample
from streamseg._watching.profile import Profile
from streamseg._watching.stopwatch import Stopwatch
from streamseg._watching.watching import WatchedRunner

_LEAST_STEPS = 2


def profile(
    program: Program,
    workers: int | Sequence[int] | None = None,
    *,
    executor: Literal["threads", "processes"] = "threads",
    seconds: float = 1.0,
) -> Profile:
    """Run the pipe, and measure each stage's time, what is fused, the throughput and the share of padding.

    Args:
        workers: The worker counts whose throughput to measure. The default is 0, then 1, 2, 4, … up to
            `loader`'s default.
        executor: As in `loader`.
        seconds: How long to measure the stages, and then each worker count.
    """
    seconds = positive("seconds", seconds)
    options = [Options(number, executor) for number in _worker_counts(workers)]
    stopwatch = _time_stages(program, seconds)
    per_step = stopwatch.samples / stopwatch.steps
    throughput = {one.workers: _throughput(program, one, seconds, per_step) for one in options}
    return Profile(stopwatch.stages(), throughput, executor, stopwatch.padding(), stopwatch.samples)


def _worker_counts(workers: int | Sequence[int] | None) -> list[int]:
    if workers is None:
        most = default_workers()
        return sorted({0, most, *(1 << power for power in range(most.bit_length()))})
    return sorted({integer("workers", n, 0) for n in (workers if isinstance(workers, Iterable) else [workers])})


def _chained(epochs: Iterable[Iterable[Any]]) -> Iterator[Any]:
    for epoch in epochs:
        is_empty = True
        for value in epoch:
            is_empty = False
            yield value
            del value  # so that its memory is used again, as in a training loop
        if is_empty:
            raise ValueError("the pipe is empty, so there is nothing to measure")


def _time_stages(program: Program, seconds: float) -> Stopwatch:
    stopwatch = Stopwatch()
    runner = WatchedRunner(program, stopwatch)
    epochs = count() if program.epoch is None else repeat(program.epoch)
    render = _rendered if stopwatch.has_batches else stopwatch.stage("render", _rendered)
    with event.install_recorder("numba:compiler_lock") as compiling:
        values, is_first = _chained(one_pass(program, epoch, runner=runner) for epoch in epochs), True
        while stopwatch.seconds < seconds or stopwatch.steps < _LEAST_STEPS:
            stopwatch.measure(lambda: render(next(values)))
            # The first step imports and opens things, and any step may meet a kernel that is not compiled yet.
            stopwatch.end_step(counts=not (is_first or compiling.buffer))
            is_first = False
            compiling.buffer.clear()
    return stopwatch


def _rendered(value: Any) -> Any:
    """An unbatched sample is rendered, as a worker would render it."""
    return value.rendered() if isinstance(value, Sample) else value


def _throughput(program: Program, options: Options, seconds: float, per_step: float) -> float:
    """Workers finish their steps in waves, so whole waves are timed, after the first."""

    def size(value: Any) -> float:
        return len(value) if isinstance(_rendered(value), Batch) else per_step

    wave, samples = max(options.workers, 1), 0.0
    program = dataclasses.replace(program, sharding=program.sharding or Sharding(Place(), "pad"))  # one rank may look
    with Loader[Any](program, options) as loader:
        sizes = map(size, _chained(repeat(loader)))
        sum(islice(sizes, wave))
        start, waves = perf_counter(), 0
        while (elapsed := perf_counter() - start) < seconds or waves < _LEAST_STEPS:
            samples, waves = samples + sum(islice(sizes, wave)), waves + 1
    return samples / elapsed
