"""The loader: where a training loop is in its data."""

import weakref
from collections.abc import Mapping
from time import perf_counter
from typing import Any, Generic, NamedTuple, Self, TypeVar

from torchdata.nodes import BaseNode

from streamseg._arguments import integer
from streamseg._errors import DataError, warn
from streamseg._loading import state
from streamseg._loading.engine import Engine, Options, Run
from streamseg._loading.passes import Cursor
from streamseg._loading.program import Program
from streamseg._loading.waits import Waits
from streamseg._structures.shown import with_classes

T_co = TypeVar("T_co", covariant=True)
_PEEK_STEPS = 2
_CANNOT_RESUME = "cannot_resume"


class _Sampler(NamedTuple):
    loader: "Loader[Any]"

    def set_epoch(self, epoch: int) -> None:
        self.loader.set_epoch(epoch)


class Loader(Generic[T_co]):
    """Runs a pipe; `Pipe.loader` makes one. Each complete pass is the next epoch.

    It is deliberately no DataLoader, so that trainers do not shard it a second time.
    """

    batch_sampler = None
    """Lightning reads this wherever it finds a `sampler`."""

    def __init__(self, program: Program, options: Options) -> None:
        self._program, self._options = program, options
        self._engine = Engine(program, options)
        self._cursor = Cursor(program.epoch or 0, 0)
        self._is_loaded = False
        self._jumps = 0
        self._passes: weakref.WeakSet[Pass[T_co]] = weakref.WeakSet()
        self._paused: Run | None = None
        self._waits = Waits()

    def __iter__(self) -> "Pass[T_co]":
        """Nothing starts, and nothing changes, until the first batch is asked for."""
        return Pass(self)

    def __len__(self) -> int:
        """Steps in a whole epoch, the same on every rank. An endless pipe or a stream raises TypeError."""
        return self._program.length()

    def __getstate__(self) -> tuple[Program, Options, Cursor, bool]:
        """For trainers that spawn their ranks. Workers and the list of bad samples stay behind."""
        return self._program, self._options, self._cursor, self._is_loaded

    def __setstate__(self, pickled: tuple[Program, Options, Cursor, bool]) -> None:
        Loader.__init__(self, *pickled[:2])
        self._cursor, self._is_loaded = pickled[2:]

    def __bool__(self) -> bool:
        return True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Loader(epoch={self._cursor.epoch}, position={self._cursor.position})"

    @property
    def epoch(self) -> int:
        """The epoch that the next batch belongs to."""
        return self._cursor.epoch

    @property
    def errors(self) -> list[DataError]:
        """The bad samples that `replace_errors` has met on this rank."""
        return self._engine.errors.errors

    @property
    def waits(self) -> Waits:
        """How long the loop has waited for batches in the latest pass. Print it, or log its `share` or `seconds`."""
        return self._waits

    @property
    def sampler(self) -> _Sampler:
        """Offers `set_epoch` where Lightning, and scripts written for DistributedSampler, look for it."""
        return _Sampler(self)

    def set_epoch(self, epoch: int) -> None:
        """Go to the start of `epoch`. The current epoch keeps its position. Endless and pinned pipes ignore this."""
        epoch = integer("epoch", epoch, 0)
        if epoch != self._cursor.epoch and self._program.epoch is None and not self._program.source.is_endless:
            self._jump(Cursor(epoch, 0))

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch handed out: a few JSON-safe values, the same on every rank."""
        return state.save(self._program, self._cursor)

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Go on from `state_dict`, on any number of workers and ranks and at any batch size.

        Raises:
            ValueError: The state comes from another data set, order or seed.
        """
        self._jump(state.load(self._program, state_dict))

    def close(self) -> None:
        """End all workers and free their memory. The position is kept, and iterating starts them again."""
        for running in list(self._passes):
            running.stop()
        self._engine.close()

    def _jump(self, cursor: Cursor) -> None:
        self._cursor, self._is_loaded, self._paused = cursor, True, None
        self._jumps += 1

    def _starting_point(self) -> Cursor:
        program, (epoch, position, _) = self._program, self._cursor
        if self._is_loaded or program.source.is_endless:
            return self._cursor
        plan = program.source.plan
        if plan and plan.order.shuffles and position > _PEEK_STEPS * program.size * program.place().world_size:
            warn(
                f"epoch {epoch} was left after {position} samples and now starts again in the same order; "
                "call set_epoch for a new order, or use repeat() to go on where you stopped"
            )
        return Cursor(epoch, 0)


