"""DETR's pipelines."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from streamseg._pipe.pipe import Pipe
from streamseg._structures.sample import Sample
from streamseg.recipes._test_time import with_mirror_images

_LONG = 1333
_RULES: dict[str, Any] = {"size_rule": "detr", "label_rule": "torch"}


def detr_train(pipe: Pipe[Sample]) -> Pipe[Sample]:
    """Flip; half the time resize to 400–600 and crop 384–600; resize the short side to 480–800; normalise."""

    def resize_and_crop(branch: Pipe[Sample]) -> Pipe[Sample]:
        return branch.random_short_side((400, 500, 600), **_RULES).random_size_crop(min_size=384, max_size=600)

    return (
        pipe.decode()
        .random_flip()
        .one_of(lambda branch: branch, resize_and_crop)
        .random_short_side(range(480, 801, 32), long=_LONG, **_RULES)
        .normalize()
    )


def detr_test(pipe: Pipe[Sample], *, sizes: Sequence[int] | None = None, flip: bool = False) -> Pipe[Sample]:
    """Resize the short side to 800, with the long side capped near 1333, and normalise.

    Args:
        sizes: Short sides instead of 800. Each makes a view.
        flip: Follow each view by its mirror image.
    """

    def resize(view: Pipe[Sample], short: int) -> Pipe[Sample]:
        return view.resize(short=short, long=_LONG, **_RULES)

    pipe = pipe.decode()
    pipe = resize(pipe, 800) if sizes is None else pipe.views(*(partial(resize, short=size) for size in sizes))
    return with_mirror_images(pipe, flip).normalize()
