"""The kernels, through random pipes on samples of awkward sizes and values.

A pipe may be refused when it is built. One that was built must give a batch.
"""

import numpy as np
import torch
from mask_targets import mask_runs
from point_targets import raw_widths, room_steps
from pycocotools import mask as coco_mask

import streamseg as ss
from streamseg._fields.instances import objects_of, viewed
from streamseg._fields.objects import Objects
from streamseg._formats.rle import parse_rle
from streamseg._kernels.permutation import permute
from streamseg._rendering.masks import Masks, Outline

_SIDES = [1, 1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 33, 64, 65, 300]
_ODD = [np.nan, np.inf, -np.inf, 3e38, -3e38, 1e-45, -0.0]


def _built(pipe, steps):
    for name, arguments in steps:
        try:
            pipe = getattr(pipe, name)(**arguments)
        except ValueError:
            continue
    return pipe


def _geometric_step(rng):
    size = {"height": rng.choice(_SIDES), "width": rng.choice(_SIDES)}
    filters = {"antialias": rng.random() < 0.5, "interpolation": rng.choice(["bilinear", "bicubic"])}
    filters["label_rule"] = rng.choice(["center", "opencv", "torch"])
    warp = {
        "degrees": rng.choice([0, 90, 180, 1e-9, rng.uniform(-180, 180)]),
        "scale": rng.choice([1, 1e-6, 0.5, 3, 1e6]),
    }
    warp |= {"shear_x": rng.choice([0, 30, 89.9]), "shift_x": rng.choice([0, 0.5, -3, 1e12])}
    sampling = {"interpolation": rng.choice(["nearest", "bilinear", "bicubic"]), "antialias": rng.random() < 0.5}
    sampling["border"] = rng.choice(["pad", "pad", "reflect", "symmetric"])
    matrix = [[rng.choice([0, 1, 1, -1, 1e-9, 1e9, rng.gauss(0, 1)]) for _ in range(3)] for _ in range(3)]
    offsets = np.random.default_rng(rng.getrandbits(32)).normal(0, 1, (rng.choice(_SIDES), rng.choice(_SIDES), 2))
    return rng.choice(
        [
            ("random_affine", {"degrees": 180, "scale": (0.1, 3), "shift": 0.5} | sampling),
            ("warp", {"matrix": matrix} | size | sampling),
            ("random_perspective", {"distortion": 1, "rule": rng.choice(["torchvision", "albumentations"])} | sampling),
            ("elastic", {"offsets": offsets * rng.choice([0, 1, 30, 1e30])} | sampling),
            ("random_elastic", {"sigma": rng.choice([1e-9, 1, 6, 1e9])} | sampling),
            ("random_grid_distortion", {"cells": rng.choice([1, 5, 400]), "keep_edges": rng.random() < 0.5} | sampling),
            ("random_symmetry", {}),
            ("random_pad", size | {"border": sampling["border"]}),
            ("letterbox", size),
            ("resize", size | filters),
            ("random_resized_crop", size | filters),
            ("random_crop", size | {"max_class_ratio": rng.choice([0.1, 0.75, 1])}),
            ("center_crop", size),
            ("crop", size | {"top": rng.choice([0, 0, 1, -2, 7]), "left": rng.choice([0, 0, 1, -2, 7])}),
            ("large_scale_jitter", size),
            ("pad", size),
            ("flip", {"direction": rng.choice(["horizontal", "vertical", "diagonal"])}),
            ("rotate", {"degrees": warp["degrees"], "expand": rng.random() < 0.5}),
            ("affine", warp | sampling),
        ]
    )


def _color_step(rng):
    return rng.choice(
        [
            ("photometric_distortion", {"p": 0.8}),
            ("color_jitter", dict.fromkeys(("brightness", "contrast", "saturation", "hue"), 0.5)),
            ("gaussian_blur", {"sigma": rng.choice([1e-30, 0.1, 0.7, 2, 30])}),
            ("grayscale", {}),
            ("solarize", {}),
        ]
    )


def _instances(rng, random, shape):
    """With masks as bitmaps, or as the polygons and RLE that a source keeps."""
    count, size = rng.randrange(4), np.array(shape[::-1])
    corners = np.sort(random.uniform(-0.2, 1.2, (count, 2, 2)), axis=1) * size
    bitmaps = random.random((count, *shape)) < rng.choice([0, 0.02, 0.5, 1])
    instances = ss.Instances(corners.reshape(-1, 4), np.zeros(count, int), masks=bitmaps)
    if rng.random() < 0.4:
        turned = random.uniform((-0.2, -0.2, 0, 0, -4), (1.2, 1.2, 2, 2, 4), (count, 5)) * (*size, *size, 1)
        instances = instances.replace(rotated_boxes=turned.round() if rng.random() < 0.3 else turned)
    if rng.random() < 0.7:
        rles = [coco_mask.encode(np.asfortranarray(bitmap, np.uint8))["counts"] for bitmap in bitmaps]
        forms = [rng.choice([rle, [(random.uniform(-1, 2, (5, 2)) * size).ravel()], []]) for rle in rles]
        instances = viewed(
            ss.Instances, Objects(objects_of(instances).columns, Masks(tuple(map(Outline, forms)), shape))
        )
    return instances


