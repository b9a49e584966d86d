"""What each transform of torchvision's v2 is in our own steps."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from streamseg._steps import blur, color_jitter, equalizing, erasing, noise, padding, policies, tone_curves
from streamseg._steps.area_crop import RandomResizedCrop
from streamseg._steps.color import Normalize
from streamseg._steps.crop import CenterCrop
from streamseg._steps.custom import OneOf
from streamseg._steps.flip import RandomFlip
from streamseg._steps.object_crops import DropSlivers, RandomIouCrop
from streamseg._steps.perspective import RandomPerspective
from streamseg._steps.resize import Resize
from streamseg._steps.step import Chain, Step
from streamseg._steps.warp import RandomAffine, RandomRotate
from streamseg.interop import _library_colors as colors
from streamseg.interop import _library_moves as moves
from streamseg.interop._translating import UNLESS_EIGHT_BITS, WITH_OBJECTS, Arguments, Table, negated

_FILTERS = {"nearest": "nearest", "bilinear": "bilinear", 0: "nearest", 2: "bilinear"}
_BORDERS = {"constant": "pad", "reflect": "reflect", "symmetric": "symmetric"}


def _resizing(t: Arguments) -> dict[str, Any]:
    """Its cubic filter is Pillow's only with antialiasing."""
    cubic = {"bicubic": "bicubic", 3: "bicubic"} if t.antialias else {}
    interpolation = t.among("interpolation", {"bilinear": "bilinear", 2: "bilinear", **cubic})
    return {"interpolation": interpolation, "antialias": bool(t.antialias), "label_rule": "torch"}


def _for_images(value: Any) -> Any:
    """Some arguments may be a dict with a value for each type of input."""
    from torchvision.tv_tensors import Image

    return value.get(Image, value.get("others")) if isinstance(value, dict) else value


def _fill(t: Arguments) -> Any:
    """Padding is ignored in the label, whatever its fill is."""
    return _for_images(t.fill) or 0


def _border(t: Arguments) -> dict[str, Any]:
    fill, border = _fill(t), t.among("padding_mode", _BORDERS)
    if border == "pad":
        return {"fill": fill}
    t.needs_adapter = WITH_OBJECTS
    return {"border": border}


def _warping(t: Arguments) -> dict[str, Any]:
    return {"fill": _fill(t), "interpolation": t.among("interpolation", _FILTERS), "antialias": False}


def _resize(t: Arguments) -> Step:
    if t.size is not None and len(t.size) == 2:
        return Resize(height=t.size[0], width=t.size[1], **_resizing(t))
    return moves.ResizeToFit(short=t.size and t.size[0], long=t.max_size, rounding="short first", **_resizing(t))


def _shortest_size(t: Arguments) -> Step:
    steps = [moves.ResizeToFit(short=size, long=t.max_size, rounding="down", **_resizing(t)) for size in t.min_size]
    return steps[0] if len(steps) == 1 else OneOf(tuple(Chain((step,)) for step in steps), (1,) * len(steps))


def _random_resize(t: Arguments) -> Step:
    return moves.RandomShortFirst(short=(t.min_size, t.max_size - 1), **_resizing(t))


def _random_crop(t: Arguments) -> list[Step]:
    (height, width), (left, right, top, bottom) = t.size, t.padding or (0, 0, 0, 0)
    t.require("padding", min(left, right, top, bottom) >= 0)
    t.ignore("fill", "padding_mode")
    window = moves.RandomWindow(height=height, width=width)
    if t.pad_if_needed:
        return [moves.PadAround(height=height, width=width, sides=(left, top, right, bottom), **_border(t)), window]
    if t.padding:
        return [padding.PadSides(top=top, left=left, bottom=bottom, right=right, **_border(t)), window]
    return [window]


def _center_crop(t: Arguments) -> list[Step]:
    height, width = t.size
    return [padding.Pad(height=height, width=width, position="center"), CenterCrop(height=height, width=width)]


def _pad(t: Arguments) -> Step:
    left, top, right, bottom = np.resize(t.padding, 4).tolist()
    return padding.PadSides(top=top, left=left, bottom=bottom, right=right, **_border(t))


def _affine(t: Arguments) -> Step:
    (across, down), shear = t.translate or (0, 0), [*(t.shear or ()), 0, 0, 0, 0]
    ranges: dict[str, Any] = {"scale": t.scale or (1, 1), "shear": negated(shear[:2]), "shear_y": negated(shear[2:4])}
    return RandomAffine(
        degrees=negated(t.degrees), shift=across, shift_y=down, rule="torchvision", **(ranges | _warping(t))
    )


def _elastic(t: Arguments) -> Step:
    """Its offsets are in halves of a side."""
    t.require("alpha", t.alpha[0] == t.alpha[1])
    t.require("sigma", t.sigma[0] == t.sigma[1])
    return moves.NoiseElastic(alpha=t.alpha[0] / 2, sigma=t.sigma[0], edges="mirrored", **_warping(t))


def _iou_crop(t: Arguments) -> Step:
    t.ignore("sampler_options")
    scale, aspect = (t.min_scale, t.max_scale), (t.min_aspect_ratio, t.max_aspect_ratio)
    return RandomIouCrop(scale=scale, aspect=aspect, min_ious=t.options, tries=t.trials)


