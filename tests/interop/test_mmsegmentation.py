"""Against real mmsegmentation 0.30, on real files."""

import numpy as np
import pytest
import torch
from scipy import stats
from support import noise, one

import streamseg as ss
from streamseg._steps.color import PhotometricDistortion
from streamseg._steps.draws import Draws

MEAN, STD = [123.675, 116.28, 103.53], [58.395, 57.12, 57.375]
REFERENCE_RULES = {"antialias": False, "label_rule": "opencv"}


def loaded(mmseg, sample, label, reduce_zero_label=False):
    results = {"img_info": {"filename": sample.path}, "ann_info": {"seg_map": str(label)}, "seg_fields": []}
    return mmseg.LoadAnnotations(reduce_zero_label)(mmseg.LoadImageFromFile()(results))


def ade20k(mmseg, data):
    """Each validation sample as a pipe, and as mmsegmentation loads it."""
    for sample in ss.sources.ade20k(data / "ade20k", "validation").decode():
        label = data / "ade20k/annotations/validation" / f"{sample.key}.png"
        yield ss.sources.samples([sample]), loaded(mmseg, sample, label, reduce_zero_label=True)


def in_memory(image, labels):
    return {"img": image, "gt_semantic_seg": labels, "seg_fields": ["gt_semantic_seg"]}


def levels_apart(rgb, bgr):
    return np.abs(rgb.astype(float) - bgr[..., ::-1])


class Scripted:
    """Stands in for NumPy's generator in mmsegmentation's steps, and records what they draw."""

    def __init__(self, seed):
        self.rng, self.drawn = np.random.RandomState(seed), []

    def __getattr__(self, name):
        def draw(*arguments):
            self.drawn.append(getattr(self.rng, name)(*arguments))
            return self.drawn[-1]

        return draw

    def colors(self):
        """The arguments of adjust_colors for what PhotoMetricDistortion drew."""
        drawn = iter(self.drawn)

        def maybe(default):
            return next(drawn) if next(drawn) else default

        brightness, contrast_first = maybe(0), next(drawn)
        contrast = maybe(1) if contrast_first else None
        saturation, hue = maybe(1), 2 * maybe(0)
        return {
            "brightness": brightness,
            "contrast": maybe(1) if contrast is None else contrast,
            "saturation": saturation,
            "hue_degrees": hue,
            "contrast_last": not contrast_first,
        }


def distort(mmseg, monkeypatch, results, seed):
    script = Scripted(seed)
    monkeypatch.setattr(mmseg.transforms, "random", script)
    return mmseg.PhotoMetricDistortion()(results), script.colors()


def test_files_load_identically(mmseg, data):
    for pipe, theirs in ade20k(mmseg, data):
        assert levels_apart(pipe[0].image, theirs["img"]).max() == 0
        assert np.array_equal(pipe[0].semantic, theirs["gt_semantic_seg"])
    for sample in ss.sources.voc(data / "voc", "trainval").decode():
        theirs = loaded(mmseg, sample, data / "voc/VOC2012/SegmentationClass" / f"{sample.key}.png")
        assert levels_apart(sample.image, theirs["img"]).max() == 0
        assert np.array_equal(sample.semantic, theirs["gt_semantic_seg"])


def test_class_names_and_palettes(mmseg, data):
    from mmseg import datasets

    for pipe, theirs in [
        (ss.sources.ade20k(data / "ade20k"), datasets.ADE20KDataset),
        (ss.sources.cityscapes(data / "cityscapes"), datasets.CityscapesDataset),
        (ss.sources.voc(data / "voc", "trainval"), datasets.PascalVOCDataset),
    ]:
        assert list(pipe.class_names) == [name.strip() for name in theirs.CLASSES]
        assert [list(color) for color in pipe.palette] == theirs.PALETTE


@pytest.mark.parametrize("seed", range(4))
def test_the_training_chain_with_the_same_draws(mmseg, data, monkeypatch, seed):
    rng = np.random.default_rng(seed)
    for number, (pipe, theirs) in enumerate(ade20k(mmseg, data)):
        ratio = rng.uniform(0.5, 2)
        long, short = int(2048 * ratio), int(512 * ratio)
        theirs = mmseg.Resize((long, short))(theirs)
        pipe = pipe.resize(short=short, long=long, **REFERENCE_RULES)
        assert np.array_equal(pipe[0].semantic, theirs["gt_semantic_seg"])
        assert levels_apart(pipe[0].image, theirs["img"]).max() <= 1

        top, left = (int(rng.integers(max(side - 512, 0) + 1)) for side in theirs["img"].shape[:2])
        crop = mmseg.RandomCrop((512, 512))
        monkeypatch.setattr(crop, "get_crop_bbox", lambda _, y=top, x=left: (y, y + 512, x, x + 512))
        direction = ("horizontal", "vertical")[number % 2]
        theirs = mmseg.RandomFlip(1.0, direction)(crop(theirs))
        theirs, colors = distort(mmseg, monkeypatch, theirs, seed * 100 + number)
        pipe = pipe.crop(top=top, left=left, height=512, width=512).flip(direction).adjust_colors(**colors)
        apart = levels_apart(pipe[0].image, theirs["img"])
        assert apart.mean() <= 2.5
        assert apart.max() <= 12

        theirs = mmseg.Pad((512, 512))(mmseg.Normalize(MEAN, STD)(theirs))
        batch = pipe.normalize().pad(height=512, width=512).batch(1)[0]
        meta = batch.meta[0]
        assert np.array_equal(batch.semantic[0], theirs["gt_semantic_seg"])
        assert (np.abs(batch.images.tensors[0].permute(1, 2, 0).numpy() - theirs["img"]) * STD).max() <= 12.001
        assert (meta.img_shape, meta.pad_shape) == (theirs["img_shape"][:2], theirs["pad_shape"][:2])
        assert (meta.ori_shape, meta.flip, meta.flip_direction) == (theirs["ori_shape"][:2], True, direction)
        assert [meta.scale_x, meta.scale_y] == pytest.approx(theirs["scale_factor"][:2])


