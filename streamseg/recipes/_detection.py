"""The pipelines of DETR, RT-DETR and Simple Copy-Paste."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from streamseg._arguments import flag, integer
from streamseg._pipe.pipe import Pipe
from streamseg._structures.sample import Sample
from streamseg.recipes._shared import at_first, normalized, with_mirror_images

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


def rtdetr_train(
    pipe: Pipe[Sample], *, size: int = 640, multiscale: bool = True, strong_epochs: int | None = None
) -> Pipe[Sample]:
    """Distort the colours, zoom out, crop by overlap, flip, stretch to a square and divide by 255.

    The black around a zoomed-out image counts as a part of it, so `to_detr` gives boxes over the whole square.

    Args:
        multiscale: Each step takes one side from `size` − 160 to `size` + 160 in steps of 32, with `size` three times
            as likely. A sample's pixels then depend on the global batch size.
        strong_epochs: The distortion, zoom, crop and `multiscale` stop after so many epochs: 71 in RT-DETRv2.
    """

    def jittered(pipe: Pipe[Sample], order: Sequence[str]) -> Pipe[Sample]:
        for effect in order:
            spread: dict[str, Any] = {effect: {"brightness": 0.125, "hue": 0.05}.get(effect, 0.5)}
            pipe = pipe.color_jitter(**spread, p=0.5)
        return pipe

    def distorted(pipe: Pipe[Sample]) -> Pipe[Sample]:
        orders = ("contrast", "saturation", "hue"), ("saturation", "hue", "contrast")
        pipe = pipe.one_of(*(partial(jittered, order=("brightness", *order)) for order in orders))
        return pipe.random_channel_shuffle().random_zoom_out().random_iou_crop(p=0.8).accept_padding()

    def square(pipe: Pipe[Sample]) -> Pipe[Sample]:
        return pipe.resize(height=size, width=size)

    sides = [side for side in range(integer("size", size, 1) - 160, size + 161, 32) if side > 0] + [size] * 2
    pipe = at_first(pipe.decode(), distorted, strong_epochs).drop_slivers().random_flip()
    if flag("multiscale", multiscale):
        pipe = at_first(pipe, lambda early: early.batch_random_resize(sides), strong_epochs)
        pipe = pipe if strong_epochs is None else pipe.during(square, first=strong_epochs)
    return (pipe if multiscale else square(pipe)).drop_slivers().normalize(0, 255)


def rtdetr_test(pipe: Pipe[Sample], *, size: int = 640) -> Pipe[Sample]:
    """Stretch to a square and divide by 255."""
    return pipe.decode().resize(height=size, width=size).normalize(0, 255)


def copy_paste_train(
    pipe: Pipe[Sample], *, size: int = 1024, scale: tuple[float, float] = (0.8, 1.25), normalize: bool = True
) -> Pipe[Sample]:
    """mmdetection's Simple Copy-Paste: flip, scale, crop and pad to a square, paste a partner's objects, normalise.

    Args:
        scale: As in `large_scale_jitter`. The paper's large-scale jitter is (0.1, 2).
    """
    pipe = pipe.decode().random_flip().large_scale_jitter(height=size, width=size, scale=scale)
    pipe = pipe.tighten_boxes().drop_slivers(min_size=0.01).copy_paste(max_objects=99, min_pixels=300)
    return normalized(pipe, normalize)
