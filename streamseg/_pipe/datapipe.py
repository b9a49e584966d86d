"""The only module that knows torch's IterDataPipe, and how DataLoader treats one."""

from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, TypeVar

from torch.utils.data import get_worker_info

from streamseg._loading.callers import is_fast_forwarding, is_nested, nested, trainer_epoch
from streamseg._loading.engine import Engine
from streamseg._loading.feeds import Fed
from streamseg._loading.loader import Loader
from streamseg._loading.options import Options
from streamseg._loading.program import Program
from streamseg._loading.state import Cursor
from streamseg._plan.keys import derive
from streamseg._plan.ranks import Place
from streamseg._steps.generators import reseed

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


def refuse_hidden_datapipe(name: str) -> None:
    """torch cannot know our names, so it lets a user register one, whose method would then never run."""
    if name in torch_functions() and not is_torchs_own(name):
        raise ValueError(f"{name} is a built-in method, which hides the DataPipe registered as {name!r}; rename yours")


def program_of(pipe: "DataPipe[Any]") -> Program:
    return pipe._program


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
            if (asked := trainer_epoch()) is not None and not program.is_stream:
                iteration.loader.set_epoch(asked.number)
            return iter(iteration.loader)
        place, seed = iteration.place, iteration.shared_seed
        if worker is None:
            iteration.place = None  # DataLoader sets it before each pass; a later plain loop is no part of that
        if program.epoch is None and seed is None and program.varies:
            raise ValueError(
                "this DataLoader cannot reach the pipe, so every pass would be epoch 0; "
                "give it the pipe itself, or choose the epoch with at_epoch"
            )
        if program.epoch is None and place == Place() and program.shuffles and program.place().world_size > 1:
            raise ValueError(
                "without a process group, the ranks' DataLoaders share no seed, so their samples would overlap; "
                "use pipe.loader(), or choose the epoch with at_epoch"
            )
        if program.epoch is None and any(step.follows_epochs for step in program.all_steps()):
            raise ValueError(
                "a DataLoader does not tell a pipe its epoch, which during needs; "
                "use pipe.loader(), or choose the epoch with at_epoch"
            )
        epoch = (seed or 0) if program.epoch is None else program.epoch
        if worker is None:
            return _dataloader_pass(program, epoch, place, 0, 1)
        reseed(
            [task for task in program.tasks() if task.has_user_code or task.after.steps],
            derive(worker.seed, epoch, str(place)),
        )
        return _dataloader_pass(program, epoch, place, worker.id, worker.num_workers)


def _seed_under_trainer(program: Program, seed: int) -> int:
    """Hugging Face's Trainer resumes in mid-epoch by skipping batches, with the shared seed of its first epoch."""
    if (asked := trainer_epoch()) is None:
        return seed
    fix = "give your Trainer the base class ss.interop.TrainerMixin"
    if program.place().world_size > 1:
        raise ValueError(f"the Trainer would shard this pipe a second time, and lose samples; {fix}")
    if asked.workers and asked.is_resumed_midway and program.epoch is None and program.varies:
        raise ValueError(f"the Trainer's workers would resume with another order and other draws; {fix}")
    return seed if asked.workers else asked.number  # workers outlive the frame that names the epoch


def _dataloader_pass(program: Program, epoch: int, place: Place | None, first: int, every: int) -> Iterator[Any]:
    """Worker `first` of `every` makes its steps, unless a source might give each worker other items."""
    if not all(stage.feed.is_repeatable for stage in program.last.stages(beside=True) if isinstance(stage, Fed)):
        if first:
            return iter(())
        every = 1
    found = place if place and place.world_size > 1 else None
    run = Engine(program, Options()).start(Cursor(epoch, 0), found, first, every)
    return (delivery.value for delivery in iter(lambda: nested(run.advance), None))


class DataPipe(_OwnIterator, IterDataPipe[T_co]):
    def __init__(self, program: Program) -> None:
        if not isinstance(program, Program):
            raise TypeError("a pipe starts at a source; for your own items, use ss.sources.samples or stream")
        self._program = program
        self._iteration = _Iteration()

    def set_seed(self, seed: int) -> None:
        """A hook for torch's DataLoader, which shares a new value among its workers at each pass. Use `seed`."""
        if self._program.epoch is None and self._program.varies and is_fast_forwarding():
            raise ValueError(
                "StatefulDataLoader would resume with another order and other draws; "
                "use pipe.loader() and its state_dict, or choose the epoch with at_epoch"
            )
        self._iteration.shared_seed = _seed_under_trainer(self._program, seed)

    def set_shuffle(self, shuffle: bool) -> None:
        """A hook for torch's DataLoader, which cannot change a pipe. Use `shuffle`."""
        if shuffle and not self._program.shuffles:
            raise ValueError("DataLoader(shuffle=True) cannot shuffle a pipe; add .shuffle() to the pipe")

    def apply_sharding(self, num_of_instances: int, instance_id: int) -> None:
        """A hook for torch's DataLoader; a spawned worker has no other way to learn its rank. Use `shard`."""
        worker = get_worker_info()
        world_size = num_of_instances // (1 if worker is None else worker.num_workers)
        self._iteration.place = Place(instance_id % world_size, world_size)
