"""albumentations' transforms as our own steps, against the library. The last test repeats it on AlbumentationsX."""

import inspect
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
from support import PROJECT, digest, one
from translations import (
    BOXES,
    DRAWS,
    GRAINY,
    LABELS,
    SMOOTH,
    assert_same_distribution,
    assert_twins,
    documented,
    kinds,
    objects,
    scene,
    traits,
)

import streamseg as ss
from streamseg._pipe.datapipe import program_of
from streamseg._steps.fingerprint import fingerprint
from streamseg.interop._albumentations_table import TABLE

A = pytest.importorskip("albumentations")
IS_X = A.__version__ != "2.0.8"
pytestmark = pytest.mark.filterwarnings("ignore:ShiftScaleRotate is a special case")


def native(transform):
    return ss.interop.from_albumentations(transform, native=True)


def made(name, *arguments, **options):
    """Under either library's names for the arguments. It always fires, and marks its padding in the mask."""
    known = inspect.signature(getattr(A, name).__init__).parameters
    renamed = {
        key if key in known else {"limit": "angle_range"}.get(key, key.replace("_limit", "_range")): value
        for key, value in options.items()
    }
    return getattr(A, name)(*arguments, **{"p": 1} | ({"fill_mask": 255} if "border_mode" in known else {}) | renamed)


def both(value):
    return value, value


