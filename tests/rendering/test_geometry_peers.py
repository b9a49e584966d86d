"""The warps, turns and pads against OpenCV, albumentations and torchvision."""

import cv2
import numpy as np
import pytest
import torch
from support import noise, one

import streamseg as ss

HEIGHT, WIDTH = 90, 120
IMAGE = cv2.resize(noise(12, 15, 3), (WIDTH, HEIGHT), interpolation=cv2.INTER_CUBIC)
LABELS = noise(6, 8, high=9).repeat(15, 0).repeat(15, 1)
SOURCE = one(image=IMAGE, semantic=LABELS)
BORDERS = {"pad": cv2.BORDER_CONSTANT, "reflect": cv2.BORDER_REFLECT_101, "symmetric": cv2.BORDER_REFLECT}
FILTERS = {"nearest": cv2.INTER_NEAREST, "bilinear": cv2.INTER_LINEAR, "bicubic": cv2.INTER_CUBIC}


def assert_matches(sample, image, labels, levels=2):
    """Away from the edges of classes and of the image, which the peers blend with their fill."""
    square = np.ones((5, 5), np.uint8)
    is_flat = cv2.erode(sample.semantic, square) == cv2.dilate(sample.semantic, square)
    is_inner = cv2.dilate(sample.semantic, square, borderValue=255) < 255
    assert min(is_flat.mean(), is_inner.mean()) > 0.15
    assert np.array_equal(sample.semantic[is_flat], labels[is_flat])
    assert np.abs(sample.image.astype(int) - image)[is_inner].max() <= levels


def as_tensors():
    tv_tensors = pytest.importorskip("torchvision.tv_tensors")
    return tv_tensors.Image(IMAGE.transpose(2, 0, 1)), tv_tensors.Mask(LABELS)


def assert_matches_torchvision(sample, function, *arguments):
    image, labels = as_tensors()
    result = function(image, *arguments, interpolation=2).permute(1, 2, 0).numpy()
    assert_matches(sample, result, function(labels, *arguments, fill=255).numpy())


@pytest.mark.parametrize("border", BORDERS)
@pytest.mark.parametrize(("interpolation", "levels"), [("bilinear", 1), ("bicubic", 7), ("nearest", 0)])
@pytest.mark.parametrize("last_row", [(0, 0, 1), (0.002, -0.001, 1)])
def test_warp_matches_opencv(border, interpolation, levels, last_row):
    """OpenCV's cubic is sharper than Pillow's, which is ours."""
    matrix, half = np.array([(0.8137, 0.3011, 5.13), (-0.2507, 0.9123, 21.07), last_row]), np.eye(3)
    half[:2, 2] = 0.5

    def theirs(array, kind, fill):
        by_index = np.linalg.inv(half) @ matrix @ half
        return cv2.warpPerspective(array, by_index, (140, 100), None, kind, BORDERS[border], fill)

    sample = SOURCE.warp(matrix, height=100, width=140, border=border, interpolation=interpolation)[0]
    image = theirs(IMAGE, FILTERS[interpolation], 0)
    if interpolation == "nearest":  # a tie may go either way
        assert (sample.image != image).mean() < 1e-3
    else:
        assert_matches(sample, image, theirs(LABELS, cv2.INTER_NEAREST, 255), levels + (border != "pad") * levels)
    assert (sample.semantic == 255).any() == (border == "pad")


def test_affine_matches_albumentations():
    A = pytest.importorskip("albumentations")
    scale, shift, shear = {"x": (1.2, 1.2), "y": (0.8, 0.8)}, (0.07, 0.07), {"x": (12, 12), "y": (-5, -5)}
    theirs = A.Affine(scale, shift, rotate=(25, 25), shear=shear, fill_mask=255, p=1)(image=IMAGE, mask=LABELS)
    ours = {"scale": 1.2, "scale_y": 0.8, "shear_x": -12, "shear_y": 5, "shift_x": 0.07, "shift_y": 0.07}
    assert_matches(SOURCE.affine(degrees=25, rule="albumentations", **ours)[0], theirs["image"], theirs["mask"])


