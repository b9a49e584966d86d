"""Functions from a pipe to a pipe, as steps on single samples."""

from collections.abc import Callable
from typing import Any

from streamseg._arguments import pipe_function
from streamseg._loading.program import Program
from streamseg._pipe.datapipe import DataPipe, program_of
from streamseg._steps.step import Chain


def lowered(pipe: DataPipe[Any], method: str, sub_pipe: Callable[[Any], Any]) -> Chain:
    """The steps that `sub_pipe` adds."""
    blank = Program(program_of(pipe).source, (), program_of(pipe).classes, may_have_pixels=True)
    result = pipe_function(method, sub_pipe)(type(pipe)(blank))
    if not isinstance(result, DataPipe):
        raise TypeError(f"{method} takes functions from a pipe to a pipe, but one returned {result!r:.60}")
    program = program_of(result)
    if program.source is not blank.source or len(program.calls) != len(program.chain.steps):
        raise ValueError(f"{method} takes steps on single samples only, got {'.'.join(program.calls)}")
    return program.chain
