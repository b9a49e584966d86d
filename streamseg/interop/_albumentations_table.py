"""What each transform of albumentations 2.0.8 and of AlbumentationsX 2.5 is in our own steps."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from streamseg._steps import blur, color_jitter, distortion, equalizing, erasing, noise, padding, tone_curves, turns
from streamseg._steps.area_crop import RandomResizedCrop
from streamseg._steps.color import Normalize
from streamseg._steps.custom import OneOf
from streamseg._steps.flip import RandomFlip
from streamseg._steps.perspective import RandomPerspective
from streamseg._steps.resize import Resize
from streamseg._steps.step import Chain, Step
from streamseg._steps.warp import RandomAffine, RandomRotate
from streamseg.interop import _library_colors as colors
from streamseg.interop import _library_moves as moves
from streamseg.interop._translating import (
    UNLESS_EIGHT_BITS,
    WITH_OBJECTS,
    WITHOUT_LABELS,
    Arguments,
    Table,
    negated,
    scaled,
)

_NEAREST, _LINEAR, _NEAREST_EXACT = 0, 1, 6
_BORDERS = {0: "pad", 2: "symmetric", 4: "reflect"}
_OF_PADDING = "pad_position", "border_mode", "fill", "fill_mask"


def _resizing(t: Arguments) -> dict[str, Any]:
    """OpenCV's cubic and area filters are not ours."""
    t.among("interpolation", {_LINEAR: None})
    rule = t.among("mask_interpolation", {_NEAREST: "opencv", _NEAREST_EXACT: "center"})
    return {"antialias": False, "label_rule": rule}


def _border(t: Arguments) -> dict[str, Any]:
    """Padding is ignored in the label, whatever `fill_mask` is. Only the library copies objects into a reflection."""
    t.ignore("fill", "fill_mask")
    if (border := t.among("border_mode", _BORDERS)) == "pad":
        return {"fill": t.fill}
    t.needs_adapter = WITH_OBJECTS
    return {"border": border}


def _warping(t: Arguments) -> dict[str, Any]:
    t.ignore("keypoint_remapping_method")
    if getattr(t, "rotate_method", None) == "ellipse":
        t.needs_adapter = WITH_OBJECTS
    t.among("mask_interpolation", {_NEAREST: None})
    interpolation = t.among("interpolation", {_NEAREST: "nearest", _LINEAR: "bilinear"})
    return {"interpolation": interpolation, "antialias": False, **_border(t)}


def _max_size(t: Arguments, side: str) -> Step:
    if t.max_size_hw is not None:
        height, width = t.max_size_hw
        return moves.ResizeToFit(height=height, width=width, cover=side == "short", **_resizing(t))
    steps = [moves.ResizeToFit(**{side: size}, **_resizing(t)) for size in np.ravel(t.max_size).tolist()]
    return steps[0] if len(steps) == 1 else OneOf(tuple(Chain((step,)) for step in steps), (1,) * len(steps))


def _random_scale(t: Arguments) -> Step:
    if isinstance(ends := t.scale_limit, dict):
        return moves.RandomScale(scale=scaled(ends["x"], plus=1), scale_y=scaled(ends["y"], plus=1), **_resizing(t))
    return moves.RandomScale(scale=scaled(ends, plus=1), **_resizing(t))


def _pad(t: Arguments, position: Any, **sizes: Any) -> Step:
    if position == "random":
        return padding.RandomPad(**sizes, **_border(t))
    return padding.Pad(**sizes, position=position, **_border(t))


def _pad_if_needed(t: Arguments) -> Step:
    t.require("pad_width_divisor", t.pad_width_divisor == t.pad_height_divisor)
    return _pad(t, t.position, height=t.min_height, width=t.min_width, divisor=t.pad_height_divisor)


def _pad_sides(t: Arguments) -> Step:
    left, top, right, bottom = np.resize(t.padding, 4).tolist()
    return padding.PadSides(top=top, left=left, bottom=bottom, right=right, **_border(t))


def _crop(t: Arguments, window: type[moves.Window | moves.RandomWindow]) -> list[Step]:
    t.ignore(*_OF_PADDING)
    size = {"height": t.height, "width": t.width}
    return [*([_pad(t, t.pad_position, **size)] if t.pad_if_needed else []), window(**size)]


def _fixed_crop(t: Arguments) -> Step:
    t.ignore(*_OF_PADDING)
    return moves.Window(top=t.y_min, left=t.x_min, height=t.y_max - t.y_min, width=t.x_max - t.x_min)


def _crop_on_label(t: Arguments) -> Step:
    t.needs_adapter = WITHOUT_LABELS
    return moves.WindowOnLabel(height=t.height, width=t.width, empty=tuple(t.ignore_values or ()))