SKEWED = {"scale": {"x": both(1.2), "y": both(0.8)}, "shear": {"x": both(12), "y": both(-5)}, "keep_ratio": False}
TWINS = [  # the transform, its arguments, and the tolerance in levels
    ("Resize", (31, 90), {}, 1),
    ("Resize", (20, 25), {"mask_interpolation": 6}, 1),
    ("SmallestMaxSize", (64,), {}, 1),
    ("SmallestMaxSize", (), {"max_size_hw": (30, 80)}, 1),
    ("LongestMaxSize", (31,), {}, 1),  # 22.5 rows
    ("LongestMaxSize", (), {"max_size_hw": (30, None)}, 1),
    ("RandomScale", (both(0.37),), {}, 1),
    ("CenterCrop", (22, 31), {}, 0),
    ("CenterCrop", (50, 31, True, "bottom_left"), {}, 0),
    ("Crop", (3, 7, 40, 45), {}, 0),
    ("PadIfNeeded", (50, 71), {"fill": (1, 2, 3)}, 0),
    ("PadIfNeeded", (None, None, 32, 32), {"position": "top_right", "border_mode": 4}, 0),
    ("Pad", ((1, 2, 3, 4),), {"border_mode": 2}, 0),
    ("Pad", ((5, 2),), {}, 0),
    ("HorizontalFlip", (), {}, 0),
    ("VerticalFlip", (), {}, 0),
    ("Transpose", (), {}, 0),
    ("Rotate", (both(25),), {"border_mode": 4}, 2),
    ("Affine", (), {"rotate": both(25), "translate_percent": both(0.07), **SKEWED}, 2),
    ("Affine", (), {"translate_px": {"x": both(-4), "y": both(9)}, "interpolation": 0}, 0),
    ("ShiftScaleRotate", (both(0.1), both(-0.2), both(-70)), {"shift_limit_y": both(-0.2)}, 2),
    ("OpticalDistortion", (both(0.5),), {}, 2),
    ("OpticalDistortion", (both(-0.4),), {"border_mode": 4}, 2),
    ("RandomSizedCrop", (both(70), (30, 50)), {}, 1),
    ("MultiplicativeNoise", (both(1.3),), {}, 1),
    ("RandomBrightnessContrast", (both(0.15), both(-0.2), True), {}, 1),
    ("RandomBrightnessContrast", (both(-0.3), both(0.8), False), {}, 2),
    ("RandomGamma", (both(70),), {}, 1),
    ("HueSaturationValue", (both(17.6), both(-30), both(20)), {}, 5),
    ("ColorJitter", (both(1.2), both(1), both(1), both(0)), {}, 1),
    ("ColorJitter", (both(1), both(0.6), both(1), both(0)), {}, 1),
    ("ColorJitter", (both(1), both(1), both(1.5), both(0)), {}, 2),
    ("ColorJitter", (both(1), both(1), both(1), both(0.2)), {}, 5),
    ("RGBShift", (both(20), both(-7), both(90)), {}, 1),
    ("CLAHE", (both(3), (2, 3)), {}, 25),
    ("Equalize", (), {}, 0),
    ("Blur", (both(5),), {}, 1),
    ("GaussianBlur", (both(5), both(2.0)), {}, 1),
    ("GaussianBlur", (both(0), both(1.7)), {}, 2),
    ("MedianBlur", (both(5),), {}, 0),
    ("MotionBlur", (both(7), False, both(30), both(0.6)), {}, 1),
    ("Sharpen", (both(0.37), both(0.6)), {}, 1),
    ("ImageCompression", ("jpeg", both(30)), {}, 1),
    ("ToGray", (), {}, 1),
    ("InvertImg", (), {}, 0),
    ("Solarize", (both(0.4),), {}, 0),
    ("Posterize", (both(3),), {}, 0),
    ("Normalize", (), {}, 1e-5),
    ("Normalize", ((0.5, 0.5, 0.4), (0.2, 0.3, 0.4), 200), {}, 1e-5),
    ("ToFloat", (), {}, 1e-6),
    ("NoOp", (), {}, 0),
]
RANDOM = [
    ("SmallestMaxSize", ([30, 40, 64],), {}),
    ("RandomScale", ((-0.5, 0.3),), {"p": 0.7}),
    ("RandomCrop", (20, 30), {}),
    ("RandomCrop", (60, 30, True, "random"), {}),
    ("RandomResizedCrop", ((24, 32), (0.2, 0.9), (0.5, 3)), {}),
    ("RandomSizedCrop", ((15, 60), (24, 32), 0.8), {}),
    ("CropNonEmptyMaskIfExists", (12, 20, [*range(LABELS.max())]), {}),
    ("CropNonEmptyMaskIfExists", (12, 20, [*range(9)]), {}),
    ("OpticalDistortion", ((-0.2, 0.9),), {"border_mode": 4}),
    ("MultiplicativeNoise", ((0.6, 1.2), True), {}),
    ("MultiplicativeNoise", ((0.6, 1.2), False, True), {}),
    ("PadIfNeeded", (70, 70), {"position": "random"}),
    ("HorizontalFlip", (), {"p": 0.2}),
    ("RandomRotate90", (), {}),
    ("D4", (), {}),
    ("SquareSymmetry", (), {"p": 0.5}),
    ("Rotate", ((-10, 60),), {}),
    ("Affine", ((0.7, 1.4), (-0.1, 0.2)), {"rotate": (0, 30), "shear": (-5, 20), "keep_ratio": False}),
    ("Affine", ((0.7, 1.4),), {"translate_px": (-1, 2), "keep_ratio": True}),
    ("ShiftScaleRotate", (), {}),
    ("Perspective", ((0.05, 0.2),), {}),
    ("ElasticTransform", ((0.03, 0.08), (6, 5)) if IS_X else (150, 4), {"border_mode": 4}),
    ("GridDistortion", (3, (-0.5, 0.5)), {"border_mode": 4}),
    ("RandomBrightnessContrast", ((-0.1, 0.3), (-0.5, 0.2)), {}),
    ("RandomGamma", ((50, 130),), {}),
    ("HueSaturationValue", (), {}),
    ("ColorJitter", ((0.6, 1.2), (0.5, 1.5), (0.3, 1.2), (-0.1, 0.2)), {}),
    ("RGBShift", (), {}),
    ("CLAHE", ((1, 6), (2, 2)), {}),
    ("GaussNoise", ((0.02, 0.2), (0, 0.1)), {}),
    ("Blur", (), {}),
    ("GaussianBlur", (), {}),
    ("MedianBlur", (), {}),
    ("MotionBlur", (), {}),
    ("Sharpen", (), {}),
    ("ImageCompression", ("jpeg", (5, 60)), {}),
    ("CoarseDropout", ((1, 6), (0.1, 0.4), (0.2, 0.3)), {"fill": 9, "fill_mask": 20}),
    ("CoarseDropout", ((2, 3), (4, 20), (8, 9)), {"fill": "random"}),
    ("Erasing", (), {"fill_mask": 255}),
    ("ChannelShuffle", (), {}),
    ("Solarize", ((0.2, 0.9),), {}),
    ("Posterize", ((2, 5),), {}),
]


def theirs(transform, image=SMOOTH, count=1):
    compose = A.Compose([transform], seed=0)
    # With a channel axis, which AlbumentationsX's Perspective needs.
    results = (compose(image=image, mask=LABELS[..., None]) for _ in range(count))
    return [(result["image"], result["mask"][..., 0]) for result in results]


def image_for(transform):
    return GRAINY if isinstance(transform, A.ImageOnlyTransform) else SMOOTH


