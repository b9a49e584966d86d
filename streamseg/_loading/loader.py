"""The loader, and its iterators."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from time import perf_counter
from typing import Any, Generic, NamedTuple, Self, TypeVar

from torchdata.nodes import BaseNode

from streamseg._arguments import integer
from streamseg._errors import DataError
from streamseg._loading import state
from streamseg._loading.callers import counts_rounds, reads_ahead
from streamseg._loading.engine import Engine, Run
from streamseg._loading.forks import ProcessLock
from streamseg._loading.options import Options
from streamseg._loading.passes import Delivery
from streamseg._loading.position import Position, Visit
from streamseg._loading.program import Program
from streamseg._loading.state import Cursor
from streamseg._loading.waits import Waits, count_wait
from streamseg._plan.order import one_round
from streamseg._plan.ranks import find_place
from streamseg._structures.shown import with_classes

T_co = TypeVar("T_co", covariant=True)
_CANNOT_RESUME = "cannot_resume"


class _Sampler(NamedTuple):
    loader: "Loader[Any]"

    def set_epoch(self, epoch: int) -> None:
        self.loader.set_epoch(epoch)


class _Dataset:
    def __init__(self, program: Program) -> None:
        self._program = program
        known = {"classes": program.classes.names, "palette": program.classes.palette}
        self.metainfo = {name: value for name, value in known.items() if value}

    def __len__(self) -> int:
        if self._program.sharding is None and find_place().world_size > 1:
            raise TypeError("each rank reads every sample, so their results cannot be gathered; add .shard()")
        return self._program.schedule(self._program.place()).samples()


class Loader(Generic[T_co]):
    """Runs a pipe; `Pipe.loader` makes one. Each pass that is more than a peek is the next epoch.

    It is deliberately no DataLoader, so that trainers do not shard it a second time.
    """

    batch_sampler = None
    """Lightning reads this wherever it finds a `sampler`."""

    def __init__(self, program: Program, options: Options) -> None:
        first = Cursor(program.epoch or 0, 0)
        self._engine, self._position = Engine(program, options), Position(program, first, first)

    def __iter__(self) -> "Pass[T_co]":
        """Nothing starts, and nothing changes, until the first batch is asked for."""
        return Pass(self._engine, self._position)

    def __len__(self) -> int:
        """Steps in a whole epoch, the same on every rank. An endless pipe or a stream raises TypeError."""
        program = self._engine.program
        if program.source.is_endless and (plan := program.source.plan) and not program.is_stream and counts_rounds():
            one = replace(program.schedule(program.place()), length=one_round(plan.order).length)
            return one.count() or program.length()
        return program.length()

    def __bool__(self) -> bool:
        return True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Loader(epoch={self.epoch}, position={self._position.cursor.position})"

    @property
    def epoch(self) -> int:
        """The epoch of the latest pass. It moves on as the last batch is handed out."""
        return self._position.cursor.epoch

    @property
    def errors(self) -> list[DataError]:
        """The bad samples that `replace_errors` has met on this rank."""
        return self._engine.errors.errors

    @property
    def waits(self) -> Waits:
        """How long the loop has waited for batches in the latest pass. Print it, or log its `share` or `seconds`."""
        return self._engine.waits

    @property
    def sampler(self) -> _Sampler:
        """Offers `set_epoch` where Lightning, and scripts written for DistributedSampler, look for it."""
        return _Sampler(self)

    @property
    def dataset(self) -> _Dataset:
        """For mmengine's runner. Its `len` counts an epoch's samples on all ranks, and `metainfo` names the classes."""
        return _Dataset(self._engine.program)

    def set_epoch(self, epoch: int) -> None:
        """Go to the start of `epoch`. The current epoch keeps its position. Endless and pinned pipes ignore this."""
        self._position.choose_epoch(integer("epoch", epoch, 0))

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch handed out: a few JSON-safe values, the same on every rank."""
        return state.save(self._engine.program, self._position.to_save, self._engine.lazy_keys)

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Go on from `state_dict`, on any number of workers and ranks and at any batch size.

        Raises:
            ValueError: The state comes from another data set, order or seed.
        """
        self._position.jump(state.load(self._engine.program, state_dict, self._engine.lazy_keys))

    def close(self) -> None:
        """End all workers and free their memory. The position is kept, and iterating starts them again."""
        self._engine.close()


class Pass(BaseNode, Generic[T_co]):  # type: ignore[misc]
    """A loader's iterator, and a `torchdata.nodes` node: `reset` begins another pass. Threads may share it."""

    def __init__(self, engine: Engine, position: Position) -> None:
        self._run: Run | None = None
        self._handed_out = 0.0
        super().__init__()
        self._engine, self._position = engine, position
        self._lock = engine.lock if engine.program.source.is_endless else ProcessLock()
        self.reset()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> T_co:
        asked = perf_counter()
        with self._lock.own:
            if self._is_over or (delivery := self._advance()) is None:
                self._position.catch_up()
                raise StopIteration
            self._engine.waits, self._handed_out = self._waits, count_wait(self._waits, self._handed_out, asked)
        value: T_co = with_classes(delivery.value, self._engine.program.classes)
        return value

    def __del__(self, is_exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        if not is_exiting():  # by then the workers have ended, and modules are half gone
            self._let_go()

    def set_epoch(self, epoch: int) -> None:
        self._position.choose_epoch(integer("epoch", epoch, 0))

    def reset(self, initial_state: dict[str, Any] | None = None) -> None:
        super().reset(initial_state)
        self._let_go()
        self._engine.mover.note_caller()
        self._visit: Visit | None = None
        self._is_over, self._waits = False, Waits()
        if initial_state is not None:
            if _CANNOT_RESUME in initial_state:
                raise TypeError(initial_state[_CANNOT_RESUME])
            self._position.jump(state.load(self._engine.program, initial_state, self._engine.lazy_keys))

    def get_state(self) -> dict[str, Any]:
        """After the last item it is still in that epoch, as the node itself is until `reset`."""
        visit, program = self._visit, self._engine.program
        cursor = visit.cursor if visit and self._position.holds(visit) else self._position.start
        # Nodes that prefetch take snapshots unasked, so a stream refuses only when one is loaded.
        if reason := state.why_not_resumable(program, cursor):
            return {_CANNOT_RESUME: reason}
        return state.save(program, cursor, self._engine.lazy_keys)

    def next(self) -> T_co:
        return next(self)

    def _advance(self) -> Delivery | None:
        engine, position = self._engine, self._position
        if (visit := self._visit) is None or not position.holds(visit):
            visit = self._visit = position.begin(visit.reads_ahead if visit else reads_ahead())
        run = self._run = engine.run_at(visit.cursor, self._run)
        try:
            if (delivery := run.advance()) is not None:
                position.step(visit, run.cursor)
        except BaseException:
            engine.stop(run)
            raise
        if delivery is None or delivery.is_last:
            self._is_over = True
            position.finish(visit)
            engine.stop(run, is_complete=True)
        return delivery

    def _let_go(self) -> None:
        run, self._run = self._run, None
        # The garbage collector may call this in a worker, which the lock's holder is waiting for.
        if run is not None and self._lock.own.acquire(blocking=False):
            try:
                self._engine.release(run)
            finally:
                self._lock.own.release()
