"""What the library that is calling us will do, where it has no way to say so."""

import os
import sys
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from itertools import islice
from traceback import walk_stack
from types import FrameType
from typing import Any, NamedTuple

from torch.utils.data._utils import worker

_nested_in: ContextVar[int | None] = ContextVar("nested_in", default=None)


def nested(function: Callable[..., Any], *arguments: Any) -> Any:
    """Do a pipe's work. Another pipe that user code iterates in it must not split itself among ranks or workers."""
    token = _nested_in.set(os.getpid())  # a DataLoader that it forks is not inside this call
    try:
        return function(*arguments)
    finally:
        _nested_in.reset(token)


def is_nested() -> bool:
    return _nested_in.get() == os.getpid()


def undivided(function: Callable[..., Any], *arguments: Any) -> Any:
    """Read a user's iterable, as if outside any DataLoader: one that splits itself would be split twice."""
    if (hidden := worker.get_worker_info()) is None:
        return nested(function, *arguments)
    worker._worker_info = None
    try:
        return nested(function, *arguments)
    finally:
        worker._worker_info = hidden


def reads_ahead() -> bool:
    """Whether the loop holds one batch more than it has trained on, as Lightning does if a loader has no length."""
    return not is_nested() and any(frame.f_code.co_qualname == "_PrefetchDataFetcher.__iter__" for frame in _frames())


def is_fast_forwarding() -> bool:
    """Whether a StatefulDataLoader is resuming in mid-epoch, which it does by skipping the first steps of a pass."""
    theirs = (frame for frame in _frames() if frame.f_code.co_qualname.startswith("_Stateful"))
    states = (frame.f_locals.get("next_iter_state") for frame in theirs)
    return any(state and not state.get("_iterator_finished") for state in states)


def counts_rounds() -> bool:
    """Whether mmengine wants a length for training by iterations, where its own endless sampler gives one round's."""
    callers = (frame for frame in _frames() if not frame.f_globals.get("__name__", "").startswith("streamseg."))
    is_theirs = any(frame.f_globals.get("__name__", "").startswith("mmengine.") for frame in islice(callers, 1))
    names = ("IterBasedTrainLoop.run", "Runner._build_param_scheduler")
    return is_theirs and any(frame.f_code.co_qualname in names for frame in _frames())


class TrainerEpoch(NamedTuple):
    number: int
    is_resumed_midway: bool
    workers: int


def trainer_epoch() -> TrainerEpoch | None:
    """The epoch that Hugging Face's Trainer is asking for training batches in, if that is the caller."""
    for frame in () if is_nested() else _frames():
        if frame.f_code.co_qualname == "Trainer.evaluation_loop":
            break
        if frame.f_code.co_qualname == "Trainer._run_epoch" and "epoch_iterator" in frame.f_code.co_varnames:
            names = frame.f_locals
            if names.get("batch_samples") is None:  # later, it is a callback or the model that reads a pipe
                return TrainerEpoch(names["epoch"], names["step"] >= 0, names["self"].args.dataloader_num_workers)
    return None


def _frames() -> Iterator[FrameType]:
    return (frame for frame, _ in walk_stack(sys._getframe(1)))