@pytest.mark.parametrize(("name", "arguments", "options", "levels"), TWINS, ids=[case[0] for case in TWINS])
def test_a_fixed_transform_gives_the_librarys_result(name, arguments, options, levels):
    transform = made(name, *arguments, **options)
    pipe = scene(image_for(transform)).apply(native(transform))
    assert "from_albumentations" not in kinds(pipe) or "either" in kinds(pipe)
    rim = 6 * (name == "GaussianBlur" and IS_X)  # Pillow's blur repeats the edge
    assert_twins(pipe[0], *theirs(transform, image_for(transform))[0], levels, rim)


def assert_same_draws(transform, slack=1.5):
    pipe = scene(image_for(transform)).repeat(DRAWS).apply(native(transform))
    assert "from_albumentations" not in kinds(pipe) or "either" in kinds(pipe)
    expected = [traits(*result) for result in theirs(transform, image_for(transform), DRAWS)]
    assert_same_distribution([traits(sample.image, sample.semantic) for sample in pipe], expected, slack)


@pytest.mark.parametrize(("name", "arguments", "options"), RANDOM, ids=[case[0] for case in RANDOM])
def test_a_random_transform_has_the_librarys_distribution(name, arguments, options):
    assert_same_draws(made(name, *arguments, **options), 4 if name in ("GridDistortion", "CLAHE") else 1.5)


def rows(count, p=1.0):
    """It adds rows, so that the height tells which transforms have fired."""
    return A.Pad((0, 0, 0, count), fill_mask=255, p=p)


NESTED = {
    "OneOf": lambda: A.OneOf([rows(4, 0.1), rows(8, 0.7), A.Sequential([rows(16), rows(32, 0.5)], p=0.2)], p=0.8),
    "SomeOf in OneOf": lambda: A.OneOf([A.SomeOf([rows(4), rows(8)], 1, p=0.2)], p=1),
    "SomeOf": lambda: A.SomeOf([rows(4, 0.3), rows(8), rows(16, 0.8)], 2, p=0.9),
    "SomeOf again": lambda: A.SomeOf([rows(4), rows(16)], 3, replace=True),
    "RandomOrder": lambda: A.RandomOrder([rows(20), A.Transpose(p=1)], 2),
    "Compose": lambda: A.Compose([rows(4), A.Sequential([rows(8, 0.5)])], p=0.4),
    "heavy": lambda: A.Sequential(
        [
            A.HorizontalFlip(),
            made("Affine", (0.5, 1.5), (-0.1, 0.1), rotate=(-15, 15)),
            made("PadIfNeeded", 48, 48),
            A.RandomCrop(48, 48),
            made("Perspective", p=0.5),
            A.OneOf([A.RandomGamma(), A.HueSaturationValue(), A.RGBShift()], p=0.9),
        ],
        p=1,
    ),
    "aerial": lambda: A.Sequential(
        [
            A.SmallestMaxSize(64),
            made("Rotate", (-45, 45), border_mode=4),
            A.RandomCrop(48, 48),
            A.D4(),
            A.RandomBrightnessContrast(),
        ],
        p=1,
    ),
}


@pytest.mark.parametrize("name", NESTED)
def test_containers_and_recipes_have_the_librarys_distribution(name):
    assert_same_draws(NESTED[name]())


@pytest.mark.skipif(IS_X, reason="AlbumentationsX has another model")
@pytest.mark.parametrize("options", [{}, {"noise_distribution": "uniform", "same_dxdy": True}])
def test_elastic_offsets_are_as_large_as_the_librarys_at_the_edges_too(options):
    places = np.indices((60, 72), np.float32)[::-1].transpose(1, 2, 0).copy()
    transform = made("ElasticTransform", 30, 4, **options)
    compose, pipe = A.Compose([transform], seed=0), one(image=places).repeat(DRAWS).apply(native(transform))
    ours, expected = np.array([s.image for s in pipe]), np.array([compose(image=places)["image"] for _ in pipe])
    for part in (np.s_[:, 20:40, 20:50], np.s_[:, 3, 20:50], np.s_[:, -4, 20:50], np.s_[:, 20:40, 3]):
        found, wanted = (np.median(np.abs(own - places)[part].reshape(-1, 2), 0) for own in (ours, expected))
        assert found == pytest.approx(wanted, rel=0.2)


