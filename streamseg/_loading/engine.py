"""Starting and stopping what a pass runs on."""

import multiprocessing
import sys
from collections.abc import Generator
from dataclasses import dataclass
from typing import Literal

import torch

from streamseg._arguments import integer, option
from streamseg._batching.memory import MemoryPool
from streamseg._errors import warn
from streamseg._loading.device import to_cuda, to_device
from streamseg._loading.error_log import ErrorLog
from streamseg._loading.executors import Threads, call_job
from streamseg._loading.fetching import fetch_for
from streamseg._loading.passes import Cursor, Delivery, Route, epoch_name, job_runner, planned_pass, stream_pass
from streamseg._loading.processes.pool import Processes
from streamseg._loading.program import Program
from streamseg._loading.streams import Planned
from streamseg._plan.ranks import Place, find_place

StartMethod = Literal["fork", "spawn", "forkserver"]


@dataclass(frozen=True)
class Options:
    """The arguments of `Pipe.loader`. They change speed and device, never content."""

    workers: int = 0
    executor: Literal["threads", "processes"] = "threads"
    device: torch.device | None = None
    prefetch: int = 2
    start_method: StartMethod | None = None

    def __post_init__(self) -> None:
        integer("workers", self.workers, 0)
        integer("prefetch", self.prefetch, 1)
        option("executor", self.executor, ("threads", "processes"))
        option("start_method", self.start_method, (None, *multiprocessing.get_all_start_methods()))
        if self.start_method is not None and self.executor != "processes":
            raise ValueError("start_method needs executor='processes'")
        if self.executor == "processes" and sys.platform == "win32":
            raise ValueError("executor='processes' needs Linux or macOS; use threads")


@dataclass
class Run:
    """A pass under way."""

    deliveries: Generator[Delivery, None, None]
    executor: Threads | Processes
    copier: Threads

    def pause(self) -> None:
        """End a stream's threads, but keep what they have made."""
        self.copier.pause()
        if isinstance(self.executor, Threads):
            self.executor.pause()


class Engine:
    """What outlives a pass: batch memory, the list of bad samples, and worker processes, which are slow to start."""

    def __init__(self, program: Program, options: Options) -> None:
        self._program, self._options = program, options
        self.errors = ErrorLog(program.error_limit)
        self._memory = MemoryPool()
        self._idle: Processes | None = None

    def start(self, cursor: Cursor, found: Place | None = None, first: int = 0, every: int = 1) -> Run:
        """Begin a pass that makes this rank's steps `first`, `first + every`, …"""
        program, options, source = self._program, self._options, self._program.source
        if program.sharding is None and (world_size := (found or find_place()).world_size) > 1:
            warn(f"each of the {world_size} ranks will read every sample; add .shard(), or .shard(0, 1) if you mean it")
        place = program.place(found)
        if isinstance(source, Planned):
            executor = self._executor(source)
            schedule = program.schedule(place)
            if schedule.count() == 0 and schedule.length:
                warn(f"an epoch is empty: its {schedule.length} samples are all dropped as an incomplete step")
            shares = schedule.shares(cursor.position, first, every)
            name, fetch = epoch_name(program, cursor.epoch), fetch_for(source.listing, program.chain)
            deliveries = planned_pass(source, name, shares, executor, self.errors, fetch)
        else:
            executor = Threads(call_job, self._memory, options.workers, options.prefetch)
            deliveries = stream_pass(program, cursor, Route(place, first, every), executor, self.errors)
        copier = Threads(call_job, self._memory, min(options.workers, 1), prefetch=1)
        if (device := options.device) is not None:
            deliveries = to_cuda(deliveries, device, copier) if device.type == "cuda" else to_device(deliveries, device)
        return Run(deliveries, executor, copier)

    def stop(self, run: Run, is_complete: bool = False) -> None:
        executor = run.executor
        if isinstance(executor, Processes) and not is_complete and self._options.device is not None:
            executor.interrupt()  # the copier may be waiting for one of them
        run.copier.close()
        if isinstance(executor, Processes) and is_complete and self._idle is None:
            self._idle = executor
        else:
            executor.close()

    def close(self) -> None:
        idle, self._idle, self._memory = self._idle, None, MemoryPool()
        if idle is not None:
            idle.close()

    def _executor(self, source: Planned) -> Threads | Processes:
        options = self._options
        work = job_runner(self._program, source, renders=options.workers > 0)
        if options.executor == "threads" or options.workers == 0:
            return Threads(work, self._memory, options.workers, options.prefetch)
        idle, self._idle = self._idle, None
        if idle is not None and idle.is_alive:
            return idle
        return Processes(work, options.workers, options.prefetch, options.start_method)
