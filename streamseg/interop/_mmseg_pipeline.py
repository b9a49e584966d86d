"""mmsegmentation's pipeline entries as our steps. Each function has its namesake's arguments and defaults."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from streamseg._arguments import flag, integer, interval, number, numbers, positive, probability
from streamseg._pipe.pipe import Pipe
from streamseg.interop import _mmseg_resizes as resizes
from streamseg.interop._mmseg import META_KEYS
from streamseg.interop._mmseg_config import (
    LOCAL_FILES,
    Config,
    Context,
    Samples,
    as_list,
    as_pair,
    as_pairs,
    call_with,
    name_of,
    only,
    require_first_of_its_kind,
    type_of,
    within,
)


def translate(pipe: Samples, entries: Any, context: Context) -> Samples:
    known = _ENTRIES[context.version]
    for entry in as_list(entries):
        name = type_of(entry)
        with within(name):
            if name not in known:
                raise ValueError(
                    "cannot honour this step; take it out and add your own with .map(fn). "
                    f"For {context.version} there are {', '.join(sorted(known))}"
                )
            pipe = call_with(known[name], entry, pipe, context)
        context = context._replace(earlier=(*context.earlier, *map(type_of, flattened(entry))))
    return pipe


def flattened(entries: Any) -> Iterator[Config]:
    """Every entry in order, with those inside wrappers."""
    if isinstance(entries, list | tuple):
        for entry in entries:
            yield from flattened(entry)
    else:
        type_of(entries)
        yield entries
        yield from flattened(entries.get("transforms", ()))


def moves_pixels(entry: Config) -> bool:
    return any(word in type_of(entry) for word in ("Resize", "Crop", "RandomFlip", "Rotate", "Pad"))


def _branch(entries: Any, context: Context) -> Callable[[Samples], Samples]:
    return partial(translate, entries=entries, context=context)


def _fill(value: Any, context: Context) -> tuple[float, ...]:
    """As OpenCV reads it: channels that get no number get 0. Until Normalize, they are in BGR order."""
    fill = (*numbers("pad_val", value), 0.0, 0.0)[:3]
    return (fill if "Normalize" in context.earlier else fill[::-1]) if any(fill) else (0,)


def _pads_as_ignored(name: str, value: Any, context: Context) -> None:
    only(name, value, context.ignore_index, fix="labels are padded with the data set's ignore_index")


def _load_image(
    pipe: Samples,
    context: Context,
    to_float32: bool = False,
    color_type: str = "color",
    imdecode_backend: str = "cv2",
    file_client_args: Any = None,
    backend_args: Any = None,
    ignore_empty: bool = False,
) -> Samples:
    """Like LoadAnnotations, it is only checked here: the source does the loading."""
    only("to_float32", to_float32, False)
    only("color_type", color_type, "color")
    only("ignore_empty", ignore_empty, False, fix="use .replace_errors(limit)")
    if context.earlier:
        raise ValueError("cannot honour it anywhere but at the start")
    return _load_annotations(pipe, context, None, imdecode_backend, file_client_args, backend_args)


def _load_annotations(
    pipe: Samples,
    context: Context,
    reduce_zero_label: bool | None = None,
    imdecode_backend: str = "pillow",
    file_client_args: Any = None,
    backend_args: Any = None,
) -> Samples:
    only("imdecode_backend", imdecode_backend, "pillow", "cv2", "turbojpeg")
    only("file_client_args", file_client_args, *LOCAL_FILES)
    only("backend_args", backend_args, *LOCAL_FILES)
    return pipe


def _random_choice_resize(
    pipe: Samples, context: Context, scales: Any, resize_type: Any = "Resize", **options: Any
) -> Samples:
    only("resize_type", name_of(resize_type), "Resize", "ResizeShortestEdge")
    if name_of(resize_type) == "ResizeShortestEdge":
        entries = [{"type": resize_type, "scale": scale, **options} for scale in as_list(scales)]
        return _random_choice(pipe, context, entries)
    return resizes.resize_to_one_of(pipe, scales, options)


def _random_crop(
    pipe: Samples, context: Context, crop_size: Any, cat_max_ratio: float = 1.0, ignore_index: int = 255
) -> Samples:
    height, width = as_pair("crop_size", (crop_size, crop_size) if isinstance(crop_size, int) else crop_size)
    if positive("cat_max_ratio", cat_max_ratio) < 1:
        only("ignore_index", ignore_index, context.ignore_index, fix="it must be the data set's")
    return pipe.random_crop(height=height, width=width, max_class_ratio=min(cat_max_ratio, 1.0))


def _random_flip_0(
    pipe: Samples, context: Context, prob: Any = None, direction: Any = "horizontal", flip_ratio: Any = None
) -> Samples:
    if context.view is not None:
        chosen: Any = context.view[1]
        return pipe if chosen is None else pipe.flip(chosen)
    require_first_of_its_kind("RandomFlip", context)
    return _random_flip_1(pipe, context, flip_ratio if prob is None else prob, direction)


def _random_flip_1(
    pipe: Samples, context: Context, prob: Any = None, direction: Any = "horizontal", swap_seg_labels: Any = None
) -> Samples:
    only("swap_seg_labels", swap_seg_labels, None)
    directions = as_list(direction)
    odds = [probability("prob", one) for one in as_list(prob)]
    if not isinstance(prob, list | tuple):
        odds = [odds[0] / len(directions) for _ in directions]
    if len(odds) != len(directions) or sum(odds) > 1 + 1e-9:
        raise ValueError(f"prob must have one value for each direction, and add up to 1 at most, got {prob!r}")
    if len(odds) == 1:
        p, only_way = odds[0], directions[0]
        return pipe if p == 0 else pipe.flip(only_way) if p == 1 else pipe.random_flip(p, only_way)
    flips = [partial(Pipe.flip, direction=one) for one in directions]
    return pipe.one_of(*flips, _branch([], context), weights=[*odds, max(1 - sum(odds), 0)])


def _random_rotate(
    pipe: Samples,
    context: Context,
    prob: float,
    degree: Any,
    pad_val: Any = 0,
    seg_pad_val: int = 255,
    center: Any = None,
    auto_bound: bool = False,
) -> Samples:
    _pads_as_ignored("seg_pad_val", seg_pad_val, context)
    only("center", center, None)
    only("auto_bound", auto_bound, False)
    ends = numbers("degree", degree if isinstance(degree, list | tuple) else (degree, -number("degree", degree)))
    clockwise = interval("degree", sorted(ends))
    return pipe.random_rotate((-clockwise[1], -clockwise[0]), p=probability("prob", prob), fill=_fill(pad_val, context))


def _photometric_distortion(
    pipe: Samples,
    context: Context,
    brightness_delta: float = 32,
    contrast_range: Any = (0.5, 1.5),
    saturation_range: Any = (0.5, 1.5),
    hue_delta: int = 18,
) -> Samples:
    if "Normalize" in context.earlier:
        raise ValueError("cannot honour it after Normalize, since it works on 8-bit colours")
    return pipe.photometric_distortion(
        brightness=number("brightness_delta", brightness_delta, 0, 255),
        contrast=interval("contrast_range", contrast_range, 0, 255),
        saturation=interval("saturation_range", saturation_range, 0, 255),
        hue_degrees=2 * int(number("hue_delta", integer("hue_delta", hue_delta), 0, 90)),
    )


def _normalize(pipe: Samples, context: Context, mean: Any, std: Any, to_rgb: bool = True) -> Samples:
    only("to_rgb", to_rgb, True, fix="for a BGR model, reverse mean and std here, and flip the batch's channels")
    return pipe.normalize(mean, std)


def _pad_0(
    pipe: Samples,
    context: Context,
    size: Any = None,
    size_divisor: Any = None,
    pad_val: Any = 0,
    seg_pad_val: int = 255,
) -> Samples:
    _pads_as_ignored("seg_pad_val", seg_pad_val, context)
    if (size is None) == (size_divisor is None):
        raise ValueError("it takes either size or size_divisor")
    if size is None:
        return pipe.pad(divisor=integer("size_divisor", size_divisor, 1), fill=_fill(pad_val, context))
    height, width = as_pair("size", size)
    return pipe.pad(height=height, width=width, fill=_fill(pad_val, context))


def _pad_1(
    pipe: Samples,
    context: Context,
    size: Any = None,
    size_divisor: Any = None,
    pad_to_square: bool = False,
    pad_val: Any = 0,
    padding_mode: str = "constant",
) -> Samples:
    only("pad_to_square", pad_to_square, False)
    only("padding_mode", padding_mode, "constant")
    values = pad_val if isinstance(pad_val, Mapping) else {"img": pad_val}
    _pads_as_ignored("pad_val['seg']", values.get("seg", 255), context)
    fill = values.get("img", 0)
    turned = None if size is None else as_pair("size", size)[::-1]  # here it is (width, height)
    return _pad_0(pipe, context, turned, size_divisor, [fill] * 3 if isinstance(fill, int) else fill, pipe.ignore_index)


def _multi_scale_flip_aug(
    pipe: Samples,
    context: Context,
    transforms: Any,
    img_scale: Any,
    img_ratios: Any = None,
    flip: bool = False,
    flip_direction: Any = "horizontal",
) -> Samples:
    scales: Sequence[tuple[int, int] | float]
    if img_scale is None:
        scales = [positive("img_ratios", ratio) for ratio in as_list(img_ratios)]
    else:
        scales = pairs = as_pairs("img_scale", img_scale)
        # mmsegmentation ignores the ratios if img_scale is a list of scales.
        if img_ratios is not None and not isinstance(img_scale[0], list | tuple):
            ratios = [positive("img_ratios", ratio) for ratio in as_list(img_ratios)]
            scales = [(int(pairs[0][0] * ratio), int(pairs[0][1] * ratio)) for ratio in ratios]
    directions = as_list(flip_direction)
    flips = [None] * len(directions) + (directions if flag("flip", flip) else [])
    return pipe.views(*(_branch(transforms, context._replace(view=view)) for view in itertools.product(scales, flips)))


def _test_time_aug(pipe: Samples, context: Context, transforms: Any) -> Samples:
    return pipe.views(*(_branch(entries, context) for entries in itertools.product(*map(as_list, transforms))))


def _random_choice(pipe: Samples, context: Context, transforms: Any, prob: Any = None) -> Samples:
    return pipe.one_of(*(_branch(entries, context) for entries in transforms), weights=prob)


def _random_apply(pipe: Samples, context: Context, transforms: Any, prob: float = 0.5) -> Samples:
    return _random_choice(pipe, context, [transforms, []], [probability("prob", prob), 1 - prob])


def _pack(pipe: Samples, context: Context, meta_keys: Any = ()) -> Samples:
    """Packing is left to `batch` and `to_mmseg`; this only refuses what they would not give."""
    for key in as_list(meta_keys):
        only("meta_keys", key, *META_KEYS[context.version])
    return pipe


def _collect(pipe: Samples, context: Context, keys: Any, meta_keys: Any = ()) -> Samples:
    for key in as_list(keys):
        only("keys", key, "img", "gt_semantic_seg")
    return _pack(pipe, context, meta_keys)


_SHARED: dict[str, Callable[..., Samples]] = {
    "LoadImageFromFile": _load_image,
    "LoadAnnotations": _load_annotations,
    "ResizeToMultiple": resizes.resize_to_multiple,
    "RandomCrop": _random_crop,
    "RandomRotate": _random_rotate,
    "PhotoMetricDistortion": _photometric_distortion,
    "Normalize": _normalize,
}
_ENTRIES: dict[str, dict[str, Callable[..., Samples]]] = {
    "0.x": {
        **_SHARED,
        "Resize": resizes.resize_0,
        "RandomFlip": _random_flip_0,
        "Pad": _pad_0,
        "MultiScaleFlipAug": _multi_scale_flip_aug,
        "DefaultFormatBundle": lambda pipe, context: pipe,
        "ImageToTensor": lambda pipe, context, keys: _collect(pipe, context, keys),
        "Collect": _collect,
    },
    "1.x": {
        **_SHARED,
        "Resize": resizes.resize_1,
        "RandomResize": resizes.random_resize,
        "RandomChoiceResize": _random_choice_resize,
        "ResizeShortestEdge": resizes.resize_shortest_edge,
        "RandomFlip": _random_flip_1,
        "Pad": _pad_1,
        "TestTimeAug": _test_time_aug,
        "RandomChoice": _random_choice,
        "RandomApply": _random_apply,
        "PackSegInputs": _pack,
    },
}