def _affine(t: Arguments) -> Step:
    """ShiftScaleRotate is an Affine, and keeps its ranges under these names too."""
    t.ignore("shift_limit", "shift_limit_x", "shift_limit_y", "scale_limit", "rotate_limit", "translate_percent")
    if t.translate_px is None:
        shifts: dict[str, Any] = {"shift": t.translate_percent["x"], "shift_y": t.translate_percent["y"]}
    else:  # whole pixels, with both ends as likely as the others
        ends = [np.trunc(t.translate_px[axis]).tolist() for axis in "xy"]
        across, down = ((low - 0.5, high + 0.5) if low < high else (low, high) for low, high in ends)
        shifts = {"shift": across, "shift_y": down, "shift_unit": "pixel"}
    scales: dict[str, Any] = {"scale": t.scale["x"], "scale_y": None if t.keep_ratio else t.scale["y"]}
    shears: dict[str, Any] = {"shear": negated(t.shear["x"]), "shear_y": negated(t.shear["y"])}
    return RandomAffine(degrees=t.rotate, rule="albumentations", **(scales | shears | shifts | _warping(t)))


def _elastic(t: Arguments) -> Step:
    if hasattr(t, "control_grid_shape"):
        return moves.SplineElastic(radius=t.displacement_range, grid=t.control_grid_shape, **_warping(t))
    given = {"alpha": t.alpha, "sigma": t.sigma, "noise": t.noise_distribution, "same_axes": t.same_dxdy}
    return moves.NoiseElastic(**given, **_warping(t))


def _grid_distortion(t: Arguments) -> Step:
    t.require("num_steps", t.num_steps <= 10)  # its cells are whole pixels, and what is left over grows with them
    return distortion.RandomGridDistortion(cells=t.num_steps, distortion=t.distort_limit, **_warping(t))


def _brightness_contrast(t: Arguments) -> Step:
    contrast, is_relative = scaled(t.contrast_limit, plus=1), not t.brightness_by_max
    if is_relative and hasattr(t, "brightness_range"):
        return colors.RandomContrastBrightness(contrast=contrast, brightness=scaled(t.brightness_range, plus=1))
    brightness = t.brightness_limit
    return tone_curves.RandomBrightnessContrast(brightness=brightness, contrast=contrast, relative=is_relative, p=1)


def _color_jitter(t: Arguments) -> Step:
    names = "brightness", "contrast", "saturation", "hue"
    return color_jitter.ColorJitter(*(getattr(t, name if hasattr(t, name) else f"{name}_range") for name in names))


def _rgb_shift(t: Arguments) -> Step:
    t.ignore("r_shift_limit", "g_shift_limit", "b_shift_limit")
    return tone_curves.RandomChannelShift(shift=[tuple(ends) for ends in t.noise_params["ranges"]], p=1)


def _multiplicative_noise(t: Arguments) -> Step:
    if t.elementwise:
        return noise.RandomMultiplicativeNoise(factor=t.multiplier, per_channel=t.per_channel, p=1)
    return tone_curves.RandomChannelShift(shift=0, gain=t.multiplier, per_channel=t.per_channel, p=1)


def _odd_sizes(t: Arguments) -> tuple[int, ...]:
    low, high = (max(end | 1, 3) for end in t.blur_limit)
    return tuple(range(low, high + 1, 2))


def _gaussian_blur(t: Arguments) -> Step:
    low, high = t.blur_limit
    if high == 0 and hasattr(t, "sigma_range"):
        return colors.RandomTripleBoxBlur(sigma=t.sigma_range)
    t.require("blur_limit", low > 0 or high == 0)
    sizes = tuple(size | 1 for size in range(low, high + 1)) if high else None
    return blur.RandomGaussianBlur(1, sigma=t.sigma_limit, sizes=sizes)


def _motion_blur(t: Arguments) -> Step:
    line = {"degrees": negated(t.angle_range), "direction": t.direction_range, "shift": 0.5 * t.allow_shifted}
    return blur.RandomMotionBlur(sizes=_odd_sizes(t), p=1, **line)


def _sharpen(t: Arguments) -> Step:
    t.ignore("kernel_size", "sigma")  # of the other method
    alpha, lightness = (t.alpha, t.lightness) if hasattr(t, "alpha") else (t.alpha_range, t.lightness_range)
    return blur.RandomSharpen(alpha=alpha, lightness=lightness, p=1)


def _compression(t: Arguments) -> Step:
    t.needs_adapter = UNLESS_EIGHT_BITS
    return colors.RandomBgrJpegArtifacts(quality=t.quality_range, p=1)


def _holes(t: Arguments) -> dict[str, Any]:
    """The library also shrinks and drops the boxes and keypoints under a hole."""
    t.needs_adapter = WITH_OBJECTS
    t.require("fill_mask", t.fill_mask is None or (np.ndim(t.fill_mask) == 0 and t.fill_mask % 1 == 0))
    fill = t.among("fill", {"random": "noise"}) if isinstance(t.fill, str) else t.fill
    return {"fill": fill, "label": None if t.fill_mask is None else int(t.fill_mask), "p": 1}