class Pass(BaseNode, Generic[T_co]):  # type: ignore[misc]
    """A loader's iterator, and a `torchdata.nodes` node: `reset` begins another pass."""

    def __init__(self, loader: Loader[T_co]) -> None:
        self._run: Run | None = None
        super().__init__()
        self._loader = loader
        self._cursor: Cursor | None = None
        self._jumps = 0
        self._is_over = False
        self._waits = Waits()
        loader._passes.add(self)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> T_co:
        value: T_co = super().__next__()
        return value

    def __del__(self) -> None:
        self.stop()

    def reset(self, initial_state: dict[str, Any] | None = None) -> None:
        super().reset(initial_state)
        self.stop()
        self._cursor, self._is_over, self._waits = None, False, Waits()
        if initial_state is not None:
            if _CANNOT_RESUME in initial_state:
                raise TypeError(initial_state[_CANNOT_RESUME])
            self._loader.load_state_dict(initial_state)

    def get_state(self) -> dict[str, Any]:
        # Nodes that prefetch take snapshots unasked, so a stream refuses only when one is loaded.
        if reason := state.why_not_resumable(self._loader._program, self._loader._cursor):
            return {_CANNOT_RESUME: reason}
        loader = self._loader
        is_fresh = self._cursor is None and not loader._is_loaded and not loader._program.source.is_endless
        return state.save(loader._program, Cursor(loader.epoch, 0) if is_fresh else loader._cursor)

    def next(self) -> T_co:
        if self._is_over:
            raise StopIteration
        loader, asked = self._loader, perf_counter()
        run, cursor = self._running()
        try:
            delivery = next(run.deliveries, None)
        except BaseException:
            self._run = None
            loader._engine.stop(run)
            raise
        loader._is_loaded = False
        if delivery is None or delivery.is_last:
            self._run, self._is_over = None, True
            loader._cursor = Cursor(cursor.epoch + (loader._program.epoch is None), 0)
            loader._engine.stop(run, is_complete=True)
            if delivery is None:
                raise StopIteration
        else:
            loader._cursor = self._cursor = Cursor(cursor.epoch, delivery.end, delivery.mark)
        value: T_co = with_classes(delivery.value, loader._program.classes)
        loader._waits = self._waits
        self._waits._count(asked)
        return value

    def stop(self) -> None:
        """End the workers. The next batch starts them again at this pass's position."""
        run, self._run = self._run, None
        if run is None:
            return
        loader = self._loader
        source = loader._program.source
        is_hard_to_reopen = source.fed or state.why_not_resumable(loader._program, loader._cursor)
        if source.is_endless and is_hard_to_reopen and self._jumps == loader._jumps:
            run.pause()  # kept to go on with
            loader._paused = run
        else:
            loader._engine.stop(run)

    def _running(self) -> tuple[Run, Cursor]:
        loader = self._loader
        is_endless = loader._program.source.is_endless
        if self._cursor is None or self._jumps != loader._jumps or (is_endless and self._cursor != loader._cursor):
            self.stop()
            self._cursor, self._jumps = loader._starting_point(), loader._jumps
        if self._run is None:
            if is_endless:  # all its iterators share one position
                for other in list(loader._passes):
                    other.stop()
            self._run, loader._paused = loader._paused, None
        if self._run is None:
            if self._cursor.position and (reason := state.why_not_resumable(loader._program, self._cursor)):
                raise RuntimeError(f"the pass was ended by an error or by close(), and {reason}; make a new loader")
            self._run = loader._engine.start(self._cursor)
        return self._run, self._cursor