def _sanitize(t: Arguments) -> Step:
    t.ignore("labels_getter")  # every field of an object goes with its box
    return DropSlivers(min_size=t.min_size, min_area=t.min_area)


def _gaussian_blur(t: Arguments) -> Step:
    t.require("kernel_size", t.kernel_size[0] == t.kernel_size[1])
    return blur.RandomGaussianBlur(1, sigma=tuple(t.sigma), sizes=t.kernel_size[:1])


def _erasing(t: Arguments) -> Step:
    """Its noise is standard normal at any depth, and ours only once the image is normalised."""
    t.ignore("inplace")
    t.require("value", t.value is not None or t.is_normalized)
    fill: Any = "noise" if t.value is None else t.value
    return erasing.RandomErase(area=t.scale, aspect=(1 / t.ratio[1], 1 / t.ratio[0]), fill=fill, p=1)


def _solarize(t: Arguments) -> Step:
    """The threshold is in the image's own units."""
    t.needs_adapter = UNLESS_EIGHT_BITS
    return color_jitter.RandomSolarize(1, threshold=t.threshold)


def _grayscale(t: Arguments) -> Step:
    t.require("num_output_channels", t.num_output_channels == 3)
    return color_jitter.Grayscale()


def _policy(t: Arguments) -> dict[str, Any]:
    return {"bins": t.num_magnitude_bins, "fill": _fill(t), "interpolation": t.among("interpolation", _FILTERS)}


def _to_dtype(t: Arguments) -> Sequence[Step]:
    """A label map keeps its type until `batch`."""
    dtype, scales = _for_images(t.dtype), t.scale
    t.require("dtype", dtype in (torch.uint8, torch.float32))
    if dtype == torch.uint8:
        t.needs_adapter = UNLESS_EIGHT_BITS
        return []
    return [colors.NormalizeShares() if scales else Normalize(0, 1)]


def _normalize(t: Arguments) -> Step:
    t.ignore("inplace")
    return Normalize(t.mean, t.std)


TABLE: Table = {
    "Resize": _resize,
    "RandomResize": _random_resize,
    "RandomShortestSize": _shortest_size,
    "ScaleJitter": lambda t: moves.RandomScale(scale=t.scale_range, fit=t.target_size[::-1], **_resizing(t)),
    "RandomCrop": _random_crop,
    "CenterCrop": _center_crop,
    "RandomResizedCrop": lambda t: RandomResizedCrop(
        height=t.size[0], width=t.size[1], area=t.scale, aspect=t.ratio, **_resizing(t)
    ),
    "RandomIoUCrop": _iou_crop,
    "SanitizeBoundingBoxes": _sanitize,
    "Pad": _pad,
    "RandomZoomOut": lambda t: padding.RandomZoomOut(scale=t.side_range, fill=_fill(t), p=1),
    "RandomHorizontalFlip": lambda t: RandomFlip(1),
    "RandomVerticalFlip": lambda t: RandomFlip(1, "vertical"),
    "RandomRotation": lambda t: RandomRotate(tuple(t.degrees), **_warping(t)),
    "RandomAffine": _affine,
    "RandomPerspective": lambda t: RandomPerspective(distortion=t.distortion_scale, **_warping(t)),
    "ElasticTransform": _elastic,
    "ColorJitter": lambda t: color_jitter.ColorJitter(
        t.brightness or 0, t.contrast or 0, t.saturation or 0, t.hue or 0
    ),
    "RandomPhotometricDistort": lambda t: colors.RandomEnhancements(
        brightness=t.brightness, contrast=t.contrast, saturation=t.saturation, hue=t.hue, each=t.p
    ),
    "RandomChannelPermutation": lambda t: tone_curves.RandomChannelShuffle(1),
    "Grayscale": _grayscale,
    "RandomGrayscale": lambda t: color_jitter.RandomGrayscale(1),
    "RandomInvert": lambda t: tone_curves.RandomInvert(1),
    "RandomSolarize": _solarize,
    "RandomPosterize": lambda t: tone_curves.RandomPosterize(bits=t.bits, p=1),
    "RandomAutocontrast": lambda t: equalizing.RandomAutocontrast(1),
    "RandomEqualize": lambda t: equalizing.RandomEqualize(1),
    "RandomAdjustSharpness": lambda t: blur.Sharpness(t.sharpness_factor),
    "GaussianBlur": _gaussian_blur,
    "GaussianNoise": lambda t: noise.RandomGaussianNoise(std=(t.sigma, t.sigma), mean=(t.mean, t.mean), p=1),
    "JPEG": lambda t: noise.RandomJpegArtifacts(quality=tuple(t.quality), p=1),
    "RandomErasing": _erasing,
    "RandAugment": lambda t: policies.RandAugment(n=t.num_ops, magnitude=t.magnitude, **_policy(t)),
    "TrivialAugmentWide": lambda t: policies.TrivialAugment(**_policy(t)),
    "ToDtype": _to_dtype,
    "Normalize": _normalize,
    "ToImage": lambda t: (),
    "ToPureTensor": lambda t: (),
    "Identity": lambda t: (),
}
