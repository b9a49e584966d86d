"""Random chains of steps, for property tests."""

from hypothesis import strategies as st

sides = st.integers(1, 40)


def step(name, **arguments):
    return st.tuples(st.just(name), st.fixed_dictionaries(arguments))


geometric = st.one_of(
    step(
        "resize", height=sides, width=sides, antialias=st.booleans(), label_rule=st.sampled_from(["center", "opencv"])
    ),
    step("random_resized_crop", height=sides, width=sides, interpolation=st.sampled_from(["bilinear", "bicubic"])),
    step("center_crop", height=sides, width=sides),
    step("random_resize", scale=st.just((0.5, 2.0))),
    step("random_crop", height=sides, width=sides, max_class_ratio=st.sampled_from([0.3, 1.0])),
    step("flip", direction=st.sampled_from(["horizontal", "vertical", "diagonal"])),
    step("pad", height=sides, width=sides, fill=st.sampled_from([0, 9, (1, 2, 3)])),
)
sampling = {
    "border": st.sampled_from(["pad", "pad", "reflect", "symmetric"]),
    "interpolation": st.sampled_from(["bilinear", "bilinear", "nearest", "bicubic"]),
    "antialias": st.booleans(),
}
warps = st.one_of(
    step("random_affine", degrees=st.just(180), scale=st.just((0.3, 2)), shift=st.just(0.2), **sampling),
    step("rotate", degrees=st.sampled_from([90, 33, -45]), expand=st.booleans(), fill=st.sampled_from([0, 9])),
    step("random_perspective", rule=st.sampled_from(["torchvision", "albumentations"]), **sampling),
    step("random_elastic", sigma=st.sampled_from([0.5, 4, 50]), **sampling),
    step("random_grid_distortion", keep_edges=st.booleans(), **sampling),
    step("random_symmetry"),
    step("random_pad", height=sides, width=sides, border=sampling["border"]),
)
colors = st.one_of(
    step("photometric_distortion", p=st.just(0.7)),
    step("color_jitter", **dict.fromkeys(["brightness", "contrast", "saturation", "hue"], st.just(0.3))),
    step("random_grayscale", p=st.just(0.5)),
    step("gaussian_blur", sigma=st.floats(0.1, 3)),
)
chains = st.tuples(
    st.lists(geometric | colors, max_size=6),
    st.lists(step("normalize"), max_size=1),
    st.lists(geometric, max_size=3),
).map(lambda parts: [item for part in parts for item in part])


def build(source, chain, between=None):
    for name, arguments in chain:
        source = getattr(source, name)(**arguments)
        source = source.map(between) if between else source
    return source