def _coarse_dropout(t: Arguments) -> Step:
    sides: dict[str, Any] = {"height": t.hole_height_range, "width": t.hole_width_range}
    if t.hole_height_range[1] >= 1:
        sides = {name: tuple(map(int, ends)) for name, ends in sides.items()} | {"unit": "pixels"}
    return erasing.RandomHoles(count=t.num_holes_range, **sides, **_holes(t))


def _posterize(t: Arguments) -> Step:
    t.require("num_bits", isinstance(t.num_bits, tuple) and t.num_bits[0] > 1)  # one bit gives 0 and 255 there
    return tone_curves.RandomPosterize(bits=t.num_bits, p=1)


def _normalize(t: Arguments) -> Step:
    t.require("normalization", t.normalization == "standard")
    return Normalize(*(np.multiply(values, t.max_pixel_value).round(9).tolist() for values in (t.mean, t.std)))


def _nothing(t: Arguments) -> Sequence[Step]:
    t.ignore("transpose_mask")
    return ()


TABLE: Table = {
    "Resize": lambda t: Resize(height=t.height, width=t.width, **_resizing(t)),
    "SmallestMaxSize": lambda t: _max_size(t, "short"),
    "LongestMaxSize": lambda t: _max_size(t, "long"),
    "RandomScale": _random_scale,
    "RandomCrop": lambda t: _crop(t, moves.RandomWindow),
    "CenterCrop": lambda t: _crop(t, moves.Window),
    "Crop": _fixed_crop,
    "RandomResizedCrop": lambda t: RandomResizedCrop(
        height=t.size[0], width=t.size[1], area=t.scale, aspect=t.ratio, **_resizing(t)
    ),
    "RandomSizedCrop": lambda t: moves.RandomSizedWindow(
        heights=t.min_max_height, aspect=t.w2h_ratio, size=t.size, **_resizing(t)
    ),
    "CropNonEmptyMaskIfExists": _crop_on_label,
    "PadIfNeeded": _pad_if_needed,
    "Pad": _pad_sides,
    "HorizontalFlip": lambda t: RandomFlip(1),
    "VerticalFlip": lambda t: RandomFlip(1, "vertical"),
    "Transpose": lambda t: turns.RandomTranspose(1),
    "RandomRotate90": lambda t: turns.RandomQuarterTurn(),
    "D4": lambda t: turns.RandomSymmetry(),
    "SquareSymmetry": lambda t: turns.RandomSymmetry(),
    "Rotate": lambda t: RandomRotate(t.limit if hasattr(t, "limit") else t.angle_range, **_warping(t)),
    "Affine": _affine,
    "ShiftScaleRotate": _affine,
    "Perspective": lambda t: RandomPerspective(distortion=t.scale, rule="albumentations", **_warping(t)),
    "ElasticTransform": _elastic,
    "GridDistortion": _grid_distortion,
    "OpticalDistortion": lambda t: moves.LensDistortion(strength=t.distort_limit, **_warping(t)),
    "RandomBrightnessContrast": _brightness_contrast,
    "RandomGamma": lambda t: tone_curves.RandomGamma(gamma=scaled(t.gamma_limit, 0.01), p=1),
    "HueSaturationValue": lambda t: colors.RandomHsvLevels(
        hue=t.hue_shift_limit, saturation=t.sat_shift_limit, value=t.val_shift_limit
    ),
    "ColorJitter": _color_jitter,
    "RGBShift": _rgb_shift,
    "CLAHE": lambda t: equalizing.RandomClahe(
        clip_limit=t.clip_limit, rows=t.tile_grid_size[1], columns=t.tile_grid_size[0], p=1
    ),
    "Equalize": lambda t: equalizing.RandomEqualize(1, rule="opencv"),
    "GaussNoise": lambda t: noise.RandomGaussianNoise(
        std=t.std_range, mean=t.mean_range, per_channel=t.per_channel, p=1
    ),
    "MultiplicativeNoise": _multiplicative_noise,
    "Blur": lambda t: blur.RandomBoxBlur(sizes=_odd_sizes(t), p=1),
    "GaussianBlur": _gaussian_blur,
    "MedianBlur": lambda t: blur.RandomMedianBlur(sizes=_odd_sizes(t), p=1),
    "MotionBlur": _motion_blur,
    "Sharpen": _sharpen,
    "ImageCompression": _compression,
    "CoarseDropout": _coarse_dropout,
    "Erasing": lambda t: colors.RandomFittedErase(area=t.scale, aspect=t.ratio, **_holes(t)),
    "ChannelShuffle": lambda t: tone_curves.RandomChannelShuffle(1),
    "ToGray": lambda t: color_jitter.RandomGrayscale(1),
    "InvertImg": lambda t: tone_curves.RandomInvert(1),
    "Solarize": lambda t: color_jitter.RandomSolarize(1, threshold=scaled(t.threshold_range, 255)),
    "Posterize": _posterize,
    "Normalize": _normalize,
    "ToFloat": lambda t: colors.NormalizeShares() if t.max_value is None else Normalize(0, t.max_value),
    "ToTensorV2": _nothing,
    "NoOp": _nothing,
}
