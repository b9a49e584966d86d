"""What all colour and pixel steps promise: fusion, padding, depth, `Frames`, probabilities and frozen draws."""

import pickle
import random
import re
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from color_targets import eight_bit_colors
from hypothesis import given
from hypothesis import strategies as st
from support import noise, numbered, one, python

import streamseg as ss
from streamseg._kernels.histograms import clahe
from streamseg._steps.draws import Draws
from streamseg._steps.policies import _COLORS, _DRAWN

POINTWISE = {
    "adjust_colors": {"brightness": 20, "contrast": 1.2},
    "enhance_colors": {"brightness": 1.1, "contrast": 0.7},
    "solarize": {"threshold": 140.5},
    "brightness_contrast": {"brightness": -0.1, "contrast": 1.3, "relative": True},
    "gamma": {"gamma": 1.4},
    "channel_shift": {"shift": 0.1, "gain": 0.8},
    "invert": {},
    "posterize": {"bits": 8},
}
FOR_RGB = {
    "hsv_shift": {"hue_degrees": 50, "saturation": 0.1, "value": -0.1},
    "adjust_colors": {"saturation": 1.3, "hue_degrees": 20},
    "enhance_colors": {"saturation": 1.5, "hue": 0.1, "contrast": 1.2},
    "grayscale": {},
    "channel_shift": {"shift": (0.1, 0, -0.2), "gain": (1, 1.2, 0.9)},
    "channel_shuffle": {"order": (1, 2, 0)},
}
FILTERS = {
    "box_blur": {"size": 5},
    "gaussian_blur": {"sigma": 1, "size": 3},
    "median_blur": {"size": 3},
    "motion_blur": {"size": 7, "degrees": 30, "direction": 0.4},
    "sharpen": {"alpha": 0.3, "lightness": 0.8},
    "sharpness": {"factor": 1.7},
    "gaussian_noise": {"std": 0.1, "seed": 3},
    "multiplicative_noise": {"per_channel": False},
    "erase": {"boxes": [(2, 3, 12, 9), (8, -4, 50, 30)], "fill": "noise"},
    "autocontrast": {},
    "equalize": {"rule": "opencv"},
    "clahe": {"rows": 2, "columns": 3},
}
JPEG = {"jpeg_artifacts": {"quality": 40}}
MOVES = [
    ("crop", {"top": 3, "left": 5, "height": 17, "width": 22}),
    ("center_crop", {"height": 9, "width": 30}),
    ("flip", {}),
    ("pad", {"height": 45, "width": 50, "fill": 1}),
]
KINDS = [(np.uint8, 3, 255), (np.uint8, 1, 255), (np.uint16, 5, 65535), (np.float32, 3, 1)]


def scaled(dtype, channels, white, seed=0, shape=(37, 41)):
    return (noise(*shape, channels, seed=seed, high=200) * (white / 255) + 20 * (white / 255)).astype(dtype)


def then(pipe, name, options):
    return getattr(pipe, name)(**options)


@given(st.data(), st.sampled_from(KINDS))
def test_fused_equals_stepwise(data, kind):
    choices = [*POINTWISE.items(), *FILTERS.items(), *MOVES * 4]
    choices += [*FOR_RGB.items()] * (kind[1] == 3) + [*JPEG.items()] * (kind[0] == np.uint8)
    fused = stepwise = one(image=scaled(*kind), extras={"clip": ss.Frames([scaled(*kind, seed=1)])})
    for step in data.draw(st.lists(st.sampled_from(choices), min_size=1, max_size=6)):
        fused, stepwise = then(fused, *step), then(stepwise, *step).map(ss.Sample.rendered)
    ours, expected = (pipe.normalize(10, 3).batch(1)[0] for pipe in (fused, stepwise))
    assert torch.equal(ours.images.tensors, expected.images.tensors)
    assert torch.equal(ours.extras["clip"], expected.extras["clip"])


