"""albumentations' and torchvision's transforms as steps."""

import random
import threading

import numpy as np
import pytest
import torch
from support import digest, noise

import streamseg as ss

A = pytest.importorskip("albumentations")
v2 = pytest.importorskip("torchvision.transforms.v2")
from_a, from_v2 = ss.interop.from_albumentations, ss.interop.from_torchvision
BOXES = [[8, 6, 28, 22], [36, 26, 58, 44]]


def scene(key="a"):
    """Object n is class n + 1 in the label, 10 (n + 1) in the depth, and 100 (n + 1) in the image's red."""
    label, masks = np.zeros((48, 64), np.uint8), np.zeros((2, 48, 64), bool)
    for number, (left, top, right, bottom) in enumerate(BOXES):
        label[top:bottom, left:right], masks[number, top:bottom, left:right] = number + 1, True
    image = np.dstack([label * 100, np.full_like(label, 200), noise(48, 64)])
    keypoints = [[(left + 4, top + 8, 2), (right - 4, top + 8, 1), (0, 0, 0)] for left, top, right, _ in BOXES]
    instances = ss.Instances(
        BOXES, [1, 2], masks=masks, keypoints=keypoints, mirror_order=[1, 0, 2], areas=masks.sum((1, 2)), ids=[7, 9]
    )
    depth = ss.Dense(label * 10.0, fill=-1)
    return ss.Sample(key, image=image, semantic=label, instances=instances, extras={"depth": depth, "note": "kept"})


def scenes(count=1):
    return ss.sources.samples([scene(str(number)) for number in range(count)])


TWINS = {
    "flip": (lambda p: p.flip(), A.HorizontalFlip(p=1), v2.RandomHorizontalFlip(1)),
    "crop": (lambda p: p.center_crop(height=20, width=12), A.CenterCrop(20, 12), v2.CenterCrop((20, 12))),
    "cut off": (
        lambda p: p.crop(top=0, left=0, height=24, width=30),
        A.Crop(0, 0, 30, 24),
        v2.Pad((0, 0, -34, -24)),
    ),
    "pad": (
        lambda p: p.pad(height=50, width=70),
        A.PadIfNeeded(50, 70, position="top_left", fill_mask=1),
        v2.Pad((0, 0, 6, 2)),
    ),
}


@pytest.mark.parametrize("library", [0, 1], ids=["albumentations", "torchvision"])
@pytest.mark.parametrize("name", TWINS)
def test_a_transform_gives_what_our_own_step_gives(name, library):
    def batch(step):
        return scenes().pad(height=48, width=64).apply(step).batch(1, stride=32)[0]

    ours, theirs = batch(TWINS[name][0]), batch((from_a, from_v2)[library](TWINS[name][1 + library]))
    assert digest(*ours.images.decompose(), ours.semantic) == digest(*theirs.images.decompose(), theirs.semantic)
    assert torch.equal(ours.extras["depth"], theirs.extras["depth"])
    assert (ours.dropped, ours.meta[0].img_shape) == (theirs.dropped, theirs.meta[0].img_shape)
    assert theirs.extras["note"] == ["kept"]
    assert set(ours.instances[0].fields) == set(theirs.instances[0].fields)
    for field in ours.instances[0].fields:
        # Both libraries mirror keypoints about pixel indices, one pixel from where they mirror boxes.
        tolerance = 1.001 if field == "keypoints" and name == "flip" else 1e-3
        expected, found = (getattr(one.instances[0], field) for one in (ours, theirs))
        torch.testing.assert_close(found, expected, atol=tolerance if expected.is_floating_point() else 0, rtol=0)


WARPS = {
    "Affine": lambda: from_a(A.Affine(scale=(0.6, 1.3), rotate=(-40, 40), translate_percent=(-0.2, 0.2), p=1)),
    "D4": lambda: from_a([A.D4(p=1), A.RandomResizedCrop((40, 40), scale=(0.4, 1))]),
    "Perspective": lambda: from_a(A.Compose([A.OneOf([A.Perspective(p=1), A.GridDistortion(p=1)], p=1)])),
    "RandomAffine": lambda: from_v2(v2.RandomAffine(40, (0.2, 0.2), (0.6, 1.3))),
    "ZoomOut": lambda: from_v2([v2.RandomZoomOut(p=1), v2.RandomIoUCrop(), v2.SanitizeBoundingBoxes()]),
}


