"""torchvision's transforms as our own steps, against the library."""

import numpy as np
import pytest
import torch
from translations import (
    BOXES,
    DRAWS,
    GRAINY,
    HEIGHT,
    LABELS,
    SMOOTH,
    WIDTH,
    assert_same_distribution,
    assert_twins,
    documented,
    kinds,
    objects,
    scene,
    traits,
)

import streamseg as ss
from streamseg.interop._torchvision_table import TABLE

v2 = pytest.importorskip("torchvision.transforms.v2")
tv_tensors = pytest.importorskip("torchvision.tv_tensors")
pytestmark = pytest.mark.filterwarnings("ignore:.*is currently passing through inputs")
FILL, LINEAR, CUBIC = {tv_tensors.Mask: 255, "others": 0}, v2.InterpolationMode.BILINEAR, v2.InterpolationMode.BICUBIC
TYPES = {tv_tensors.Image: torch.float32, "others": None}


def native(transform):
    return ss.interop.from_torchvision(transform, native=True)


def rows(count):
    return v2.Pad((0, 0, 0, count), FILL)


TWINS = [  # with the tolerance in levels
    (v2.Resize((31, 90)), 1),
    (v2.Resize(20), 1),
    (v2.Resize(60, max_size=70, interpolation=CUBIC), 2),
    (v2.Resize(None, max_size=40, antialias=False), 1),
    (v2.RandomResize(33, 34), 1),
    (v2.RandomShortestSize(50, 64), 1),
    (v2.ScaleJitter((40, 100), (0.9, 0.9)), 1),
    (v2.CenterCrop((22, 31)), 0),
    (v2.Pad((1, 2, 3, 4), FILL), 0),
    (v2.Pad(3, padding_mode="reflect"), 0),
    (v2.Pad((5, 2), padding_mode="symmetric"), 0),
    (v2.RandomHorizontalFlip(1), 0),
    (v2.RandomVerticalFlip(1), 0),
    (v2.RandomRotation((25, 25), LINEAR, fill=FILL), 2),
    (v2.RandomAffine((25, 25), None, (0.9, 0.9), (20, 20, -10, -10), LINEAR, FILL), 2),
    (v2.Grayscale(3), 1),
    (v2.RandomGrayscale(1), 1),
    (v2.RandomInvert(1), 0),
    (v2.RandomSolarize(100, 1), 0),
    (v2.RandomPosterize(3, 1), 0),
    (v2.RandomAutocontrast(1), 1),
    (v2.RandomEqualize(1), 0),
    (v2.RandomAdjustSharpness(1.8, 1), 1),
    (v2.GaussianBlur(5, 1.5), 1),
    (v2.JPEG(30), 1),
    (v2.ToDtype(torch.float32), 0),
    (v2.ToDtype(TYPES, scale=True), 1e-6),
    (v2.ToDtype(torch.uint8, scale=True), 0),
    (v2.Compose([v2.ToImage(), v2.ToDtype(torch.float32, True), v2.Normalize((0.4, 0.5, 0.6), (0.2, 0.3, 0.1))]), 1e-5),
]
RANDOM = [
    v2.RandomResize(20, 60),
    v2.RandomShortestSize([30, 40, 64], 70),
    v2.ScaleJitter((40, 100), (0.5, 2)),
    v2.RandomCrop((20, 30)),
    v2.RandomCrop((45, 62), (8, 2), fill=FILL),
    v2.RandomCrop((60, 30), 2, True, FILL),
    v2.RandomResizedCrop((24, 32), (0.2, 0.9), (0.5, 3)),
    v2.RandomZoomOut(FILL, (1, 2), 0.7),
    v2.RandomRotation((-10, 60), fill=FILL),
    v2.RandomAffine((0, 30), (0.1, 0.2), (0.7, 1.4), (-5, 20), fill=FILL),
    v2.RandomPerspective(0.4, 0.8, fill=FILL),
    v2.ElasticTransform(60, 4, fill=FILL),
    v2.ColorJitter((0.6, 1.2), 0.5, None, 0.1),
    v2.RandomPhotometricDistort(p=0.4),
    v2.RandomChannelPermutation(),
    v2.GaussianBlur(7),
    v2.GaussianNoise(0.05, 0.1),
    v2.JPEG((5, 60)),
    v2.RandomErasing(0.8, (0.05, 0.3), (0.2, 1), 9),
    v2.RandomApply([rows(4), v2.RandomApply([rows(8)], 0.2)], 0.7),
    v2.RandomChoice([rows(4), rows(8), v2.RandomVerticalFlip()], [1, 4, 2]),
    v2.RandomOrder([rows(20), v2.RandomVerticalFlip(1)]),
]
POLICIES = [v2.RandAugment(1, 20), v2.TrivialAugmentWide(interpolation=LINEAR)]
OTHERS = [
    v2.RandomIoUCrop(),
    v2.SanitizeBoundingBoxes(),
    v2.Normalize([0], [2]),
    v2.ToImage(),
    v2.ToPureTensor(),
    v2.Identity(),
]