def test_affine_matches_torchvision():
    functional = pytest.importorskip("torchvision.transforms.v2.functional")
    ours = {"scale": 0.9, "shear_x": -20, "shear_y": 10, "shift_x": 6.8, "shift_y": -3, "shift_unit": "pixel"}
    sample = SOURCE.affine(degrees=-25, rule="torchvision", **ours)[0]
    assert_matches_torchvision(sample, functional.affine, 25, [7, -3], 0.9, [20, -10])


def test_perspective_matches_torchvision():
    functional = pytest.importorskip("torchvision.transforms.v2.functional")
    source, target = [(0, 0), (119, 0), (119, 89), (0, 89)], [(20, 5), (100, 18), (115, 80), (3, 70)]
    sample = SOURCE.perspective(source=np.divide(source, (120, 90)), target=np.divide(target, (120, 90)))[0]
    assert_matches_torchvision(sample, functional.perspective, source, target)


@pytest.mark.parametrize("nodes", [(HEIGHT, WIDTH), (5, 7), (1, 1)])
def test_elastic_matches_torchvision(nodes):
    functional = pytest.importorskip("torchvision.transforms.v2.functional")
    offsets = cv2.resize(np.random.default_rng(0).normal(0, 4, (5, 7, 2)), nodes[::-1])
    displacement = torch.tensor(cv2.resize(offsets, (WIDTH, HEIGHT)) * 2 / (WIDTH, HEIGHT)).float()[None]
    assert_matches_torchvision(SOURCE.elastic(offsets)[0], functional.elastic, displacement)


def test_grid_distortion_is_within_a_pixel_of_albumentations():
    geometric = pytest.importorskip("albumentations.augmentations.geometric.functional")
    columns, rows = [1.2, 0.8, 1.1, 0.75, 1.0], [0.7, 1.3, 1.0, 1.25, 0.9]
    steps = geometric.normalize_grid_distortion_steps((HEIGHT, WIDTH), 5, [*columns, 1], [*rows, 1])
    theirs = np.dstack(geometric.generate_grid((HEIGHT, WIDTH), steps["steps_x"], steps["steps_y"], 5))
    ours = one(image=places()).grid_distortion(columns=columns, rows=rows).batch(1)[0].images
    assert np.abs(ours.tensors[0].permute(1, 2, 0).numpy() - theirs).max() < 1.2
    assert not ours.mask.any()


def places(height=HEIGHT, width=WIDTH):
    """An image of each pixel's own x and y."""
    return np.indices((height, width), np.float32)[::-1].transpose(1, 2, 0).copy()


@pytest.mark.parametrize("flip", [False, True])
@pytest.mark.parametrize("turns", range(-1, 4))
def test_quarter_turns_match_numpy(turns, flip):
    def theirs(array):
        return np.rot90(array[:, ::-1] if flip else array, turns)

    grid = noise(3, 4, high=2).astype(bool)
    sample = one(image=IMAGE, semantic=LABELS, patch_mask=grid).quarter_turn(turns, flip=flip)[0]
    for ours, given in ((sample.image, IMAGE), (sample.semantic, LABELS), (sample.patch_mask, grid)):
        assert np.array_equal(ours, theirs(given))
    batch = SOURCE.pad(height=95, width=131).quarter_turn(turns, flip=flip).batch(1)[0]
    assert np.array_equal(batch.images.mask[0], theirs(np.pad(LABELS < 0, ((0, 5), (0, 11)), constant_values=True)))
    assert np.array_equal(SOURCE.transpose()[0].image, IMAGE.transpose(1, 0, 2))


@pytest.mark.parametrize("border", BORDERS)
@pytest.mark.parametrize("position", ["top_left", "top_right", "center", "bottom_left", "bottom_right"])
def test_pad_matches_albumentations(position, border):
    A = pytest.importorskip("albumentations")
    theirs = A.PadIfNeeded(301, 133, position=position, border_mode=BORDERS[border], fill_mask=255)
    sample, expected = (
        SOURCE.pad(height=301, width=133, position=position, border=border)[0],
        theirs(image=IMAGE, mask=LABELS),
    )
    assert np.array_equal(sample.image, expected["image"])
    assert np.array_equal(sample.semantic, expected["mask"])


