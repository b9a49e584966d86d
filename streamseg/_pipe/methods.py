"""A pipe's methods are made from steps and from functions of its program, whose signatures and docstrings they take."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable
from types import MethodType
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, overload

from streamseg._lazy import Deferred
from streamseg._loading.program import Program
from streamseg._pipe.building import then
from streamseg._pipe.datapipe import DataPipe, program_of, refuse_hidden_datapipe
from streamseg._pipe.spelling import did_you_mean
from streamseg._steps.step import Step

P = ParamSpec("P")
PipeT = TypeVar("PipeT", bound=DataPipe[Any])
R = TypeVar("R")


class _Method(ABC):
    _skipped = 1
    """How many of its source's first parameters are not the user's."""

    def __init__(self, source: Callable[..., Any] | Deferred) -> None:
        self._source = source

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    @abstractmethod
    def _run(self, source: Any, pipe: Any, args: Any, kwargs: Any) -> Any: ...

    def _bound(self, pipe: object) -> Callable[..., Any]:
        method: Callable[..., Any] = vars(self).get("_method") or vars(self).setdefault("_method", self._made())
        return method if pipe is None else MethodType(method, pipe)

    def _made(self) -> Callable[..., Any]:
        def method(pipe: DataPipe[Any], /, *args: Any, **kwargs: Any) -> Any:
            refuse_hidden_datapipe(self._name)
            try:
                signature.bind(*args, **kwargs)
            except TypeError as error:
                unknown = next((name for name in kwargs if name not in signature.parameters), None)
                problem = f"it takes no {unknown!r}{did_you_mean(unknown, signature.parameters)}" if unknown else error
                named = [own for own in signature.parameters.values() if own.kind is own.KEYWORD_ONLY]
                if named and not unknown and "positional" in str(error):
                    problem = f"{error}; give them by name, as in {', '.join(f'{own.name}=' for own in named[:2])}"
                raise TypeError(f"{self._name}({', '.join(signature.parameters)}): {problem}") from None
            return self._run(source, pipe, args, kwargs)

        source = self._source.load() if isinstance(self._source, Deferred) else self._source
        signature = inspect.Signature(list(inspect.signature(source).parameters.values())[self._skipped :])
        own = inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY)
        vars(method)["__signature__"] = inspect.Signature([own, *signature.parameters.values()])
        method.__name__, method.__qualname__, method.__doc__ = self._name, f"Pipe.{self._name}", source.__doc__
        return method


class Method(_Method, Generic[P]):
    """From a function that gives the next program."""

    def __init__(self, function: Callable[Concatenate[Program, P], Program]) -> None:
        super().__init__(function)

    def _run(self, source: Any, pipe: Any, args: Any, kwargs: Any) -> Any:
        return type(pipe)(source(program_of(pipe), *args, **kwargs))

    @overload
    def __get__(self, pipe: None, owner: type) -> Callable[..., Any]: ...

    @overload
    def __get__(self, pipe: PipeT, owner: type) -> Callable[P, PipeT]: ...

    def __get__(self, pipe: object, owner: type) -> Callable[..., Any]:
        return self._bound(pipe)


class StepMethod(Method[P]):
    """From a step's class."""

    _skipped = 0

    def __init__(self, step: Callable[P, Step]) -> None:
        _Method.__init__(self, step)

    def _run(self, source: Any, pipe: Any, args: Any, kwargs: Any) -> Any:
        return type(pipe)(then(program_of(pipe), source(*args, **kwargs)))


class Splitting(_Method, Generic[P]):
    """From a function that gives several programs."""

    def __init__(self, function: Callable[Concatenate[Program, P], tuple[Program, ...]]) -> None:
        super().__init__(function)

    def _run(self, source: Any, pipe: Any, args: Any, kwargs: Any) -> Any:
        return tuple(map(type(pipe), source(program_of(pipe), *args, **kwargs)))

    def __get__(self, pipe: PipeT, owner: type) -> Callable[P, tuple[PipeT, ...]]:
        return self._bound(pipe)


class Pairing(_Method, Generic[P]):
    """From a function that gives pairs of programs."""

    def __init__(self, function: Callable[Concatenate[Program, P], list[tuple[Program, Program]]]) -> None:
        super().__init__(function)

    def _run(self, source: Any, pipe: Any, args: Any, kwargs: Any) -> Any:
        return [tuple(map(type(pipe), pair)) for pair in source(program_of(pipe), *args, **kwargs)]

    def __get__(self, pipe: PipeT, owner: type) -> Callable[P, list[tuple[PipeT, PipeT]]]:
        return self._bound(pipe)


class Query(_Method, Generic[P, R]):
    """From a function that looks at the program."""

    def __init__(self, function: Callable[Concatenate[Program, P], R]) -> None:
        super().__init__(function)

    def _run(self, source: Any, pipe: Any, args: Any, kwargs: Any) -> Any:
        return source(program_of(pipe), *args, **kwargs)

    def __get__(self, pipe: object, owner: type) -> Callable[P, R]:
        return self._bound(pipe)