def name_of(transform):
    return type(transform).__name__


def theirs(transform, image):
    image, labels = transform(tv_tensors.Image(image.transpose(2, 0, 1)), tv_tensors.Mask(LABELS))
    return image.permute(1, 2, 0).numpy(), labels.numpy()


def image_for(transform):
    return SMOOTH if hasattr(transform, "interpolation") else GRAINY


def translated(source, transform):
    pipe = source.apply(native(transform))
    assert "from_torchvision" not in kinds(pipe) or "either" in kinds(pipe)
    return pipe


@pytest.fixture(autouse=True)
def _seeded():
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        yield


@pytest.mark.parametrize(("transform", "levels"), TWINS, ids=[name_of(case[0]) for case in TWINS])
def test_a_fixed_transform_gives_the_librarys_result(transform, levels):
    image = image_for(transform)
    assert_twins(translated(scene(image), transform)[0], *theirs(transform, image), levels)


@pytest.mark.parametrize("transform", RANDOM, ids=name_of)
def test_a_random_transform_has_the_librarys_distribution(transform):
    pipe = translated(scene(image_for(transform)).repeat(DRAWS), transform)
    expected = [traits(*theirs(transform, image_for(transform))) for _ in range(DRAWS)]
    assert_same_distribution([traits(sample.image, sample.semantic) for sample in pipe], expected)


@pytest.mark.parametrize("transform", POLICIES, ids=name_of)
def test_a_policy_has_the_librarys_distribution(transform):
    """The library takes no mask here."""
    planes, pipe = torch.from_numpy(SMOOTH).permute(2, 0, 1), translated(scene().repeat(2 * DRAWS), transform)
    expected = [traits(transform(planes).permute(1, 2, 0).numpy(), LABELS) for _ in range(2 * DRAWS)]
    assert_same_distribution([traits(sample.image, LABELS) for sample in pipe], expected, 2)


def test_the_ssd_recipe_keeps_the_librarys_boxes():
    sanitize = v2.SanitizeBoundingBoxes(5, labels_getter=None)
    recipe = v2.Compose([v2.RandomZoomOut(side_range=(1, 2)), v2.RandomIoUCrop(), v2.RandomHorizontalFlip(), sanitize])
    image = tv_tensors.Image(SMOOTH.transpose(2, 0, 1))
    boxes = tv_tensors.BoundingBoxes(BOXES, format="XYXY", canvas_size=(HEIGHT, WIDTH))
    expected = [
        (*seen.shape[1:], len(kept), *kept.sum(0)) for seen, kept in (recipe(image, boxes) for _ in range(DRAWS))
    ]
    samples = translated(objects().repeat(DRAWS), recipe)
    found = [(*s.image.shape[:2], len(s.instances), *s.instances.boxes.sum(0)) for s in samples]
    assert_same_distribution(found, expected, 0)


