"""How a pipe's methods make new pipes."""

import dataclasses
import inspect
from collections.abc import Callable
from types import MethodType
from typing import Any, Generic, ParamSpec, Self, TypeVar, overload

from streamseg._loading.program import Program
from streamseg._pipe.spelling import did_you_mean
from streamseg._steps.placement import check_placement
from streamseg._steps.step import Chain, Step

P = ParamSpec("P")
PipeT = TypeVar("PipeT", bound="PipeBase")


class PipeBase:
    _program: Program

    @classmethod
    def _of(cls, program: Program) -> Self:
        """The constructor comes from the DataPipe, which this mixin does not know."""
        return cls(program)  # type: ignore[call-arg]

    def _derive(self, call: str, **changes: Any) -> Self:
        program = dataclasses.replace(self._program, calls=(*self._program.calls, call), **changes)
        return self._of(program)

    def _then(self, step: Step) -> Self:
        program = self._program
        if program.batching is not None and step.is_users:
            return self._derive(str(step), after=program.after.then(step))
        self._require_unbatched(step.kind)
        if step.needs_pixels and not program.may_have_pixels:
            raise ValueError(f"{step.kind} needs decoded samples; put .decode() before it")
        if program.is_stream and any(inner.draws_per_batch for inner in Chain((step,)).all_steps()):
            raise ValueError(f"{step.kind} draws once for each step of the plan, and a stream has none")
        check_placement((*program.chain.earlier, *program.chain.steps, step))
        return self._derive(str(step), chain=program.chain.then(step), may_have_pixels=True)

    def _require_unbatched(self, method: str) -> None:
        if self._program.batching is not None:
            raise ValueError(f"{method} works on samples; put it before batch")


class StepMethod(Generic[P]):
    """A pipe's method with the signature and the docstring of a step class, for editors and mypy too."""

    def __init__(self, step: Callable[P, Step]) -> None:
        def method(pipe: PipeBase, /, *args: P.args, **kwargs: P.kwargs) -> PipeBase:
            try:
                signature.bind(*args, **kwargs)
            except TypeError as error:
                unknown = next((name for name in kwargs if name not in signature.parameters), None)
                problem = f"it takes no {unknown!r}{did_you_mean(unknown, signature.parameters)}" if unknown else error
                raise TypeError(f"{method.__name__}({', '.join(signature.parameters)}): {problem}") from None
            return pipe._then(step(*args, **kwargs))

        signature = inspect.signature(step)
        own = inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY)
        vars(method)["__signature__"] = inspect.Signature([own, *signature.parameters.values()])
        method.__doc__ = step.__doc__
        self._method = method

    def __set_name__(self, owner: type, name: str) -> None:
        self._method.__name__, self._method.__qualname__ = name, f"Pipe.{name}"

    @overload
    def __get__(self, pipe: None, owner: type) -> Callable[..., Any]: ...

    @overload
    def __get__(self, pipe: PipeT, owner: type) -> Callable[P, PipeT]: ...

    def __get__(self, pipe: PipeBase | None, owner: type) -> Callable[..., Any]:
        return self._method if pipe is None else MethodType(self._method, pipe)
