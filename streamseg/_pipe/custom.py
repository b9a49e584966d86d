"""Users' own methods: `through`, `functional_pipe`, and torch's functional DataPipes."""

import dataclasses
import inspect
import keyword
from collections.abc import Callable, Iterable
from functools import partial, update_wrapper
from types import MethodType
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np

from streamseg._arguments import function, integer
from streamseg._loading.program import Program
from streamseg._loading.through import Beside, Inner, Intake, Through
from streamseg._pipe.base import PipeBase
from streamseg._pipe.datapipe import ItemsDataPipe, is_torchs_own, torch_functions
from streamseg._pipe.names import RESERVED
from streamseg._pipe.ordering import OrderMethods
from streamseg._pipe.spelling import unknown_method
from streamseg._steps.custom import Map, call_for_value, function_name
from streamseg._steps.draws import Draws
from streamseg._steps.step import Chain

F = TypeVar("F", bound=Callable[..., Any])
_registered: dict[str, Callable[..., Any]] = {}


def functional_pipe(name: str) -> Callable[[F], F]:
    """A decorator that gives every pipe the method `name`. Registering it again replaces it, as a notebook needs.

    The method's arguments follow the first of what is decorated, which is one of:

    - a function from a pipe to a pipe, as for `apply`;
    - a generator function over the items, as for `through`;
    - a DataPipe class, or any iterable class, whose first argument is its source. It is made anew for each pass.

    If a later release of streamseg or of torch adds a method of that name, yours still is the one that runs.

    Raises:
        ValueError: Pipes have had a method of that name, ours or torch's, since the first release.
    """
    if not isinstance(name, str):
        raise TypeError('functional_pipe takes the method\'s name, as in @ss.functional_pipe("cut_out")')
    if not name.isidentifier() or keyword.iskeyword(name) or name.startswith("_"):
        raise ValueError(f"name must be a Python name that starts with a letter, got {name!r}")
    if name in RESERVED:
        raise ValueError(f"{name} is a built-in method, and is never replaced; choose another name")

    def register(target: F) -> F:
        function("functional_pipe", target)
        if inspect.isclass(target) and not issubclass(target, Iterable):
            raise TypeError(f"{target.__name__} has no __iter__; for work on single samples, register a function")
        form: Callable[..., Any] = _through_generator if inspect.isgeneratorfunction(target) else _applied
        method = partial(_through_datapipe if inspect.isclass(target) else form, name, target)
        _registered[name] = update_wrapper(method, target, updated=())
        return target

    return register


class _LaterMethod:
    """One that came after the first release gives way to a user's of that name.

    So the library's own code calls it through the class, as `Pipe.name(pipe)`.
    """

    def __init__(self, name: str, built_in: Any) -> None:
        self._name, self._built_in = name, built_in

    def __get__(self, pipe: "CustomMethods | None", owner: type) -> Any:
        users = None if pipe is None else _users_method(pipe, self._name)
        return self._built_in.__get__(pipe, owner) if users is None else users


def _users_method(pipe: "CustomMethods", name: str) -> Any:
    if name in _registered:
        return MethodType(_registered[name], pipe)
    return None if is_torchs_own(name) else _torchs_method(pipe, name)


def _torchs_method(pipe: "CustomMethods", name: str) -> Any:
    if name == "sharding_filter" or not (made := torch_functions().get(name)):  # that one would do nothing here
        return None
    made = getattr(made, "__wrapped__", made)  # the class, since torch's wrapper cannot be pickled
    return update_wrapper(partial(_through_datapipe, name, made, pipe), made, ("__doc__",), ())


class CustomMethods(OrderMethods):
    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for name in {name for name in dir(cls) if not name.startswith("_")} - RESERVED:
            if hasattr(member := inspect.getattr_static(cls, name), "__get__"):
                setattr(cls, name, _LaterMethod(name, member))

    if not TYPE_CHECKING:  # to mypy, it would make every misspelt method pass

        def __getattr__(self, name: str) -> Any:
            if name.startswith("_") or hasattr(type(self), name):
                return object.__getattribute__(self, name)  # so that a property's own error is the one raised
            if method := _registered.get(name) or _OWN_FORMS.get(name):
                return MethodType(method, self)
            if method := _torchs_method(self, name):
                return method
            raise unknown_method(name, dir(self))

        def __dir__(self) -> list[str]:
            return [*object.__dir__(self), *_registered, *torch_functions().keys() - {"sharding_filter"}]

    def _through_function(self, fn: Callable[..., Iterable[Any]], rng: bool) -> Self:
        written = f"through({function_name(fn)})"
        if not rng:
            return self._through(written, lambda intake: fn(iter(intake)))
        ordinal = sum(call.startswith("through(") for call in self._program.calls)
        return self._through(written, lambda intake: fn(iter(intake), _generator(intake, ordinal)))

    def _through(self, written: str, make: Callable[[Intake], Iterable[Any]], *others: Program, **changes: Any) -> Self:
        program = self._program
        if program.batching is None:
            streamed = self._streamed(written, lambda stream: Through(stream, written, make, others))._program
            # Like a map, it may undo what bars a later step.
            streamed = dataclasses.replace(streamed, chain=Chain(earlier=(*streamed.chain.earlier, Map(make))))
        else:
            source, calls = Through(Inner(program), written, make, others), (*program.calls, written)
            kept = {name: getattr(program, name) for name in ("classes", "seed", "epoch", "sharding", "error_limit")}
            streamed = Program(source, calls, **kept)
        return self._of(dataclasses.replace(streamed, may_have_pixels=True, **changes))