def test_a_crop_larger_than_the_image_pads_and_the_padding_is_ignored():
    sample = translated(scene(), v2.CenterCrop((50, 31)))[0]
    image, labels = theirs(v2.CenterCrop((50, 31)), SMOOTH)
    assert np.array_equal(sample.image, image)
    assert np.array_equal(sample.semantic, np.where(image.any(2), labels, 255))


@pytest.mark.parametrize("dtype", [np.uint16, np.float32])
def test_scaling_follows_the_images_type(dtype):
    recipe, image = TWINS[-1][0], (SMOOTH * (200.0 if dtype == np.uint16 else 0.003)).astype(dtype)
    pipe = translated(scene(image), recipe)
    assert kinds(pipe) == {"normalize_shares"}
    np.testing.assert_allclose(pipe[0].image, theirs(recipe, image)[0], atol=1e-5)
    assert np.array_equal(scene(image).apply(native(TWINS[-2][0]))[0].image, theirs(TWINS[-2][0], image)[0])


class Mine(v2.RandomInvert):
    def transform(self, inpt, params):
        return inpt


LEFT = {
    "Resize [interpolation='bicubic']": v2.Resize(20, CUBIC, antialias=False),
    "RandomRotation [expand=True]": v2.RandomRotation((20, 20), expand=True),
    "RandomAffine [center=(3, 4)]": v2.RandomAffine((20, 20), center=(3, 4)),
    "Pad [padding_mode='edge']": v2.Pad(2, padding_mode="edge"),
    "Pad [top must be": v2.Pad(-2),
    "Grayscale [num_output_channels=1]": v2.Grayscale(),
    "RGB": v2.RGB(),
    "Mine": Mine(1),
}


@pytest.mark.parametrize("shown", LEFT)
def test_what_has_no_faithful_translation_runs_through_the_adapter_and_says_so(shown):
    recipe = v2.Compose([v2.RandomVerticalFlip(1), LEFT[shown], v2.RandomHorizontalFlip(1)])
    pipe = scene().apply(native(recipe))
    assert f"from_torchvision({shown}" in repr(pipe)
    assert np.array_equal(pipe[0].image, theirs(recipe, SMOOTH)[0])


def test_the_manual_tells_what_each_transform_becomes():
    found = {}
    for transform in (*(case[0] for case in TWINS), *RANDOM, *POLICIES, *OTHERS):
        if name_of(transform) in TABLE:
            found.setdefault(name_of(transform), set()).update(kinds(scene().apply(native(transform))))
    table = documented("torchvision")
    assert table.keys() == found.keys() == TABLE.keys()
    for name, steps in found.items():
        assert steps - {"either", "from_torchvision"} <= table[name]
        assert bool(steps) == bool(table[name])


@pytest.mark.filterwarnings("ignore:The transform `ToTensor")
@pytest.mark.parametrize("native", [False, True])
@pytest.mark.parametrize("first", [[], [v2.ToPILImage()]])
@pytest.mark.parametrize("last", [[], [v2.Normalize([0.4, 0.5, 0.6], [0.2] * 3)]])
def test_to_tensor_scales_the_image(native, first, last):
    recipe = v2.Compose([*first, v2.ToTensor(), *last])
    source = ss.sources.samples([ss.Sample(image=SMOOTH, semantic=LABELS)])
    batch = source.apply(ss.interop.from_torchvision(recipe, native=native)).batch(1)[0]
    torch.testing.assert_close(batch.images.tensors[0], recipe(np.array(SMOOTH)))
    assert (batch.semantic[0].numpy() == LABELS).all()


@pytest.mark.parametrize("method", ["apply", "maybe", "views"])
def test_a_bare_transform_is_sent_to_the_adapter(method):
    with pytest.raises(TypeError, match=r"ss\.interop\.from_torchvision"):
        getattr(ss.sources.samples([ss.Sample(image=SMOOTH)]), method)(v2.RandomHorizontalFlip())