@pytest.mark.parametrize(("name", "options"), (FILTERS | JPEG).items())
def test_a_filter_neither_reads_nor_changes_a_border_of_padding(name, options):
    pipe, border = one(image=scaled(*KINDS[0])), {"height": 60, "width": 70, "fill": (250, 0, 7)}
    after = then(pipe, name, options).pad(**border)[0].image
    assert np.array_equal(then(pipe.pad(**border), name, options)[0].image, after)
    assert not np.array_equal(pipe.pad(**border)[0].image, after)


@pytest.mark.parametrize("kind", KINDS[::2])
@pytest.mark.parametrize(("name", "options"), FILTERS.items())
def test_a_filter_leaves_the_padding_of_a_warp_and_any_window_of_it_agrees(name, options, kind):
    turned = one(image=scaled(*kind, shape=(60, 150))).rotate(30, fill=9).map(ss.Sample.rendered)
    padding, before, after = turned[0].canvas().padding(), turned[0].image, then(turned, name, options)
    assert np.array_equal(after[0].image[padding], before[padding])
    assert not np.array_equal(after[0].image, before)
    assert np.array_equal(after.crop(top=4, left=9, height=30, width=70)[0].image, after[0].image[4:34, 9:79])


@pytest.mark.parametrize("name", ["autocontrast", "equalize", "clahe"])
def test_the_padding_of_a_warp_enters_no_histogram(name):
    turned = one(image=scaled(*KINDS[0])).rotate(30)
    real = ~turned[0].canvas().padding()
    pipes = (
        turned.map(lambda s, v=v: s.replace(image=np.where(real[..., None], s.image, np.uint8(v)))) for v in (0, 255)
    )
    dark, light = (then(pipe, name, FILTERS[name])[0].image[real] for pipe in pipes)
    assert np.array_equal(dark, light)


def test_what_a_later_crop_discards_is_not_filtered(monkeypatch):
    shapes = []
    monkeypatch.setattr("streamseg._rendering.filters.convolve", lambda pixels, *_: shapes.append(pixels.shape))
    one(image=noise(90, 90, 3)).box_blur(5).invert().flip().crop(top=20, left=30, height=10, width=16).batch(1)[0]
    assert shapes == [(14, 20, 3)]


@pytest.mark.parametrize(("name", "options"), [*POINTWISE.items(), *FOR_RGB.items(), *FILTERS.items()])
@pytest.mark.parametrize(("dtype", "white", "given"), [(np.uint16, 65535, 0), (np.float32, 1, 0), (np.int16, 10200, 1)])
def test_a_deep_image_changes_as_its_eight_bit_copy_does(name, options, dtype, white, given):
    given = given and "blur" not in name and name != "channel_shuffle"
    deep = then(one(image=scaled(dtype, 3, white)), name, options | ({"full_scale": white} if given else {}))[0].image
    found = np.abs(deep * (255 / white) - then(one(image=scaled(*KINDS[0])), name, options)[0].image)
    assert deep.dtype == dtype
    assert found.max() < (12 if name == "clahe" else 1.5)  # half a level, on a steep curve
    assert found.mean() < 0.75


def test_floats_are_not_rounded():
    image = np.random.default_rng(0).random((9, 20, 3), np.float32)
    assert one(image=image).brightness_contrast(contrast=0.5).invert()[0].image == pytest.approx(1 - image / 2)


@pytest.mark.parametrize(
    ("name", "options"), [(n, o) for n, o in (POINTWISE | FILTERS).items() if "noise" not in f"{n}{o}"]
)
def test_each_of_many_bands_changes_as_a_grey_image_does(name, options):
    bands = scaled(np.uint16, 5, 65535)
    if name in ("enhance_colors", "brightness_contrast"):  # they use the mean of all bands
        bands = bands[..., :1].repeat(5, 2)
    alone = [then(one(image=bands[..., n]), name, options)[0].image for n in range(5)]
    assert np.array_equal(then(one(image=bands), name, options)[0].image, np.dstack(alone))


