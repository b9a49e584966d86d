"""The arguments of `Pipe.loader`."""

import multiprocessing
import sys
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Literal, get_args

import torch

from streamseg._arguments import integer, number, option, positive
from streamseg._errors import missing_extra

ExecutorName = Literal["threads", "processes", "ray"]
StartMethod = Literal["fork", "spawn", "forkserver"]
_MOST_AHEAD = 4096
_LONGEST_TIMEOUT = 1_000_000


@dataclass(frozen=True)
class Options:
    """They change speed and device, never content."""

    workers: int = 0
    executor: ExecutorName = "threads"
    device: torch.device | None = None
    prefetch: int = 2
    start_method: StartMethod | None = None
    timeout: float | None = None

    def __post_init__(self) -> None:
        ahead = max(integer("workers", self.workers, 0), 1) * integer("prefetch", self.prefetch, 1)
        if ahead > _MOST_AHEAD:
            raise ValueError(
                f"workers={self.workers} and prefetch={self.prefetch} would hold {ahead:,} batches in memory, "
                f"past the limit of {_MOST_AHEAD:,}; a prefetch of 2 to 8 keeps a worker busy"
            )
        option("executor", self.executor, get_args(ExecutorName))
        option("start_method", self.start_method, (None, *multiprocessing.get_all_start_methods()))
        if self.start_method is not None and self.executor != "processes":
            raise ValueError("start_method needs executor='processes'")
        if self.executor == "processes" and sys.platform == "win32":
            raise ValueError("executor='processes' needs Linux or macOS; use threads")
        if self.executor == "ray" and find_spec("ray") is None:
            raise ImportError(f"executor='ray' needs Ray; {missing_extra('ray', 'ray')}")
        if self.timeout is not None:
            number("timeout", positive("timeout", self.timeout), 0, _LONGEST_TIMEOUT)
            if not self.workers:
                raise ValueError("timeout needs at least one worker, since the caller's own thread cannot be left")