def test_normalising_and_padding_to_a_divisor(mmseg):
    image, labels = noise(37, 53, 3), noise(37, 53, high=9)
    theirs = mmseg.Pad(size_divisor=32)(mmseg.Normalize(MEAN, STD)(in_memory(image[..., ::-1], labels)))
    ours = one(image=image, semantic=labels).normalize().pad(divisor=32)[0]
    assert np.abs(ours.image - theirs["img"]).max() < 1e-6
    assert np.array_equal(ours.semantic, theirs["gt_semantic_seg"])


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({"short": 50, "long": 200, "scale": (0.5, 2)}, {"img_scale": (200, 50), "ratio_range": (0.5, 2)}),
        ({"scale": (0.5, 2)}, {"ratio_range": (0.5, 2)}),
        ({"short": (30, 60), "long": (70, 90)}, {"img_scale": [(70, 30), (90, 60)]}),
        (
            {"choices": [{"short": 30, "long": 70}, {"short": 60, "long": 80}]},
            {"img_scale": [(70, 30), (80, 60)], "multiscale_mode": "value"},
        ),
        (
            {"height": 20, "width": 60, "scale": (0.5, 2)},
            {"img_scale": (60, 20), "ratio_range": (0.5, 2), "keep_ratio": False},
        ),
        (
            {"short": 50, "long": 60, "scale": (0.5, 2), "min_size": 55},
            {"img_scale": (60, 50), "ratio_range": (0.5, 2), "min_size": 55},
        ),
    ],
)
def test_resize_draws_have_the_same_distribution(mmseg, ours, theirs):
    np.random.seed(0)  # noqa: NPY002
    image, labels, resize = noise(31, 47, 3), noise(31, 47), mmseg.Resize(**theirs)
    expected = np.array([resize(in_memory(image, labels))["img_shape"][:2] for _ in range(3000)])
    found = np.array([sample.meta.img_shape for sample in one(image=image).repeat(3000).random_resize(**ours)])
    for these, those in ((found, expected), (expected, found)):
        sizes = set(map(tuple, those))
        assert sum(tuple(size) not in sizes for size in these) < 10  # rare sizes may be missing on one side
    assert stats.ks_2samp(found[:, 1], expected[:, 1], method="asymp").pvalue > 0.001


def test_crop_and_flip_draws_have_the_same_distribution(mmseg):
    np.random.seed(0)  # noqa: NPY002
    y, x = np.indices((30, 40), np.uint8)
    image, labels = np.dstack([x, y, x]), np.where(y < 5, 255, (x > 33) & (y > 20)).astype(np.uint8)
    steps = mmseg.Compose([mmseg.RandomCrop((12, 12), 0.75), mmseg.RandomFlip(0.3)])
    expected = np.array([steps(in_memory(image, labels))["img"][0, :2] for _ in range(3000)], int)
    pipe = one(image=image, semantic=labels).repeat(3000).random_crop(height=12, width=12, max_class_ratio=0.75)
    found = np.array([sample.image[0, :2] for sample in pipe.random_flip(0.3)], int)
    for measure in (lambda p: p[:, 0, 0], lambda p: p[:, 0, 1], lambda p: p[:, 1, 0] - p[:, 0, 0]):
        assert stats.ks_2samp(measure(found), measure(expected), method="asymp").pvalue > 0.001


def test_colour_draws_have_the_same_distribution(mmseg, monkeypatch):
    expected = [distort(mmseg, monkeypatch, {"img": noise(1, 1, 3)}, seed)[1] for seed in range(4000)]
    sample = ss.Sample(image=noise(1, 1, 3))
    found = [vars(PhotometricDistortion().draw(sample, Draws(str(seed)))) for seed in range(4000)]
    for name in expected[0]:
        ours, theirs = ([float(colors[name]) for colors in draws] for draws in (found, expected))
        assert stats.ks_2samp(ours, theirs, method="asymp").pvalue > 0.001, name
    assert {colors["hue_degrees"] for colors in found} == {colors["hue_degrees"] for colors in expected}


def test_test_views_come_in_the_same_order(mmseg, data):
    scales = [0.5, 0.75, 1.0, 1.25, 1.5, 1.75]
    steps = [{"type": "Resize"}, {"type": "RandomFlip"}, {"type": "Normalize", "mean": MEAN, "std": STD}]
    augment = mmseg.MultiScaleFlipAug(steps, (2048, 512), scales, flip=True)
    for _, (pipe, results) in zip(range(4), ade20k(mmseg, data), strict=False):
        labels = torch.from_numpy(results["gt_semantic_seg"]).long()
        theirs, ours = augment(results), ss.recipes.ade20k_test(pipe, scales=scales, flip=True).batch(1)[0]
        assert torch.equal(ours.original_semantic[0], labels)
        assert [view.meta[0].flip for view in ours.views] == theirs["flip"]
        for view, image in zip(ours.views, theirs["img"], strict=True):
            assert (np.abs(view.images.tensors[0].permute(1, 2, 0).numpy() - image) * STD).max() <= 1.001
