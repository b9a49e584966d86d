"""Steps that cannot work after certain others, so that they are refused when the pipe is built."""

from collections.abc import Iterable

from streamseg._steps.step import Need, Step


def check_placement(steps: Iterable[Step], barred: dict[Need, str] | None = None) -> dict[Need, str]:
    """Raises ValueError for a step in the wrong place. Returns what is barred after them, and by which kind of step."""
    barred = barred or {}
    for step in steps:
        for need in step.all_needs():
            if need in barred:
                raise ValueError(f"{step.kind} must come before {barred[need]}, since {need.value}")
        if step.is_users or step.calls_user_code:  # it may have undone anything
            barred = {}
        elif step.chains:
            ends = [check_placement(route, barred) for route in step.routes()]
            barred = {need: kind for end in ends for need, kind in end.items()}
        elif step.bars is not None:
            barred = barred | {step.bars: step.kind}
    return barred