def test_letterbox_matches_a_resize_and_a_border():
    sample = SOURCE.letterbox(height=65, width=64, fill=114, antialias=False)[0]
    theirs = cv2.copyMakeBorder(cv2.resize(IMAGE, (64, 48)), 8, 9, 0, 0, cv2.BORDER_CONSTANT, value=(114,) * 3)
    assert np.abs(sample.image.astype(int) - theirs).max() <= 1
    assert SOURCE.letterbox(height=200, width=200, enlarge=False)[0].meta.img_shape == (HEIGHT, WIDTH)


def assert_same_statistics(ours, theirs):
    """Each column's mean within four standard errors, and its deviation within a sixth."""
    ours, theirs = np.array(ours, float), np.array(theirs, float)
    error = np.sqrt(ours.var(0) / len(ours) + theirs.var(0) / len(theirs))
    assert (np.abs(ours.mean(0) - theirs.mean(0)) <= 4 * error).all()
    assert ours.std(0) == pytest.approx(theirs.std(0), rel=1 / 6)


def test_random_perspective_draws_as_its_peers():
    A, v2 = pytest.importorskip("albumentations"), pytest.importorskip("torchvision.transforms.v2")
    image, probes = places(), np.s_[30:61:30, 40:81:40]
    source, theirs = one(image=image).repeat(400), A.Compose([A.Perspective((0.05, 0.1), p=1)], seed=0)
    ours = source.random_perspective(distortion=(0.05, 0.1), rule="albumentations")
    assert_same_statistics(
        [s.image[probes].ravel() for s in ours], [theirs(image=image)["image"][probes].ravel() for _ in ours]
    )
    torch.manual_seed(0)
    ours, theirs, planes = source.random_perspective(), v2.RandomPerspective(p=1), torch.tensor(image).permute(2, 0, 1)
    assert_same_statistics(
        [s.image[probes].ravel() for s in ours], [theirs(planes).permute(1, 2, 0)[probes].ravel() for _ in ours]
    )


@pytest.mark.parametrize("sigma", [1.0, 3.0, 6.0])
def test_random_elastic_has_the_statistics_of_smoothed_noise(sigma):
    image = places(256, 256)
    samples = one(image=image).repeat(12).random_elastic(magnitude=0.8, sigma=sigma)
    offsets, lag = np.array([sample.image - image for sample in samples])[:, 8:-8, 8:-8], round(2 * sigma)
    assert (offsets.mean(), offsets.std()) == pytest.approx((0, 0.8), abs=0.04)
    assert np.mean(offsets[:, lag:] * offsets[:, :-lag]) / offsets.var() == pytest.approx(np.exp(-1), abs=0.05)
    assert abs(np.mean(offsets[..., 0] * offsets[..., 1])) < 0.04


BOXES = np.array([(10, 10, 60, 50), (70, 30, 110, 85), (2, 70, 9, 88)], np.float32)


@pytest.mark.parametrize(
    ("ours", "theirs"), [("random_iou_crop", "RandomIoUCrop"), ("random_zoom_out", "RandomZoomOut")]
)
def test_ssd_steps_draw_as_torchvision(ours, theirs):
    v2, tv_tensors = pytest.importorskip("torchvision.transforms.v2"), pytest.importorskip("torchvision.tv_tensors")
    torch.manual_seed(0)
    steps = v2.Compose([getattr(v2, theirs)(), v2.SanitizeBoundingBoxes(labels_getter=None)])
    boxes = tv_tensors.BoundingBoxes(BOXES, format="XYXY", canvas_size=(HEIGHT, WIDTH))
    expected = [steps(as_tensors()[0], boxes) for _ in range(400)]
    samples = getattr(one(image=IMAGE, instances=ss.Instances(BOXES, [0, 1, 2])).repeat(400), ours)().drop_slivers()
    assert_same_statistics(
        [(*s.meta.pad_shape, len(s.instances), *s.instances.boxes.mean(0)) for s in samples],
        [(*image.shape[1:], len(kept), *kept.mean(0)) for image, kept in expected],
    )
