"""Starting and stopping what a pass runs on."""

import os
import weakref
from collections.abc import Generator
from contextlib import closing, suppress
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

from streamseg._batching.memory import MemoryPool
from streamseg._errors import warn
from streamseg._listings.sequence import lazy_ends
from streamseg._listings.strings import Strings
from streamseg._loading.callers import is_nested
from streamseg._loading.device import Mover
from streamseg._loading.error_log import ErrorLog
from streamseg._loading.executors import Workers
from streamseg._loading.forks import ProcessLock
from streamseg._loading.jobs import Entry, Job, Mode, Task
from streamseg._loading.options import Options
from streamseg._loading.passes import Delivery, deliveries
from streamseg._loading.processes.pool import Processes
from streamseg._loading.program import Program
from streamseg._loading.runner import Runner, Sweep
from streamseg._loading.state import Cursor, why_not_resumable
from streamseg._loading.thread_budget import openmp_libraries
from streamseg._loading.threads import Threads
from streamseg._loading.timeouts import Watchdog
from streamseg._loading.waits import Waits
from streamseg._plan.ranks import Place, find_place
from streamseg._steps.custom import Map
from streamseg._steps.step import Chain


@dataclass(eq=False)
class Run:
    """A pass under way, which has come as far as `cursor`. Once it is stopped, it has no `deliveries`.

    Attributes:
        helpers: The threads that go through the pass in the caller's place, the outermost first.
    """

    cursor: Cursor
    deliveries: Generator[Delivery, None, None] | None
    executor: Workers
    helpers: tuple[Threads, ...]
    process: int = field(default_factory=os.getpid)

    @property
    def is_running(self) -> bool:
        """False also in a forked child, where its workers are the parent's."""
        return self.deliveries is not None and self.process == os.getpid()

    @property
    def is_in_use(self) -> bool:
        """Whether a helper may be waiting for the executor."""
        return any(helper.is_busy for helper in self.helpers)

    def advance(self) -> Delivery | None:
        assert self.deliveries is not None
        if (delivery := next(self.deliveries, None)) is not None:
            self.cursor = Cursor(self.cursor.epoch, delivery.end, delivery.mark)
        return delivery

    def pause(self) -> None:
        """End the workers, but keep what they have made."""
        for helper in self.helpers:
            helper.pause()
        if not self.is_in_use:
            self.executor.pause()


