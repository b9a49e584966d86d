"""The colour and pixel kernels, through random pipes with extreme arguments on samples of awkward sizes and values."""

import numpy as np

import streamseg as ss

_SIDES = [1, 1, 2, 3, 5, 10, 11, 21, 22, 31, 32, 33, 63, 64, 65, 130]
_ODD = [np.nan, np.inf, -np.inf, 3e38, -3e38, 1e-45, -0.0]


def _step(rng, is_rgb, is_eight_bit):
    """Its name, its arguments, and whether it takes a full scale."""
    size, share, coin = rng.choice([1, 3, 5, 9, 41]), rng.choice([0, 1, rng.random()]), rng.random() < 0.5
    grid = {"rows": rng.choice([1, 2, 8, 64]), "columns": rng.choice([1, 3, 8, 64])}
    scaled = [
        ("clahe", grid | {"clip_limit": rng.choice([0.01, 4, 256])}),
        ("equalize", {"rule": rng.choice(["pillow", "opencv"])}),
        ("autocontrast", {}),
        ("gaussian_noise", {"std": share, "per_channel": coin, "clip": share < 0.5, "seed": rng.getrandbits(70)}),
        ("multiplicative_noise", {"factor": (0, rng.choice([0, 1, 255])), "per_channel": coin}),
        ("sharpen", {"alpha": share, "lightness": rng.choice([0, 1, 100])}),
        ("sharpness", {"factor": rng.choice([0, 2, 100])}),
        ("gamma", {"gamma": rng.choice([0.01, 0.9, 100])}),
        ("posterize", {"bits": rng.randrange(9)}),
        ("random_channel_shift", {"shift": share, "gain": (0, 3), "p": 1}),
        ("random_holes", {"height": (0, 1), "width": (0, 1), "fill": "noise" if coin else 1, "label": 0, "p": 1}),
        *[("random_hsv_shift", {"saturation": 1, "value": 1, "p": 1}), ("trivial_augment", {})] * is_rgb,
        *[("random_hsv_scale", {"hue_degrees": 360, "value": (0, 9)}), ("timm_augment", {"each": 1})] * is_rgb,
    ]
    others = [
        ("box_blur", {"size": size}),
        ("median_blur", {"size": min(size, 9)}),
        ("gaussian_blur", {"sigma": rng.choice([1e-6, 1, 1000]), "size": size}),
        ("random_motion_blur", {"sizes": [size], "direction": 1, "shift": 1, "p": 1}),
        ("random_channel_shuffle", {"p": 1}),
        *[("jpeg_artifacts", {"quality": rng.choice([1, 100])})] * is_eight_bit,
        ("rotate", {"degrees": rng.uniform(-180, 180)}),
        ("affine", {"shift_x": rng.choice([0.4, 3])}),
        ("pad", {"height": rng.choice(_SIDES), "width": rng.choice(_SIDES)}),
        ("random_crop", {"height": rng.choice(_SIDES), "width": rng.choice(_SIDES)}),
    ]
    step = rng.choice(scaled + others)
    return *step, step in scaled


def _colors(rng, dtype, bands):
    random, shape = np.random.default_rng(rng.getrandbits(32)), (rng.choice(_SIDES), rng.choice(_SIDES))
    image = random.integers(-300, 300, (*shape, bands)).astype(dtype) * (rng.random() < 0.9)
    if image.dtype.kind == "f":
        image.flat[random.integers(0, image.size, 3)] = rng.choices(_ODD, k=3)
    pipe = ss.sources.samples([ss.Sample(image=image, semantic=np.ones(shape, np.uint8))]).seed(rng.randrange(100))
    for _ in range(rng.randrange(1, 6)):
        name, arguments, is_scaled = _step(rng, bands in (1, 3), dtype == np.uint8)
        scale = {"full_scale": rng.choice([1, 100, 255])} if is_scaled else {}
        pipe = getattr(pipe, name)(**arguments, **scale)
    try:
        batch = pipe.batch(1)[0]
    except ss.DataError:  # such as a crop of padding alone
        return False
    assert batch.images.tensors.numpy().dtype == dtype
    assert batch.images.tensors.shape == (1, bands, *batch.semantic.shape[1:])
    assert ((batch.semantic == 255) == batch.images.mask).all()
    return True


def eight_bit_colors(rng):
    return _colors(rng, np.uint8, rng.choice([1, 2, 3, 3, 5]))


def deep_colors(rng):
    return _colors(rng, rng.choice([np.uint16, np.int16, np.int32, np.float32, np.float64]), rng.choice([1, 3, 4]))


COLOR_TARGETS = {target.__name__: target for target in (eight_bit_colors, deep_colors)}