def test_the_manual_tells_what_each_transform_becomes():
    found = {name: set() for name in TABLE}
    for name, arguments, options, *_ in (*TWINS, *RANDOM, ("ToTensorV2", (), {})):
        found[name] |= kinds(scene().apply(native(made(name, *arguments, **options | {"p": 1}))))
    table = documented("albumentations")
    assert table.keys() == found.keys()
    for name, steps in found.items():
        assert steps - {"either", "from_albumentations"} <= table[name]
        assert bool(steps) == bool(table[name])


class Darker(A.RandomGamma):
    def apply(self, img, *args, **params):
        return img // 2


LEFT = {
    "Resize [interpolation=2]": lambda: A.Resize(20, 20, interpolation=2),
    "Affine [fit_output=True]": lambda: made("Affine", rotate=both(20), fit_output=True),
    "Rotate [border_mode=1]": lambda: made("Rotate", both(20), border_mode=1),
    "Rotate [mask_interpolation=1]": lambda: made("Rotate", both(20), mask_interpolation=1),
    "Resize [area_for_downscale='image']": lambda: A.Resize(20, 20, area_for_downscale="image"),
    "Normalize [normalization='min_max']": lambda: A.Normalize(normalization="min_max"),
    "ToGray [num_output_channels=1]": lambda: A.ToGray(1, p=1),
    "Posterize [num_bits=(1, 1)]": lambda: A.Posterize(both(1), p=1),
    "Emboss": lambda: A.Emboss(both(0.3), both(0.5), p=1),
    "Darker": lambda: Darker(p=1),
}


@pytest.mark.parametrize("shown", LEFT)
def test_what_has_no_faithful_translation_runs_through_the_adapter_and_says_so(shown):
    transforms = [A.VerticalFlip(p=1), LEFT[shown](), A.Transpose(p=1)]
    pipe = scene().apply(native(transforms))
    assert f"from_albumentations({shown})" in repr(pipe)
    expected = A.Compose(transforms)(image=SMOOTH, mask=LABELS)["image"]
    assert np.array_equal(pipe[0].image, np.atleast_3d(expected))