@pytest.mark.parametrize("name", WARPS)
def test_all_fields_stay_in_line_under_random_warps_and_later_steps(name):
    seen = 0
    for batch in scenes(6).pad(height=52, width=70).apply(WARPS[name]()).rotate(90, expand=True).batch(1, stride=8):
        label, padding, (red, green, _) = batch.semantic[0], batch.images.mask[0], batch.images.tensors[0].float()
        assert torch.equal(label == 255, padding)
        assert torch.equal(batch.extras["depth"][0], torch.where(padding, -1, label * 10).double())
        assert ((green < 100) != padding).float().mean() < 0.03
        assert ((red / 100).round() != label)[~padding].float().mean() < 0.08
        for one in batch.instances[0]:
            mask, box = one.masks[0], one.boxes[0]
            assert torch.equal(mask, label == one.labels[0])
            assert one.ids.item() == 5 + 2 * one.labels.item()
            rows, columns = mask.nonzero().T
            assert (torch.stack([columns.min(), rows.min(), -columns.max(), -rows.max()]) > box * SIGNS - 2).all()
            seen += 1
    assert seen >= 6


SIGNS = torch.tensor([1, 1, -1, -1])
RANDOM = {
    "albumentations": lambda: from_a(A.Compose([A.RandomCrop(32, 32), A.GaussNoise(p=1), A.ColorJitter()], seed=1)),
    "torchvision": lambda: from_v2(
        [v2.RandomResizedCrop(32), v2.RandomPhotometricDistort(), v2.ToDtype(torch.float32, True), v2.GaussianNoise()]
    ),
}


def global_states():
    return random.getstate(), np.random.get_state()[1].tobytes(), torch.get_rng_state().numpy().tobytes()  # noqa: NPY002


@pytest.mark.parametrize("library", RANDOM)
def test_draws_differ_by_sample_and_epoch_and_repeat_on_any_executor(library):
    def two_epochs(pipe, workers, **options):
        with pipe.loader(workers, **options) as loader:
            return [digest(batch.images.tensors, batch.semantic) for _ in range(2) for batch in loader]

    pipe, before = scenes(8).apply(RANDOM[library]()).batch(1), global_states()
    expected = two_epochs(pipe, 0)
    assert global_states() == before
    assert len(set(expected)) == 16
    assert not set(expected) & set(two_epochs(pipe.seed(1), 0))
    assert two_epochs(pipe, 2, executor="processes") == expected

    stop = threading.Event()

    def train():
        while not stop.wait(0.0002):
            torch.rand(1), random.random()

    (trainer := threading.Thread(target=train)).start()
    try:
        assert two_epochs(pipe, 3) == expected
    finally:
        stop.set()
        trainer.join()


@pytest.mark.parametrize("adapted", [from_a(A.InvertImg(p=1)), from_v2(v2.RandomInvert(1)), from_a(A.Affine(p=0))])
def test_a_transform_that_moves_nothing_keeps_the_geometry(adapted):
    plain = scenes().resize(scale=2).pad(divisor=100)
    expected, batch = plain.batch(1)[0], plain.apply(adapted).batch(1)[0]
    assert torch.equal(batch.images.mask, expected.images.mask)
    assert torch.equal(batch.restore_dense(batch.semantic)[0], batch.original_semantic[0])
    assert torch.equal(batch.instances[0].boxes, expected.instances[0].boxes)


@pytest.mark.parametrize("adapted", [from_a(A.HorizontalFlip(p=1)), from_v2(v2.RandomHorizontalFlip(1))])
def test_restoring_is_refused_once_pixels_have_moved_even_at_the_same_size(adapted):
    batch = scenes().apply(adapted).batch(1)[0]
    with pytest.raises(ValueError, match=r"cannot restore .* another library's transform"):
        batch.restore_dense(batch.semantic)


@pytest.mark.filterwarnings("ignore:Using lambda")
def test_what_paints_on_the_label_is_not_taken_for_padding():
    holes = from_a(A.CoarseDropout((3, 3), (9, 9), (9, 9), fill_mask=7, p=1))
    batch = scenes().apply(holes).apply(from_a(A.Lambda(mask=lambda mask, **_: mask + 1))).batch(1)[0]
    assert set(batch.semantic.unique().tolist()) == {1, 2, 3, 8}
    assert not batch.images.mask.any()