def test_each_of_many_bands_can_have_its_own_shift():
    shifted = one(image=np.full((2, 2, 4), 100, np.uint8)).channel_shift([0, 0.2, -1, 0], gain=[1, 1, 1, 3])
    assert shifted[0].image[1, 1].tolist() == [100, 151, 0, 255]


@pytest.mark.parametrize(
    ("image", "steps", "message"),
    [
        (noise(4, 4, 5), lambda p: p.random_hsv_shift(p=0), "random_hsv_shift expects RGB or grey"),
        (noise(4, 4, 5), lambda p: p.photometric_distortion(p=0), r"saturation=\(1, 1\)"),
        (noise(4, 4, 2), lambda p: p.color_jitter(hue=0.1, p=0), "hue=0"),
        (noise(4, 4, 4), lambda p: p.random_grayscale(0), "RGB or grey"),
        (noise(4, 4, 4), lambda p: p.rand_augment(p=0), "rand_augment expects RGB"),
        (noise(4, 4, 4), lambda p: p.random_channel_shift(shift=[(0, 1)] * 3, p=0), "3 values"),
        (noise(4, 4, 4), lambda p: p.channel_shuffle([1, 0, 2]), "4 channel"),
        (noise(4, 4, 3, dtype=np.uint16), lambda p: p.random_jpeg_artifacts(p=0), "expects 8 bits"),
        (noise(4, 4, 3, dtype=np.int16), lambda p: p.random_gamma(p=0), "give full_scale="),
        (noise(4, 4, 3, dtype=np.float32), lambda p: p.invert(), "give full_scale="),
        (np.full((4, 4), np.nan), lambda p: p.invert(), "give full_scale="),
        (noise(4, 4, 3), lambda p: p.invert(full_scale=4095), "does not suit"),
        (noise(4, 4, 3), lambda p: p.random_holes(fill=300, p=0), "does not suit"),
    ],
)
def test_what_has_no_meaning_is_refused_whatever_is_drawn(image, steps, message):
    with pytest.raises(ss.DataError, match=message):
        steps(one(image=image))[0]


@pytest.mark.parametrize(
    "steps",
    [
        lambda p: p.box_blur(4),
        lambda p: p.random_motion_blur(sizes=()),
        lambda p: p.gamma(0),
        lambda p: p.random_gamma(p=2),
        lambda p: p.random_posterize(bits=(4, 9)),
        lambda p: p.random_gaussian_noise(std=(10, 50)),
        lambda p: p.random_hsv_shift(saturation=30),
        lambda p: p.channel_shuffle([0, 0, 1]),
        lambda p: p.clahe(rows=0),
        lambda p: p.erase([1, 2, 3, 4]),
        lambda p: p.erase([(5, 5, 2, 8)]),
        lambda p: p.random_holes(height=(8, 16)),
        lambda p: p.random_erase(fill="random"),
        lambda p: p.augment([("blur", 1)]),
        lambda p: p.augment([("equalize", 1)]),
        lambda p: p.rand_augment(magnitude=31),
        lambda p: p.invert(full_scale=0),
        lambda p: p.maybe(lambda q: q, p=1.5),
        lambda p: p.some_of(lambda q: q, n=2),
        lambda p: p.normalize().random_gaussian_noise(),
        lambda p: p.maybe(lambda q: q.normalize()).clahe(),
        lambda p: p.some_of(lambda q: q.normalize(), lambda q: q.invert(), n=2),
        lambda p: p.some_of(lambda q: q.invert(), lambda q: q.normalize(), n=2, shuffle=True),
        lambda p: p.random_patch_mask(patch_size=2, ratio=0.5).trivial_augment(),
    ],
)
def test_bad_arguments_and_places_are_refused_when_the_pipe_is_built(steps):
    with pytest.raises((ValueError, TypeError), match=r"must|takes|shares"):
        steps(one(image=noise(4, 4, 3)))