def _generator(intake: Intake, ordinal: int) -> np.random.Generator:
    return Draws(f"{intake.sweep.epoch.name}\0rank{intake.sweep.place.rank}\0through{ordinal}").generator()


def _applied(name: str, fn: Callable[..., Any], pipe: CustomMethods, /, *args: Any, **kwargs: Any) -> Any:
    if (result := fn(pipe, *args, **kwargs)) is None:
        raise TypeError(f"{name} returned None; return the new pipe, such as pipe.map(...)")
    return result


def _through_generator(name: str, fn: Callable[..., Any], pipe: CustomMethods, /, *args: Any, **kwargs: Any) -> Any:
    fn(iter(()), *args, **kwargs).close()  # checks the arguments now, and runs nothing
    return pipe._through(_written(name, args, kwargs), lambda intake: fn(iter(intake), *args, **kwargs))


def _through_datapipe(name: str, make: Callable[..., Any], pipe: CustomMethods, /, *args: Any, **kwargs: Any) -> Any:
    """Pipes among the arguments follow the epoch and the rank of this one."""
    others = [value._program for value in (*args, *kwargs.values()) if isinstance(value, PipeBase)]
    program = pipe._program

    def made(own: Iterable[Any], beside: Callable[[Program], Iterable[Any]]) -> Any:
        def fed(value: Any) -> Any:
            is_pipe = isinstance(value, PipeBase)
            return ItemsDataPipe(beside(value._program), value._program.length) if is_pipe else value

        return make(ItemsDataPipe(own, program.length), *map(fed, args), **{k: fed(v) for k, v in kwargs.items()})

    if isinstance(made((), lambda _: ()), list | tuple):  # which also checks the arguments now
        raise TypeError(f"{name} makes several DataPipes; a pipe can be used many times, so derive each from it")
    shardings = list(dict.fromkeys(one.sharding for one in (program, *others) if one.sharding is not None))
    if len(shardings) > 1:
        raise ValueError(f"{name} got pipes that are sharded differently; write shard() once, after it")
    limits = [one.error_limit for one in (program, *others) if one.error_limit is not None]
    return pipe._through(
        _written(name, args, kwargs),
        lambda intake: made(intake, partial(Beside, intake=intake)),
        *others,
        sharding=next(iter(shardings), None),
        error_limit=sum(limits) if limits else None,
    )


def _fork(pipe: CustomMethods, num_instances: int, buffer_size: int = 1000, copy: str | None = None) -> list[Any]:
    """As torch's `fork`. Each of the pipes reads the source for itself, so nothing is buffered or copied."""
    return [pipe._of(pipe._program) for _ in range(integer("num_instances", num_instances, 1))]


def _demux(
    pipe: CustomMethods,
    num_instances: int,
    classifier_fn: Callable[[Any], int | None],
    drop_none: bool = False,
    buffer_size: int = 1000,
) -> list[Any]:
    """As torch's `demux`. Each of the pipes is a `filter`, so nothing is buffered."""
    numbers = range(integer("num_instances", num_instances, 1))
    function("demux", classifier_fn)

    def demux(number: int, item: Any) -> bool:
        found = classifier_fn(item) if drop_none else call_for_value(classifier_fn, item)
        if found is not None and found not in numbers:
            raise ValueError(f"{function_name(classifier_fn)} returned {found!r}; expected 0 to {len(numbers) - 1}")
        return found == number

    return [pipe.filter(partial(demux, number)) for number in numbers]


_OWN_FORMS: dict[str, Callable[..., Any]] = {"fork": _fork, "demux": _demux}
"""torch's forms share one reading among their results, which no pipe that is iterated alone can do."""


def _written(name: str, args: Iterable[Any], kwargs: dict[str, Any]) -> str:
    def shown(value: Any) -> str:
        if isinstance(value, PipeBase):
            return "..."
        return function_name(value) if callable(value) else f"{value!r:.40}"

    named = (f"{key}={shown(value)}" for key, value in kwargs.items())
    return f"{name}({', '.join([*map(shown, args), *named])})"
