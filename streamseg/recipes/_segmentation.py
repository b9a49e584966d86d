"""mmsegmentation's pipelines."""

from collections.abc import Sequence
from functools import partial

from streamseg._arguments import numbers, positive
from streamseg._pipe.pipe import Pipe
from streamseg._structures.sample import Sample
from streamseg.recipes._shared import with_mirror_images

_LONG = 2048


def ade20k_train(pipe: Pipe[Sample]) -> Pipe[Sample]:
    """Resize to 0.5–2 times (512, 2048), crop 512×512 by class, flip, distort, normalise and pad."""
    return _train(pipe, short=512, height=512, width=512)


def cityscapes_train(pipe: Pipe[Sample]) -> Pipe[Sample]:
    """Resize to 0.5–2 times (1024, 2048), crop 512 high × 1024 wide by class, flip, distort, normalise and pad."""
    return _train(pipe, short=1024, height=512, width=1024)


def voc_train(pipe: Pipe[Sample]) -> Pipe[Sample]:
    """The same steps as `ade20k_train`."""
    return ade20k_train(pipe)


def ade20k_test(pipe: Pipe[Sample], *, scales: Sequence[float] | None = None, flip: bool = False) -> Pipe[Sample]:
    """Resize to fit (512, 2048) and normalise. Score against `batch.original_semantic`.

    Args:
        scales: Factors for the bounds, such as (0.5, 0.75, 1, 1.25, 1.5, 1.75). Each makes a view.
        flip: Follow each view by its mirror image.
    """
    return _test(pipe, 512, scales, flip)


def cityscapes_test(pipe: Pipe[Sample], *, scales: Sequence[float] | None = None, flip: bool = False) -> Pipe[Sample]:
    """As `ade20k_test`, to fit (1024, 2048)."""
    return _test(pipe, 1024, scales, flip)


def voc_test(pipe: Pipe[Sample], *, scales: Sequence[float] | None = None, flip: bool = False) -> Pipe[Sample]:
    """The same steps as `ade20k_test`."""
    return ade20k_test(pipe, scales=scales, flip=flip)


def _train(pipe: Pipe[Sample], short: int, height: int, width: int) -> Pipe[Sample]:
    return (
        pipe.decode()
        .random_resize(short=short, long=_LONG, scale=(0.5, 2.0), antialias=False, label_rule="opencv")
        .random_crop(height=height, width=width, max_class_ratio=0.75)
        .random_flip()
        .photometric_distortion()
        .normalize()
        .pad(height=height, width=width)
    )


def _test(pipe: Pipe[Sample], short: int, scales: Sequence[float] | None, flip: bool) -> Pipe[Sample]:
    def resize(view: Pipe[Sample], scale: float) -> Pipe[Sample]:
        return view.resize(short=int(short * scale), long=int(_LONG * scale), antialias=False, label_rule="opencv")

    pipe = pipe.decode()
    if scales is None:
        pipe = resize(pipe, 1)
    else:
        pipe = pipe.views(*(partial(resize, scale=positive("scales", scale)) for scale in numbers("scales", scales)))
    return with_mirror_images(pipe, flip).normalize()
