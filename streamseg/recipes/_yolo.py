"""Ultralytics' pipelines. Their images stay 8-bit, since its trainer divides by 255."""

from typing import Any

from streamseg._arguments import flag, integer, number, numbers, probability
from streamseg._pipe.pipe import Pipe
from streamseg._structures.sample import Sample
from streamseg.recipes._shared import at_first

_GREY = 114
_STRIDE = 32


def yolo_train(
    pipe: Pipe[Sample],
    size: int = 640,
    *,
    mosaic: float = 1.0,
    copy_paste: float = 0.0,
    mixup: float = 0.0,
    cutmix: float = 0.0,
    strong_epochs: int | None = None,
    scale: float = 0.5,
    translate: float = 0.1,
    degrees: float = 0.0,
    shear: float = 0.0,
    perspective: float = 0.0,
    hsv: tuple[float, float, float] = (0.015, 0.7, 0.4),
    fliplr: float = 0.5,
    flipud: float = 0.0,
) -> Pipe[Sample]:
    """Fit the long side to `size`, mosaic, zoom onto a square of `size`, drop slivers, change the colours and flip.

    It serves boxes, masks, poses and rotated boxes alike. The arguments have Ultralytics' names and units.

    Args:
        mosaic, mixup, cutmix, fliplr, flipud: Probabilities.
        copy_paste: The `share` of `paste_mirrored`. It needs masks.
        strong_epochs: Mosaic, copy-paste, mixup and cutmix stop after so many epochs. Ultralytics' `close_mosaic=10`
            in a run of 100 epochs is 90. By default they never stop.
        scale: The zoom is from 1 − `scale` to 1 + `scale`.
        translate, degrees, shear, perspective: As in `random_zoom`, where the first is `shift`.
        hsv: The largest shift of the hue in turns, and the largest changes of saturation and value as shares.
    """
    size, spread = integer("size", size, 1), number("scale", scale, 0, 0.99)
    chances = {"mosaic": mosaic, "copy_paste": copy_paste, "mixup": mixup, "cutmix": cutmix}
    for name, chance in (chances | {"fliplr": fliplr, "flipud": flipud}).items():
        probability(name, chance)
    if len(gains := [probability("hsv", gain) for gain in numbers("hsv", hsv)]) != 3:
        raise ValueError(f"hsv must be (hue, saturation, value), got {hsv!r}")

    def tiled(pipe: Pipe[Sample]) -> Pipe[Sample]:
        pipe = pipe.mosaic(height=2 * size, width=2 * size, fill=_GREY, p=mosaic) if mosaic else pipe
        return pipe.paste_mirrored(copy_paste) if copy_paste else pipe

    def blended(pipe: Pipe[Sample]) -> Pipe[Sample]:
        pipe = pipe.mixup(32, p=mixup) if mixup else pipe
        return _without_slivers(pipe.cutmix(p=cutmix)) if cutmix else pipe

    warp: dict[str, Any] = {"shift": translate, "degrees": degrees, "shear": shear, "perspective": perspective}
    pipe = at_first(_fitted(pipe, size), tiled, strong_epochs)
    pipe = pipe.random_zoom(
        height=size, width=size, scale=(1 - spread, 1 + spread), fill=_GREY, antialias=False, **warp
    )
    pipe = at_first(_without_slivers(pipe.tighten_boxes()), blended, strong_epochs)
    if any(gains):
        pipe = pipe.random_hsv_scale(hue_degrees=round(360 * gains[0], 9), saturation=gains[1], value=gains[2])
    pipe = pipe.random_flip(flipud, direction="vertical") if flipud else pipe
    return pipe.random_flip(fliplr) if fliplr else pipe


def yolo_test(pipe: Pipe[Sample], size: int = 640, *, rect: bool = False) -> Pipe[Sample]:
    """Fit the long side to `size`, and centre the image on a grey square of that side.

    Args:
        rect: Pad each side only by 16 pixels and then to a multiple of 32, as Ultralytics' validation does. Batch
            such samples after `group_by_aspect`.
    """
    pipe = _fitted(pipe, integer("size", size, 1))
    if not flag("rect", rect):
        return pipe.pad(height=size, width=size, position="center", fill=_GREY)
    margins: dict[str, Any] = dict.fromkeys(("top", "left", "bottom", "right"), _STRIDE // 4)
    return pipe.pad_sides(**margins, fill=_GREY).pad(divisor=_STRIDE, position="center", fill=_GREY)


def _fitted(pipe: Pipe[Sample], size: int) -> Pipe[Sample]:
    return pipe.decode().resize(long=size, antialias=False, size_rule="up")


def _without_slivers(pipe: Pipe[Sample]) -> Pipe[Sample]:
    return pipe.drop_slivers(min_size=2, max_aspect=100, min_visible=0.1, min_visible_outlined=0.01)
