"""The only module that knows torch's IterDataPipe, and how DataLoader treats one."""

from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from torch.utils.data import get_worker_info

from streamseg._errors import warn
from streamseg._loading.engine import Engine, Options
from streamseg._loading.loader import Loader
from streamseg._loading.passes import Cursor
from streamseg._loading.program import Program
from streamseg._loading.streams import is_nested, nested
from streamseg._plan.ranks import Place

if TYPE_CHECKING:  # IterDataPipe's __getattr__ would make every misspelt method pass
    from torch.utils.data import IterableDataset as IterDataPipe
else:
    from torch.utils.data import IterDataPipe

T_co = TypeVar("T_co", covariant=True)


def torch_functions() -> dict[str, Callable[..., Any]]:
    """All that `functional_datapipe` has registered, by name."""
    functions: dict[str, Callable[..., Any]] = IterDataPipe.functions  # type: ignore[attr-defined]
    return functions


def is_torchs_own(name: str) -> bool:
    made = getattr(torch_functions().get(name), "__wrapped__", None)
    return made is not None and made.__module__.startswith("torch.")


class _Items:
    """Its `__iter__` stands outside the DataPipe's class body, as `_OwnIterator`'s does."""

    def __init__(self, items: Iterable[Any], length: Callable[[], int]) -> None:
        self._items, self._length = items, length

    def __iter__(self) -> Iterator[Any]:
        return iter(self._items)

    def __len__(self) -> int:
        return self._length()


class ItemsDataPipe(_Items, IterDataPipe[Any]):
    """What a user's DataPipe gets as its source."""


class _Iteration:
    """What changes when a pipe is iterated. It is no collection, so DataLoader's graph walk skips it."""

    def __init__(self) -> None:
        self.loader: Loader[Any] | None = None
        self.shared_seed: int | None = None
        self.place: Place | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _Iteration, ()


class _Worker(NamedTuple):
    id: int
    num_workers: int


class _OwnIterator:
    """torch wraps an `__iter__` that it finds in a DataPipe's class body, and then allows one iterator only."""

    _program: Program
    _iteration: _Iteration

    def __iter__(self) -> Iterator[Any]:
        program, iteration = self._program, self._iteration
        worker = None if is_nested() else get_worker_info()
        if worker is None and iteration.place is None:
            if iteration.loader is None:
                iteration.loader = Loader(program, Options())
            return iter(iteration.loader)
        place, seed = iteration.place, iteration.shared_seed
        if worker is None:
            iteration.place = None  # DataLoader sets it before each pass; a later plain loop is no part of that
        plan, fed = program.source.plan, program.source.fed
        if program.epoch is None and ((plan and plan.order.shuffles) or (fed and fed.buffer)):
            if seed is None:
                warn("this DataLoader cannot reach the pipe, so every pass is epoch 0; give it the pipe itself")
            elif place == Place() and program.place().world_size > 1:
                warn(
                    "without a process group, ranks' DataLoaders share no seed and may overlap; use at_epoch or loader"
                )
        epoch = (seed or 0) if program.epoch is None else program.epoch
        return _dataloader_pass(
            program, epoch, place, _Worker(worker.id, worker.num_workers) if worker else _Worker(0, 1)
        )


def _dataloader_pass(program: Program, epoch: int, place: Place | None, worker: _Worker) -> Iterator[Any]:
    found = place if place and place.world_size > 1 else None
    run = Engine(program, Options()).start(Cursor(epoch, 0), found, worker.id, worker.num_workers)
    return (delivery.value for delivery in iter(lambda: nested(next, run.deliveries, None), None))


class DataPipe(_OwnIterator, IterDataPipe[T_co]):
    def __init__(self, program: Program) -> None:
        if not isinstance(program, Program):
            raise TypeError("a pipe starts at a source; for your own items, use ss.sources.samples or stream")
        self._program = program
        self._iteration = _Iteration()

    def set_seed(self, seed: int) -> None:
        """A hook for torch's DataLoader, which shares a new value among its workers at each pass. Use `seed`."""
        self._iteration.shared_seed = seed

    def apply_sharding(self, num_of_instances: int, instance_id: int) -> None:
        """A hook for torch's DataLoader; a spawned worker has no other way to learn its rank. Use `shard`."""
        worker = get_worker_info()
        world_size = num_of_instances // (1 if worker is None else worker.num_workers)
        self._iteration.place = Place(instance_id % world_size, world_size)