def _pixels(rng, dtype, bands, label_type, batching):
    random, shape = np.random.default_rng(rng.getrandbits(32)), (rng.choice(_SIDES), rng.choice(_SIDES))
    image = random.integers(0, 256, (*shape, bands)).astype(dtype)
    if image.dtype.kind == "f":
        image.flat[random.integers(0, image.size, 3)] = rng.choices(_ODD, k=3)
    labels = random.integers(0, 256, shape) * (random.random(shape) < rng.choice([0.02, 1]))
    is_rgb = (dtype, bands) == (np.uint8, 3)
    steps = [(_color_step if is_rgb and rng.random() < 0.4 else _geometric_step)(rng) for _ in range(rng.randrange(6))]
    steps += [("normalize", {"mean": 100, "std": 50})] * rng.randrange(2) + [_geometric_step(rng)] * rng.randrange(2)
    reflects = any(arguments.get("border", "pad") != "pad" for _, arguments in steps)  # which refuses objects
    instances = None if reflects else _instances(rng, random, shape)
    sample = ss.Sample(image=image, semantic=labels.astype(label_type), instances=instances)
    pipe = _built(ss.sources.samples([sample]).seed(rng.randrange(100)), steps)
    try:
        batch = pipe.batch(1, stride=rng.choice([1, 8]), **batching)[0]
    except ss.DataError:  # such as a crop outside the image
        return False
    except ValueError as error:
        if "matrix must be invertible" not in str(error):  # which only the image's size can show
            raise
        return False
    assert batch.images.tensors.shape == (1, bands, *batch.semantic.shape[1:])
    assert (batch.semantic[batch.images.mask] == 255).all()
    assert set(batch.semantic.unique().tolist()) <= {*np.unique(labels).tolist(), 255}
    if not reflects:
        assert batch.instances[0].boxes.isfinite().all()
        assert getattr(batch.instances[0], "rotated_boxes", torch.zeros(0)).isfinite().all()
        assert not (batch.instances[0].masks & batch.images.mask).any()
    return True


def rgb_pixels(rng):
    return _pixels(rng, np.uint8, 3, np.uint8, {"channels_last": rng.random() < 0.5})


def deep_pixels(rng):
    dtype, half = rng.choice(
        [(np.uint8, None), (np.uint16, None), (np.float32, torch.bfloat16), (np.float64, None), (np.int16, None)]
    )
    return _pixels(rng, dtype, rng.choice([1, 2, 3, 5]), rng.choice([np.uint16, np.int32]), {"dtype": half})


def _grid(rng):
    size = [rng.choice([1e-4, 0.1, 1, 1, 7]) for _ in range(3)]
    low = [rng.choice([0, -4, -76.8, 1e6]) if rng.random() < 0.3 else -4 for _ in range(3)]
    high = [start + step * rng.choice([1, 2.5, 40, 480, 2**21]) for start, step in zip(low, size, strict=True)]
    caps = {"max_num_points": rng.choice([-1, 1, 5]), "max_voxels": rng.choice([-1, 1, 2, 300, 10**9])}
    return {"voxel_size": size, "point_cloud_range": low + high, **caps}


def _cloud(rng, random):
    points = random.normal(0, 3, (rng.choice([0, 1, 2, 255, 256, 257, 2000]), rng.choice([3, 4, 5])))
    return points.round() if rng.random() < 0.3 else points


def voxels(rng):
    random, grid = np.random.default_rng(rng.getrandbits(32)), _grid(rng)
    points = _cloud(rng, random)
    odd = random.integers(0, max(points.size, 1), min(points.size, 9))
    points.flat[odd] = rng.choices([*_ODD, *grid["point_cloud_range"]], k=len(odd))
    try:
        voxelize = ss.Voxelization(**grid)
    except ValueError:
        return False
    result = voxelize(torch.from_numpy(points).to(rng.choice([torch.float32, torch.float64])))
    coords = result if isinstance(result, torch.Tensor) else result[1]
    assert ((coords >= -1) & (coords < voxelize.grid_size.flip(0))).all()
    return True


def point_steps(rng):
    random = np.random.default_rng(rng.getrandbits(32))
    points, boxes = _cloud(rng, random).astype(np.float32), random.uniform(0.01, 5, (rng.randrange(5), 7))
    sample = ss.Sample(
        points=points,
        point_labels=random.integers(0, 3, len(points)),
        instances3d=ss.Instances3d(boxes, np.zeros(len(boxes), int)),
    )
    choices = [("random_rotate_points", {}), ("flip_points", {}), ("perturb_objects", {}), ("shuffle_points", {})]
    choices += [
        ("scale_points", {"factor": rng.choice([1e-9, 2, 1e9])}),
        ("subsample_points", {"n": rng.choice([1, 256])}),
    ]
    choices += [("filter_range", {"point_cloud_range": _grid(rng)["point_cloud_range"]})]
    steps = [*rng.choices(choices, k=rng.randrange(4)), ("voxelize", _grid(rng))]
    assert _built(ss.sources.samples([sample]).repeat(2), steps).batch(2)[0].points.features.isfinite().all()
    return True


def rle(rng):
    """Any text that is accepted gives the mask that pycocotools gives."""
    text = bytes(rng.choice([rng.randrange(48, 64), rng.randrange(47, 113)]) for _ in range(rng.randrange(1, 14)))
    runs, pixels = parse_rle(text)
    if not 0 < pixels < 1 << 20:
        return False
    expected, mask = coco_mask.decode({"size": [pixels, 1], "counts": text})[:, 0], np.zeros(pixels, np.uint8)
    for start, stop in runs:
        mask[start:stop] = 1
    assert np.array_equal(mask, expected)
    return True


def permutation(rng):
    length = max(2 ** rng.randrange(62) + rng.choice([-1, 0, 1]), 1)
    moved = permute(np.arange(max(length - 600, 0), length), length, rng.getrandbits(63))
    assert len(np.unique(moved[(moved >= 0) & (moved < length)])) == min(length, 600)
    return True


KERNEL_TARGETS = {
    target.__name__: target
    for target in (rgb_pixels, deep_pixels, voxels, point_steps, room_steps, raw_widths, rle, permutation, mask_runs)
}