def test_a_composes_own_box_limits_hold_and_it_stays_untouched():
    params = A.BboxParams("yolo", label_fields=["classes"], min_visibility=0.5)
    compose = A.Compose([A.Crop(0, 0, 40, 48)], bbox_params=params)
    sample = scenes().apply(from_a(compose))[0]
    assert (sample.instances.ids.tolist(), sample.meta.dropped) == ([7], {"cut_off": 1})
    assert (getattr(params, "format", None) or params.coord_format, compose.additional_targets) == ("yolo", {})


def test_reflected_copies_of_an_object_each_get_their_own_mask():
    reflect = A.Pad((0, 0, 30, 0), border_mode=2)
    found = scenes().apply(from_a(reflect))[0].instances
    copies = found[found.ids == 9]
    assert copies.masks.sum((1, 2)).tolist() == [22 * 18] * 2
    assert not (copies.masks[0] & copies.masks[1]).any()


@pytest.mark.parametrize("adapted", [from_a(A.Rotate((30, 30), p=1)), from_v2(v2.RandomRotation((30, 30)))])
def test_empty_objects_deep_labels_and_views(adapted):
    label = np.full((20, 30), 40_000, np.uint16)
    empty = ss.Instances([], [], masks=np.zeros((0, 20, 30), bool), keypoints=np.zeros((0, 2, 3)))
    sample = ss.Sample(image=noise(20, 30, 1), semantic=label, instances=empty, ignore_index=65535)
    batch = ss.sources.samples([sample]).views(lambda view: view, lambda view: view.flip()).apply(adapted).batch(1)[0]
    for view in batch.views:
        assert view.semantic.unique().tolist() == [40_000, 65535]
        assert (view.images.tensors.shape, view.instances[0].masks.shape) == ((1, 1, 20, 30), (0, 20, 30))


def test_transforms_that_end_in_tensors_or_take_images_only():
    from albumentations.pytorch import ToTensorV2

    image = noise(20, 30, 3)
    images = ss.sources.samples([ss.Sample(image=image)])
    assert np.array_equal(scenes().apply(from_a([A.NoOp(), ToTensorV2()]))[0].image, scene().image)
    assert np.array_equal(images.apply(from_v2([v2.ToPILImage(), v2.RandomVerticalFlip(1)]))[0].image, image[::-1])
    augmented = images.apply(from_v2([v2.RandomResizedCrop(16), v2.RandAugment()]))
    assert augmented[0].image.shape == (16, 16, 3)
    assert np.array_equal(augmented[0].image, augmented[0].image)


def test_transforms_that_read_classes_and_reference_images():
    holes = A.ConstrainedCoarseDropout((1, 1), (0.5, 0.5), (0.5, 0.5), bbox_labels=[2], fill_mask=7, p=1)
    assert np.nonzero(scenes().apply(from_a(holes))[0].semantic == 7)[1].min() >= BOXES[1][0]
    grey = np.full((8, 8, 3), 77, np.uint8)
    matched = scenes().map(lambda sample: sample.replace(extras={"hm_metadata": [grey]}))
    assert (matched.apply(from_a(A.HistogramMatching(blend_ratio=(1, 1), p=1)))[0].image == 77).all()


def test_mistakes_are_explained():
    from torchvision import transforms

    with pytest.raises(TypeError, match=r"transforms\.v2"):
        from_v2(transforms.Compose([transforms.RandomCrop(4)]))
    with pytest.raises(ValueError, match="use views"):
        from_v2(v2.Compose([v2.FiveCrop(4)]))
    with pytest.raises(ValueError, match="always xyxy"):
        from_v2([v2.ConvertBoundingBoxFormat("CXCYWH")])
    with pytest.raises(TypeError, match="albumentations 2"):
        from_a(A.HorizontalFlip)
    for method in ("map", "random_map"):
        with pytest.raises(TypeError, match="give it to apply"):
            getattr(scenes(), method)(from_a(A.NoOp()))
    with pytest.raises(TypeError, match="from_torchvision"):
        scenes().map(v2.RandomCrop(4))
    with pytest.raises(ValueError, match="before batch"):
        scenes().batch(1).apply(from_a(A.NoOp()))
    with pytest.raises(ValueError, match=r"ss\.Dense"):
        scenes().map(lambda s: s.replace(extras={"x": s.semantic})).apply(from_a(A.VerticalFlip(p=1)))[0]
    with pytest.raises(ValueError, match="leave their type"):
        scenes().apply(from_v2(lambda image, target: (image, {**target, "tracer": [target["semantic"]] * 2})))[0]