def test_neighbours_share_an_adapter_and_the_profile_names_it():
    recipe = [A.Resize(32, 32), A.Emboss(), A.OneOf([Darker(p=0.01)], p=1), A.Normalize(), A.ChannelShuffle(), A.Blur()]
    stages = [stage.name for stage in scene().apply(native(recipe)).batch(1).profile(0, seconds=0.01).stages]
    assert {"from_albumentations(Darker)", "from_albumentations(ChannelShuffle [after normalising])"} <= set(stages)
    assert "from_albumentations(Emboss, Darker)" in repr(scene().apply(native([A.Emboss(), Darker()])))
    assert np.array_equal(scene().apply(native(recipe[2]))[0].image, SMOOTH // 2)


def test_an_unknown_release_is_not_translated(monkeypatch):
    monkeypatch.setattr(A, "__version__", "2.0.1")
    assert "from_albumentations(Affine [version 2.0.1])" in repr(scene().apply(native(A.Affine())))


def test_padding_is_ignored_whatever_the_mask_fill_and_predictions_are_restored():
    recipe = [A.Rotate(both(90), p=1), A.PadIfNeeded(70, 70, fill_mask=3), A.ToTensorV2()]
    ours, adapted = (
        scene().apply(ss.interop.from_albumentations(recipe, native=on)).batch(1)[0] for on in (True, False)
    )
    assert (ours.semantic == 255).equal(ours.images.mask)
    assert (ours.images.mask != adapted.images.mask).float().mean() < 0.03 < 0.5 < ours.images.mask.float().mean()
    assert np.array_equal(ours.restore_dense(ours.semantic)[0][5:10, 20:28], LABELS[5:10, 20:28])


def test_a_window_that_does_not_fit_is_refused_as_the_library_refuses_it():
    for transform in (A.RandomCrop(50, 10), A.CenterCrop(10, 63), A.Crop(60, 0, 70, 5)):
        with pytest.raises(ss.DataError, match="does not fit"):
            scene().apply(native(transform))[0]


@pytest.mark.parametrize(
    "limits",
    [{}, {"min_visibility": 0.6}, {"min_area": 60}, {"min_width": 13, "min_height": 2}, {"max_accept_ratio": 1.4}],
)
@pytest.mark.parametrize("recipe", range(4))
def test_boxes_and_their_limits_are_the_librarys(recipe, limits):
    transforms = [
        [A.Crop(12, 0, 62, 45), A.Crop(6, 0, 50, 38)],  # each cut leaves enough of the first box, but not both
        [A.HorizontalFlip(p=1), A.Resize(90, 124), A.Emboss()],
        [made("Affine", both(1.3), rotate=both(20)), A.Resize(20, 40, interpolation=2)],
        [A.Pad((20, 0, 0, 0), border_mode=2)],
    ][recipe]
    compose = A.Compose(transforms, A.BboxParams("pascal_voc", label_fields=["classes"], **limits))
    expected, found = compose(image=SMOOTH, bboxes=BOXES, classes=[0, 1, 2, 3]), objects().apply(native(compose))[0]
    assert found.instances.labels.tolist() == list(expected["classes"])
    np.testing.assert_allclose(found.instances.boxes, np.reshape(expected["bboxes"], (-1, 4)), atol=1e-3)


def test_the_adapter_follows_a_perspective_of_a_large_image():
    """AlbumentationsX itself cannot tilt a mask of one channel at this size."""
    tilt = A.Perspective((0.1, 0.1), fit_output=True, p=1)
    batch = one(image=np.full((300, 300, 3), 200, np.uint8)).apply(ss.interop.from_albumentations(tilt)).batch(1)[0]
    pixels, padding = batch.images.decompose()
    assert 0.02 < padding.float().mean() < 0.9
    assert ((pixels[:, 0] < 100) == padding).float().mean() > 0.99


def test_a_hole_drops_the_boxes_under_it_as_in_the_library():
    instances = ss.Instances([(0, 0, 62, 45), (28, 20, 33, 24)], [1, 2])
    holes = native(A.CoarseDropout(both(1), both(30), both(40), p=1))
    assert one(image=SMOOTH, instances=instances).apply(holes)[0].instances.labels.tolist() == [1]


@pytest.mark.parametrize("kind", [lambda image: ss.Frames([image]), lambda image: ss.Dense(image, "bilinear")])
def test_further_images_get_all_that_the_image_gets(kind):
    recipe = A.Compose(
        [A.RandomCrop(20, 20), A.RandomGamma((30, 50), p=1), A.Emboss(p=1)], additional_targets={"b": "image"}
    )
    sample = scene(extras={"b": kind(SMOOTH)}).apply(native(recipe))[0]
    assert np.array_equal(np.squeeze(sample.extras["b"].array), sample.image)


def test_a_translated_pipe_repeats_on_workers_and_keeps_its_fingerprint():
    def built():
        recipe = [NESTED["heavy"](), A.ElasticTransform(), A.CoarseDropout(), A.Emboss(), A.Normalize()]
        return scene().repeat(6).apply(native(recipe)).batch(2)

    def epoch(pipe, workers, **options):
        with pipe.loader(workers, **options) as loader:
            return [digest(batch.images.tensors, batch.semantic) for batch in loader]

    pipe, expected = built(), epoch(built(), 0)  # first, since AlbumentationsX notes things on its classes as it runs
    before = fingerprint(program_of(pipe).chain.steps)
    assert len(set(expected)) == 3
    assert epoch(pipe, 0) == expected
    assert epoch(pickle.loads(pickle.dumps(built())), 1, executor="processes") == expected
    assert fingerprint(program_of(built()).chain.steps) == fingerprint(program_of(pipe).chain.steps) == before
    assert epoch(pipe.seed(1), 0) != expected


def test_a_fixed_recipe_can_be_cached(tmp_path):
    fixed = scene().apply(native([A.LongestMaxSize(40), A.PadIfNeeded(40, 40)]))
    plain, cached = (pipe.random_rotate(30)[0].image for pipe in (fixed, fixed.cache(tmp_path)))
    assert np.array_equal(plain, cached)


@pytest.mark.skipif(IS_X, reason="this is AlbumentationsX")
def test_both_forms_work_with_albumentationsx():
    if not (folder := os.environ.get("STREAMSEG_ALBUMENTATIONSX")):
        pytest.skip("STREAMSEG_ALBUMENTATIONSX does not name a folder that holds AlbumentationsX")
    paths = os.pathsep.join([folder, *filter(None, [os.environ.get("PYTHONPATH")])])
    quiet = {"ALBUMENTATIONS_NO_TELEMETRY": "1", "NO_ALBUMENTATIONS_UPDATE": "1"}
    program = "import sys, albumentations as A, pytest; assert A.__version__ > '2.1'; sys.exit(pytest.main())"
    arguments = ["-qx", "-p", "no:cacheprovider", "-k", "not torchvision", __file__, "tests/interop/test_adapters.py"]
    environment = os.environ | quiet | {"PYTHONPATH": paths}
    done = subprocess.run(
        [sys.executable, "-c", program, *arguments],
        cwd=PROJECT,
        env=environment,
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-2000:]