class Engine:
    """What outlives a pass: batch memory, the list of bad samples, and worker processes, which are slow to start.

    Attributes:
        lock: For the one run that all passes of an endless pipe share.
        waits: Those of the latest pass.
    """

    def __init__(self, program: Program, options: Options) -> None:
        self.program, self._options = program, options
        self.errors, self.mover = ErrorLog(program.error_limit), Mover(options.device)
        self.lock, self.waits = ProcessLock(), Waits()
        self._memory = MemoryPool()
        self._idle: Workers | None = None
        self._runs: weakref.WeakSet[Run] = weakref.WeakSet()
        self._endless: Run | None = None
        self._lazy_keys: str | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """For trainers that spawn their ranks. Workers and the list of bad samples stay behind."""
        return Engine, (self.program, self._options)

    def start(self, cursor: Cursor, found: Place | None = None, first: int = 0, every: int = 1) -> Run:
        """Begin a pass that makes this rank's steps `first`, `first + every`, …"""
        program, workers = self.program, self._options.workers
        _check_shares(program, found, workers)
        idle, self._idle = self._idle, None
        executor = idle if idle and idle.is_reusable else self._executor(program.tasks(), workers)
        copier, maker, seconds = Threads(self._memory, min(workers, 1)), Threads(self._memory, 1), self._options.timeout
        watchdog = None if seconds is None else Watchdog(program, executor, maker, seconds)
        in_processes = workers > 0 and self._options.executor != "threads"
        runner, epoch = Runner(self.errors, watchdog or executor, in_processes), program.epoch_at(cursor.epoch)
        sweep = Sweep(runner, epoch, program.place(found), cursor.position, cursor.mark)
        made = deliveries(program, sweep, first, every, renders=workers > 0)
        moved = self.mover.moved(watchdog.timed(made, runner.awaited) if watchdog else made, copier)
        self._runs.add(run := Run(cursor, moved, executor, (copier, maker)))
        return run

    def run_at(self, cursor: Cursor, own: Run | None) -> Run:
        """A run whose next batch follows `cursor`: the one that is under way, if it is there."""
        if (run := self._endless or own) is not None:
            if run.is_running and run.cursor == cursor:
                return run
            self.stop(run)
        if cursor.position and (reason := why_not_resumable(self.program, cursor)):
            raise RuntimeError(f"the pass was ended by an error, close() or a fork, and {reason}; make a new loader")
        run = self.start(cursor)
        self._endless = run if self.program.source.is_endless else None
        return run

    def release(self, run: Run) -> None:
        """End its workers. An endless stream that is hard to open again is kept, to go on with."""
        if not run.is_running:
            return None
        if run is self._endless and (self.program.source.fed or why_not_resumable(self.program, run.cursor)):
            with suppress(RuntimeError):  # a worker process has died
                return run.pause()
        return self.stop(run)

    def stop(self, run: Run, is_complete: bool = False) -> None:
        if not run.is_running:
            return
        executor, _unfinished, run.deliveries = run.executor, run.deliveries, None
        if not is_complete and run.is_in_use:
            executor.interrupt()
        for helper in run.helpers:
            helper.close()
        if is_complete and self._idle is None and executor.is_reusable:
            self._idle = executor
        else:
            executor.close()

    def close(self) -> None:
        for run in list(self._runs):
            self.release(run)
        idle, self._idle, self._memory = self._idle, None, MemoryPool()
        if idle is not None:
            idle.close()

    def lazy_keys(self) -> str:
        """A digest of the first and last key of each sequence that loads lazily. Empty if none is known."""
        if self._lazy_keys is None and (plan := self.program.source.plan) and (ends := lazy_ends(plan.listing)):
            task, epoch = Task(plan.listing.reader, Chain((Map(attrgetter("key")),))), self.program.epoch_at(0)
            job = Job(task, Mode(finishes=False), epoch, [Entry(plan.listing.record(i), i, 0, 0, False) for i in ends])
            # Read where the loader reads, since a file that the sequence opened here would be shared by later forks.
            with closing(self._executor([task], min(self._options.workers, 1))) as executor:
                try:
                    self._lazy_keys = Strings(item.value for item in self._result(executor, job)).digest()
                except TimeoutError:
                    raise
                except Exception:  # a bad sample is reported in its turn, if the pipe holds it at all
                    self._lazy_keys = ""
        return self._lazy_keys or ""

    def _result(self, executor: Workers, job: Job) -> Any:
        if self._options.timeout is None:
            return executor.submit(job)()
        with closing(Threads(self._memory, 1)) as maker:
            watchdog = Watchdog(self.program, executor, maker, self._options.timeout)
            try:
                return watchdog.result_of(lambda: watchdog.submit(job)())
            finally:
                executor.interrupt()

    def _executor(self, tasks: list[Task], workers: int) -> Workers:
        options = self._options
        openmp_libraries()  # the search takes the dynamic loader's lock, which must not be held across a fork
        if options.executor == "threads" or workers == 0:
            return Threads(self._memory, workers, options.prefetch)
        if options.executor == "ray":
            from streamseg._loading.cluster import Cluster

            return Cluster(self.program, tasks, self._memory, workers, options.prefetch)
        return Processes(tasks, workers, options.prefetch, options.start_method, options.timeout is not None)


def _check_shares(program: Program, found: Place | None, workers: int) -> None:
    if program.sharding is None and not is_nested() and (place := found or find_place()).world_size > 1:
        fix = "add .shard(), or .shard(0, 1) if you mean it"
        if program.varies:
            raise ValueError(f"all {place.world_size} ranks would get the same samples with the same draws; {fix}")
        # Rank 0 may validate alone, and any rank may look through the samples. What is left is work done twice.
        if place.rank and (workers or found or any(task.batching for task in program.tasks())):
            raise ValueError(f"all {place.world_size} ranks would read every sample; {fix}")
    if not program.is_stream and (schedule := program.schedule(program.place(found))).length and schedule.count() == 0:
        warn(f"an epoch is empty: its {schedule.length} samples are all dropped as an incomplete step")