@pytest.mark.parametrize(("label", "expected"), [(None, 1), ("ignore", 255), (0, 0)])
def test_a_hole_changes_the_label_only_when_asked_and_never_padding(label, expected):
    pipe = (
        one(image=np.full((40, 40, 3), 50, np.uint8), semantic=np.ones((40, 40), np.uint8)).rotate(45).normalize(0, 10)
    )
    before, after = pipe.batch(1)[0], pipe.erase([(0, 0, 25, 15)], fill=(1, 2, 3), label=label).batch(1)[0]
    hole = torch.zeros(40, 40, dtype=torch.bool)
    hole[:15, :25] = ~before.images.mask[0, :15, :25]
    assert torch.equal(after.images.mask, before.images.mask)
    assert torch.equal(after.semantic[0], before.semantic[0].masked_fill(hole, expected))
    assert torch.equal(
        after.images.tensors[0], torch.tensor([1.0, 2, 3])[:, None, None].where(hole, before.images.tensors[0])
    )
    assert pipe.erase([(0, 0, 9, 9)])[0].meta.std == (10, 10, 10)


def test_noise_in_a_hole_is_standard_normal_after_normalize():
    hole = one(image=noise(99, 99, 3)).normalize().erase([(0, 0, 99, 99)], fill="noise")[0].image
    assert (hole.mean(), hole.std()) == pytest.approx((0, 1), abs=0.02)


FROZEN = {
    "random_brightness_contrast": "brightness_contrast(brightness=0.1079, contrast=0.8668)",
    "random_gamma": "gamma(gamma=1.1079)",
    "random_hsv_shift": "hsv_shift(hue_degrees=21.5753, saturation=-0.0799, value=-0.0439)",
    "random_hsv_scale": "hsv_scale(hue_degrees=2.9127, saturation=0.5339, value=0.7804)",
    "random_channel_shift": "channel_shift(shift=(0.0432, -0.0439, -0.0070), gain=(1.0, 1.0, 1.0))",
    "random_channel_shuffle": "channel_shuffle(order=(2, 0, 1))",
    "random_invert": "invert()",
    "random_posterize": "posterize(bits=4)",
    "random_autocontrast": "autocontrast()",
    "random_equalize": "equalize()",
    "random_clahe": "clahe(clip_limit=3.3091)",
    "random_box_blur": "box_blur(size=7)",
    "random_median_blur": "median_blur(size=7)",
    "random_motion_blur": "motion_blur(size=5, degrees=97.0886)",
    "random_sharpen": "sharpen(alpha=0.4309, lightness=0.5835)",
    "random_sharpness": "sharpness(factor=1.4854)",
    "random_gaussian_noise": "gaussian_noise(std=0.0408, seed=2079964175713795852)",
    "random_multiplicative_noise": "multiplicative_noise(seed=7099143378530073170)",
    "random_jpeg_artifacts": "jpeg_artifacts(quality=85)",
    "random_erase": "erase(boxes=((48, 1, 72, 54),), seed=4210926859948334793)",
    "random_holes": "erase(boxes=((29, 3, 38, 10), (32, 11, 43, 22)), seed=8181468046861102106)",
    "rand_augment": "augment(operations=(('posterize', 7), ('shift_x', -10)))",
    "trivial_augment": "augment(operations=(('shear_y', 0.759),))",
}


def drawn(name):
    """The twin that the step draws under a fixed name, with its numbers rounded."""
    pipe = getattr(one(image=noise(60, 80, 3)), name)(p=1)
    twin = pipe._program.chain.steps[0].draw(one(image=noise(60, 80, 3))[0], Draws("frozen"))
    return re.sub(r"\d+\.\d{5,}", lambda found: f"{float(found[0]):.4f}", str(twin))


@pytest.mark.parametrize("name", FROZEN)
def test_draws_are_frozen(name):
    assert drawn(name) == FROZEN[name]


