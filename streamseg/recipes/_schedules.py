"""Steps that a recipe stops before training ends."""

from collections.abc import Callable

from streamseg._arguments import integer
from streamseg._pipe.pipe import Pipe
from streamseg._structures.sample import Sample


def at_first(pipe: Pipe[Sample], steps: Callable[[Pipe[Sample]], Pipe[Sample]], epochs: int | None) -> Pipe[Sample]:
    """With `steps` in the first `epochs`, or in all if that is None."""
    if epochs is None or steps(pipe) is pipe:
        return steps(pipe)
    return pipe.during(steps, last=epochs - 1) if integer("strong_epochs", epochs, 0) else pipe
