"""What a thread is busy with. It is read from the thread's stack, so that a pipe that runs well pays nothing."""

import sys
import threading
import traceback
from typing import Any, NamedTuple

from streamseg._errors import printable
from streamseg._steps.custom import function_name, passes_filter
from streamseg._steps.step import Chain, run_in_turns, subject

_FRAMES_SHOWN = 6


class Whereabouts(NamedTuple):
    """Attributes:
    work: Such as "in step map(load) on sample 'a'". It is empty outside a step. Within another step, as for a
        mosaic's partner, the outermost follows.
    stack: The innermost calls, as in a traceback.
    """

    work: str
    stack: str
    is_compiling: bool


def whereabouts_of(thread: threading.Thread) -> Whereabouts | None:
    if (innermost := sys._current_frames().get(thread.ident or 0)) is None:
        return None
    frames = [frame for frame, _ in traceback.walk_stack(innermost)]
    works = list(filter(None, (_work(frame.f_code, frame.f_locals) for frame in frames)))
    return Whereabouts(
        printable(", ".join(works[:1] + works[1:][-1:])),
        "".join(traceback.format_stack(innermost, _FRAMES_SHOWN)).rstrip(),
        any(frame.f_code.co_qualname == "_DispatcherBase._compile_for_args" for frame in frames),
    )


def _work(code: object, names: dict[str, Any]) -> str:
    if (code is Chain.run_all.__code__ or code is run_in_turns.__code__) and names.get("index") is not None:
        return f"in step {names['step']}{subject(names['values'][names['index']])}"
    if code is passes_filter.__code__:
        return f"in step filter({function_name(names['predicate'])}){subject(names['value'])}"
    return ""
