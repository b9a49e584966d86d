"""The options that several recipes have."""

from collections.abc import Callable

from streamseg._arguments import flag, integer
from streamseg._pipe.pipe import Pipe
from streamseg._structures.sample import Sample


def at_first(pipe: Pipe[Sample], steps: Callable[[Pipe[Sample]], Pipe[Sample]], epochs: int | None) -> Pipe[Sample]:
    """With `steps` in the first `epochs`, or in all if that is None."""
    if epochs is None or steps(pipe) is pipe:
        return steps(pipe)
    return pipe.during(steps, last=epochs - 1) if integer("strong_epochs", epochs, 0) else pipe


def with_mirror_images(pipe: Pipe[Sample], flip: bool) -> Pipe[Sample]:
    """With `flip`, each view is followed by its mirror image."""
    return pipe.views(lambda view: view, lambda view: view.flip()) if flag("flip", flip) else pipe


def normalized(pipe: Pipe[Sample], normalize: bool) -> Pipe[Sample]:
    return pipe.normalize() if flag("normalize", normalize) else pipe
