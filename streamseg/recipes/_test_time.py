"""Test-time augmentation that several recipes offer."""

from streamseg._arguments import flag
from streamseg._pipe.pipe import Pipe
from streamseg._structures.sample import Sample


def with_mirror_images(pipe: Pipe[Sample], flip: bool) -> Pipe[Sample]:
    """With `flip`, each view is followed by its mirror image."""
    return pipe.views(lambda view: view, lambda view: view.flip()) if flag("flip", flip) else pipe
