"""A pipe's methods are made from steps and from functions of its program, whose signatures and docstrings they take."""

import inspect
from collections.abc import Callable
from types import MethodType
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, overload

from streamseg._loading.program import Program
from streamseg._pipe.building import then
from streamseg._pipe.datapipe import DataPipe, program_of, refuse_hidden_datapipe
from streamseg._pipe.spelling import did_you_mean
from streamseg._steps.step import Step

P = ParamSpec("P")
PipeT = TypeVar("PipeT", bound=DataPipe[Any])
R = TypeVar("R")


class _Method:
    def __init__(self, source: Callable[..., Any], skipped: int, run: Callable[..., Any]) -> None:
        """`run(pipe, *args, **kwargs)` does the work. The first `skipped` parameters of `source` are not the user's."""

        def method(pipe: DataPipe[Any], /, *args: Any, **kwargs: Any) -> Any:
            refuse_hidden_datapipe(method.__name__)
            try:
                signature.bind(*args, **kwargs)
            except TypeError as error:
                unknown = next((name for name in kwargs if name not in signature.parameters), None)
                problem = f"it takes no {unknown!r}{did_you_mean(unknown, signature.parameters)}" if unknown else error
                named = [own for own in signature.parameters.values() if own.kind is own.KEYWORD_ONLY]
                if named and not unknown and "positional" in str(error):
                    problem = f"{error}; give them by name, as in {', '.join(f'{own.name}=' for own in named[:2])}"
                raise TypeError(f"{method.__name__}({', '.join(signature.parameters)}): {problem}") from None
            return run(pipe, *args, **kwargs)

        signature = inspect.Signature(list(inspect.signature(source).parameters.values())[skipped:])
        own = inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY)
        vars(method)["__signature__"] = inspect.Signature([own, *signature.parameters.values()])
        method.__doc__ = source.__doc__
        self._method = method

    def __set_name__(self, owner: type, name: str) -> None:
        self._method.__name__, self._method.__qualname__ = name, f"Pipe.{name}"

    def _bound(self, pipe: object) -> Callable[..., Any]:
        return self._method if pipe is None else MethodType(self._method, pipe)


class Method(_Method, Generic[P]):
    """From a function that gives the next program."""

    def __init__(self, function: Callable[Concatenate[Program, P], Program]) -> None:
        super().__init__(function, 1, lambda pipe, /, *a, **k: type(pipe)(function(program_of(pipe), *a, **k)))

    @overload
    def __get__(self, pipe: None, owner: type) -> Callable[..., Any]: ...

    @overload
    def __get__(self, pipe: PipeT, owner: type) -> Callable[P, PipeT]: ...

    def __get__(self, pipe: object, owner: type) -> Callable[..., Any]:
        return self._bound(pipe)


class StepMethod(Method[P]):
    """From a step's class."""

    def __init__(self, step: Callable[P, Step]) -> None:
        _Method.__init__(self, step, 0, lambda pipe, /, *a, **k: type(pipe)(then(program_of(pipe), step(*a, **k))))


class Splitting(_Method, Generic[P]):
    """From a function that gives several programs."""

    def __init__(self, function: Callable[Concatenate[Program, P], tuple[Program, ...]]) -> None:
        super().__init__(
            function, 1, lambda pipe, /, *a, **k: tuple(map(type(pipe), function(program_of(pipe), *a, **k)))
        )

    def __get__(self, pipe: PipeT, owner: type) -> Callable[P, tuple[PipeT, ...]]:
        return self._bound(pipe)


class Pairing(_Method, Generic[P]):
    """From a function that gives pairs of programs."""

    def __init__(self, function: Callable[Concatenate[Program, P], list[tuple[Program, Program]]]) -> None:
        def run(pipe: Any, /, *args: Any, **kwargs: Any) -> list[tuple[Any, ...]]:
            return [tuple(map(type(pipe), pair)) for pair in function(program_of(pipe), *args, **kwargs)]

        super().__init__(function, 1, run)

    def __get__(self, pipe: PipeT, owner: type) -> Callable[P, list[tuple[PipeT, PipeT]]]:
        return self._bound(pipe)


class Query(_Method, Generic[P, R]):
    """From a function that looks at the program."""

    def __init__(self, function: Callable[Concatenate[Program, P], R]) -> None:
        super().__init__(function, 1, lambda pipe, /, *a, **k: function(program_of(pipe), *a, **k))

    def __get__(self, pipe: object, owner: type) -> Callable[P, R]:
        return self._bound(pipe)