@pytest.mark.parametrize("name", FROZEN)
def test_a_random_step_fires_with_p_and_gives_frames_its_draws(name):
    image = scaled(*KINDS[0])
    source = ss.sources.samples([ss.Sample(image=image, extras={"clip": ss.Frames([image])})] * 60)
    assert all(np.array_equal(sample.image, image) for sample in getattr(source, name)(p=0))
    samples = list(getattr(source, name)(p=0.5))
    assert 12 < sum(not np.array_equal(sample.image, image) for sample in samples) < 43
    assert all(np.array_equal(sample.extras["clip"].array[0], sample.image) for sample in samples)
    assert all(np.array_equal(pickle.loads(pickle.dumps(sample)).image, sample.image) for sample in samples[:4])


def test_noise_is_frozen():
    assert one(image=np.full((1, 2, 3), 128, np.uint8)).gaussian_noise(0.1, seed=5)[0].image.ravel().tolist() == [
        112,
        181,
        131,
        165,
        134,
        156,
    ]


def test_pending_filters_reach_worker_processes_and_tiles():
    source = ss.sources.samples([ss.Sample(image=scaled(*KINDS[0], seed=n)) for n in range(2)])
    tiles = source.box_blur(3).tiles(height=16, width=16).random_gaussian_noise(p=1).batch(3)
    with tiles.loader(1, executor="processes") as loader:
        assert all(torch.equal(a.images.tensors, b.images.tensors) for a, b in zip(loader, tiles, strict=True))


def test_no_step_starts_a_thread():
    program = f"""
import os, cv2, support
pipe = support.one(image=support.noise(600, 600, 3))
pipe.flip().batch(1)[0]
before = len(os.listdir("/proc/self/task"))
for name, options in [("clahe", {{}}), *{JPEG}.items(), *(("median_blur", dict(size=size)) for size in (3, 5, 7))]:
    getattr(pipe, name)(**options)[0].image
print(len(os.listdir("/proc/self/task")) - before)
"""
    if not Path("/proc/self/task").exists():
        pytest.skip("threads are counted in /proc")
    assert python("-c", program) == "0\n"


def note(letter):
    return lambda pipe: pipe.map(lambda sample: sample.with_extras(path=sample.extras.get("path", "") + letter))


def paths(pipe):
    return [sample.extras.get("path", "") for sample in pipe]


def test_maybe_runs_a_sub_pipe_with_its_probability():
    assert paths(numbered(2000).maybe(note("a"), p=0.3)).count("a") == pytest.approx(600, abs=70)
    assert paths(numbered(12).maybe(note("a"))) == ["", "a", "", "", "a", "a", "a", "", "", "a", "", ""]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"n": 2}, {"ab": 1, "ac": 1, "bc": 1}),
        ({"n": (0, 1)}, {"": 3, "a": 1, "b": 1, "c": 1}),
        ({"n": 2, "shuffle": True}, dict.fromkeys(["ab", "ac", "bc", "ba", "ca", "cb"], 1)),
        ({"n": 2, "replace": True}, {"aa": 1, "bb": 1, "cc": 1, "ab": 2, "ac": 2, "bc": 2}),
    ],
)
def test_some_of_chooses_evenly(options, expected):
    counts = Counter(paths(numbered(2000).some_of(*map(note, "abc"), **options)))
    assert counts == pytest.approx(
        {path: 2000 * odds / sum(expected.values()) for path, odds in expected.items()}, abs=75
    )


def test_some_of_is_frozen_and_a_branch_draws_afresh_each_time():
    assert paths(numbered(4).some_of(*map(note, "abcd"), n=(1, 3), shuffle=True)) == ["cd", "dc", "dc", "adb"]

    def twice(pipe):
        return pipe.random_map(lambda s, rng: s.with_extras(seen={*s.extras.get("seen", ()), rng.random()}))

    assert len(numbered(1).some_of(twice, n=2, replace=True)[0].extras["seen"]) == 2


