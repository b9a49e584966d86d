"""Users' own methods: `through`, `functional_pipe`, and torch's functional DataPipes."""

import dataclasses
import inspect
from collections.abc import Callable, Iterable
from functools import partial, update_wrapper
from types import MethodType
from typing import Any, TypeAlias

import numpy as np

from streamseg._arguments import function, integer
from streamseg._loading.program import Program
from streamseg._loading.through import Beside, Inner, Intake, Through
from streamseg._pipe.building import require_few_stages, streamed
from streamseg._pipe.datapipe import DataPipe, ItemsDataPipe, program_of, torch_functions
from streamseg._pipe.ordering import filter as filtered
from streamseg._steps.custom import Map, call_for_value, function_name
from streamseg._steps.draws import Draws
from streamseg._steps.step import Chain

Pipe: TypeAlias = DataPipe[Any]
_registered: dict[str, Callable[..., Any]] = {}


def add_method(name: str, target: Callable[..., Any]) -> None:
    form: Callable[..., Any] = _through_generator if inspect.isgeneratorfunction(target) else _applied
    method = partial(_through_datapipe if inspect.isclass(target) else form, name, target)
    _registered[name] = update_wrapper(method, target, updated=())


def further_method(pipe: Pipe, name: str) -> Any:
    """A user's or torch's, or None."""
    if method := _registered.get(name) or _OWN_FORMS.get(name):
        return MethodType(method, pipe)
    if name not in further_names():
        return None
    made = getattr(made := torch_functions()[name], "__wrapped__", made)  # torch's wrapper cannot be pickled
    return update_wrapper(partial(_through_datapipe, name, made, pipe), made, ("__doc__",), ())


def further_names() -> set[str]:
    return {*_registered, *torch_functions()} - {"sharding_filter"}  # that one would do nothing here


def through(program: Program, fn: Callable[..., Iterable[Any]], rng: bool) -> Program:
    written = f"through({function_name(fn)})"
    if not rng:
        return _through(program, written, lambda intake: fn(iter(intake)))
    ordinal = sum(call.startswith("through(") for call in program.calls)
    return _through(program, written, lambda intake: fn(iter(intake), _generator(intake, ordinal)))


def _through(
    program: Program, written: str, make: Callable[[Intake], Iterable[Any]], *others: Program, **changes: Any
) -> Program:
    if program.batching is None:
        made = streamed(program, written, lambda stream: Through(stream, written, make, others))
        # Like a map, it may undo what bars a later step.
        made = dataclasses.replace(made, chain=Chain(earlier=(*made.chain.earlier, Map(make))))
    else:
        require_few_stages(program, written)
        source, calls = Through(Inner(program), written, make, others), (*program.calls, written)
        kept = {name: getattr(program, name) for name in ("classes", "seed", "epoch", "sharding", "error_limit")}
        made = Program(source, calls, **kept)
    return dataclasses.replace(made, may_have_pixels=True, **changes)


def _generator(intake: Intake, ordinal: int) -> np.random.Generator:
    return Draws(f"{intake.sweep.epoch.name}\0rank{intake.sweep.place.rank}\0through{ordinal}").generator()


def _applied(name: str, fn: Callable[..., Any], pipe: Pipe, /, *args: Any, **kwargs: Any) -> Any:
    if (result := fn(pipe, *args, **kwargs)) is None:
        raise TypeError(f"{name} returned None; return the new pipe, such as pipe.map(...)")
    return result


def _through_generator(name: str, fn: Callable[..., Any], pipe: Pipe, /, *args: Any, **kwargs: Any) -> Any:
    fn(iter(()), *args, **kwargs).close()  # checks the arguments now, and runs nothing
    return type(pipe)(
        _through(program_of(pipe), _written(name, args, kwargs), lambda intake: fn(iter(intake), *args, **kwargs))
    )


def _through_datapipe(name: str, make: Callable[..., Any], pipe: Pipe, /, *args: Any, **kwargs: Any) -> Any:
    """Pipes among the arguments follow the epoch and the rank of this one."""
    others = [program_of(value) for value in (*args, *kwargs.values()) if isinstance(value, DataPipe)]
    program = program_of(pipe)

    def made(own: Iterable[Any], beside: Callable[[Program], Iterable[Any]]) -> Any:
        def fed(value: Any) -> Any:
            is_pipe = isinstance(value, DataPipe)
            return ItemsDataPipe(beside(program_of(value)), program_of(value).length) if is_pipe else value

        return make(ItemsDataPipe(own, program.length), *map(fed, args), **{k: fed(v) for k, v in kwargs.items()})

    if isinstance(made((), lambda _: ()), list | tuple):  # which also checks the arguments now
        raise TypeError(f"{name} makes several DataPipes; a pipe can be used many times, so derive each from it")
    shardings = list(dict.fromkeys(one.sharding for one in (program, *others) if one.sharding is not None))
    if len(shardings) > 1:
        raise ValueError(f"{name} got pipes that are sharded differently; write shard() once, after it")
    limits = [one.error_limit for one in (program, *others) if one.error_limit is not None]
    joined = _through(
        program,
        _written(name, args, kwargs),
        lambda intake: made(intake, partial(Beside, intake=intake)),
        *others,
        sharding=next(iter(shardings), None),
        error_limit=sum(limits) if limits else None,
    )
    return type(pipe)(joined)


def _fork(pipe: Pipe, num_instances: int, buffer_size: int = 1000, copy: str | None = None) -> list[Any]:
    """As torch's `fork`. Each of the pipes reads the source for itself, so nothing is buffered or copied."""
    return [type(pipe)(program_of(pipe)) for _ in range(integer("num_instances", num_instances, 1))]


def _demux(
    pipe: Pipe,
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

    return [type(pipe)(filtered(program_of(pipe), partial(demux, number))) for number in numbers]


_OWN_FORMS: dict[str, Callable[..., Any]] = {"fork": _fork, "demux": _demux}
"""torch's forms share one reading among their results, which no pipe that is iterated alone can do."""


def _written(name: str, args: Iterable[Any], kwargs: dict[str, Any]) -> str:
    def shown(value: Any) -> str:
        if isinstance(value, DataPipe):
            return "..."
        return function_name(value) if callable(value) else f"{value!r:.40}"

    named = (f"{key}={shown(value)}" for key, value in kwargs.items())
    return f"{name}({', '.join([*map(shown, args), *named])})"