def test_adding_steps_changes_no_other_draw():
    source = ss.sources.samples([ss.Sample(image=scaled(*KINDS[0]))] * 8)
    longer = source.maybe(lambda p: p.random_gamma(p=0)).some_of(lambda p: p.random_flip(0), n=1).random_invert(0)
    for a, b in zip(source.random_gamma().random_flip(), longer.random_gamma().random_flip(), strict=True):
        assert np.array_equal(a.image, b.image)


@pytest.mark.parametrize(
    ("ours", "theirs"), [("rand_augment", "RandAugment"), ("trivial_augment", "TrivialAugmentWide")]
)
def test_policies_draw_torchvisions_amounts(ours, theirs):
    v2 = pytest.importorskip("torchvision.transforms.v2", reason="torchvision is not installed")
    pipe = one(image=noise(60, 80, 3))
    step, sample, found = getattr(pipe, ours)()._program.chain.steps[0], pipe[0], {}
    for n in range(9000):
        for name, amount in step.draw(sample, Draws(str(n))).operations:
            found.setdefault(name, []).append(amount)
    for (name, (magnitudes, is_signed)), own in zip(
        getattr(v2, theirs)._AUGMENTATION_SPACE.items(), _DRAWN, strict=True
    ):
        assert len(found[own]) == pytest.approx(sum(map(len, found.values())) / 14, rel=0.15)
        if (amounts := magnitudes(31, 60, 80)) is not None:
            amounts = amounts.numpy()[slice(9, 10) if ours == "rand_augment" else slice(None)]
            amounts = np.concatenate([amounts, -amounts]) if is_signed else amounts * (255 if name == "Solarize" else 1)
            amounts = np.trunc(amounts * 1.000001) if "Translate" in name else amounts + (is_signed and own in _COLORS)
            assert np.unique(found[own]) == pytest.approx(np.unique(amounts), abs=1e-4)


def test_the_colour_kernels_stay_in_bounds():
    assert sum(eight_bit_colors(random.Random(case)) for case in range(300)) > 200


@pytest.mark.parametrize("name", ["box_blur", "sharpen", "gaussian_noise", "multiplicative_noise"])
def test_skipping_a_warps_padding_changes_no_real_pixel(name):
    turned = one(image=scaled(*KINDS[0], shape=(60, 200))).rotate(50, fill=9)
    real, unaware = ~turned[0].canvas().padding(), one(image=turned[0].image)
    assert np.array_equal(*(then(pipe, name, FILTERS[name])[0].image[real] for pipe in (turned, unaware)))


def test_clahe_of_a_turned_image_does_not_depend_on_skipping_its_padding():
    image, padding = scaled(*KINDS[0], shape=(61, 203)), np.zeros((61, 203), bool)
    padding[10:40, :70] = padding[30:, 120:] = True
    results = []
    for marks in (padding, padding.view(np.uint8) * 128):  # the search for spans reads signed bytes, and finds none
        results.append(np.empty_like(image))
        clahe(image, marks, 2, 3, 4.0, np.array([0, 255], np.float32), results[-1])
    assert np.array_equal(results[0][~padding], results[1][~padding])


@pytest.mark.parametrize(("dtype", "white"), [(np.uint8, 255), (np.float32, 1)])
@pytest.mark.parametrize("degrees", [0, 30])
def test_contrast_is_about_the_mean_of_the_real_pixels(dtype, white, degrees):
    image = (noise(70, 150, 3) * (white / 255)).astype(dtype)
    padded = one(image=image).rotate(degrees, fill=white).pad(height=80, width=200, fill=white, position="center")
    real = ~padded[0].canvas().padding()
    mean = padded[0].image[real].mean(0, np.float64) @ (0.2989, 0.587, 0.114)
    assert np.allclose(padded.enhance_colors(contrast=0)[0].image[real], mean, atol=0.5 if white == 255 else 1e-5)
