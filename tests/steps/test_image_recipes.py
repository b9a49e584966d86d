"""The recipes of YOLO, RT-DETR, Simple Copy-Paste, timm, MAE and DINOv2, and the steps that they brought."""

import colorsys
import runpy
from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from support import PROJECT, assert_same_however_loaded, digest, noise, one, save

import streamseg as ss
from streamseg._steps.draws import Draws


def blocks(count=8):
    """Each image is black but for one white box, which is its object."""
    samples = []
    for number in range(count):
        mask = np.zeros((40 + 4 * (number % 5), 60), bool)
        mask[8:30, number % 8 + 5 : 40] = True
        objects = ss.Instances([(number % 8 + 5, 8, 40, 30)], [number], masks=[mask])
        samples.append(ss.Sample(image=np.dstack([mask * np.uint8(255)] * 3), instances=objects))
    return ss.sources.samples(samples)


def by_key(batches):
    return {
        key: digest(
            batch.images.tensors[row], batch.images.mask[row], *(getattr(own, name).flatten() for name in own.fields)
        )
        for batch in batches
        for row, (key, own) in enumerate(zip(batch.keys, batch.instances, strict=True))
        if not batch.is_filler[row]
    }


def test_yolo_train_gives_each_key_the_same_bytes_however_it_is_loaded():
    pipe = ss.recipes.yolo_train(blocks(9).shuffle(), 32, mixup=0.5, cutmix=0.3, copy_paste=0.5, strong_epochs=1)
    expected = by_key(pipe.batch(1))
    assert_same_however_loaded(pipe, by_key, expected, batch_size=4)
    assert all(sample.instances.labels.tolist() == [sample.index] for sample in pipe.at_epoch(1))


@pytest.mark.parametrize("more", [{}, {"degrees": 30, "shear": 5}, {"perspective": 0.002}, {"copy_paste": 1}], ids=str)
def test_yolo_trains_masks_and_boxes_lie_on_their_pixels(more):
    for sample in ss.recipes.yolo_train(blocks(), 64, hsv=(0, 0, 0), flipud=0.5, **more):
        masks, is_white = sample.instances.masks, sample.image[..., 0] > 127
        assert (masks.any(0) ^ is_white).sum() < 0.1 * is_white.sum() + 30
        for box, mask in zip(sample.instances.boxes, masks, strict=True):
            assert box == pytest.approx(Image.fromarray(mask).getbbox(), abs=2.5)


@pytest.mark.parametrize("degrees", [0, 1e-9])
def test_random_zoom_draws_its_scale_and_centre_from_their_ranges(degrees):
    zoomed = one(image=noise(200, 300, 3)).repeat(200).random_zoom(height=100, width=50, degrees=degrees)
    matrices = np.array([sample.meta.matrix for sample in zoomed])
    found = np.c_[matrices[:, 0, 0], matrices @ (150, 100, 1) / (50, 100)]
    assert found.min(0) == pytest.approx((0.5, 0.4, 0.4), abs=0.02)
    assert found.max(0) == pytest.approx((1.5, 0.6, 0.6), abs=0.02)


@given(st.floats(-360, 360), st.floats(0, 3), st.floats(0, 3))
@settings(max_examples=20)
def test_hsv_scale_is_a_plain_round_trip(degrees, saturation, value):
    pixels = np.vstack([noise(60, 3), [(0, 0, 0), (255, 255, 255), (9, 9, 9), (0, 7, 7)]]).astype(np.uint8)
    colors = (colorsys.rgb_to_hsv(*pixel / 255) for pixel in pixels)
    exact = [
        colorsys.hsv_to_rgb((h + degrees / 360) % 1, min(s * saturation, 1), min(v * value, 1)) for h, s, v in colors
    ]
    for image, white, within in ((pixels, 255, 0.51), (pixels / np.float32(255), 1, 1e-4)):
        found = one(image=image[None]).hsv_scale(hue_degrees=degrees, saturation=saturation, value=value)[0].image[0]
        assert np.abs(found - np.multiply(exact, white)).max() < within


def test_tighten_boxes_fits_only_what_was_cut():
    masks = np.zeros((2, 20, 20), bool)
    masks[0], masks[1, 1, 1] = np.eye(20), True
    objects = ss.Instances([(0, 0, 20, 20), (0, 0, 4, 4)], [0, 1], masks=masks)
    cut = one(image=noise(20, 20), instances=objects).crop(top=0, left=0, height=20, width=5).tighten_boxes()
    assert cut[0].instances.boxes.tolist() == [[0, 0, 5, 5], [0, 0, 4, 4]]
    assert [len(cut.drop_slivers(min_visible=1, min_visible_outlined=v)[0].instances) for v in (0.06, 0.07)] == [2, 1]


def test_rtdetr_gives_boxes_over_the_whole_square_and_stops_its_strong_steps():
    pipe = ss.recipes.rtdetr_train(blocks().repeat(3), size=192, strong_epochs=1).batch(2).map(ss.interop.to_detr)
    sides = set()
    for images, targets in pipe:
        assert not images.mask.any()
        assert 0 <= images.tensors.min() < images.tensors.max() <= 1
        sides.add(side := images.tensors.shape[-1])
        for image, target in zip(images.tensors, targets, strict=True):
            ((x, y, width, height),) = target["boxes"].numpy() * side
            is_bright = image[0].numpy() > float(image.min() + image.max()) / 2 - 1e-3
            expected = x - width / 2, y - height / 2, x + width / 2, y + height / 2
            assert Image.fromarray(is_bright).getbbox() == pytest.approx(expected, abs=1.5)
    assert len(sides) > 3
    assert sides <= set(range(32, 353, 32))
    late, plain = (
        pipe.at_epoch(1)[0][0].tensors[0],
        ss.recipes.rtdetr_test(blocks(), size=192).batch(1)[0].images.tensors[0],
    )
    assert torch.allclose(late, plain, atol=0.005) or torch.allclose(late.flip(2), plain, atol=0.005)


def test_copy_paste_train_pastes_onto_a_square():
    batch = ss.recipes.copy_paste_train(blocks(16), size=96, normalize=False).batch(16)[0]
    assert batch.images.tensors.shape == (16, 3, 96, 96)
    assert 2 < sum(objects.labels[-1] != number for number, objects in enumerate(batch.instances)) < 14
    for image, padding, objects in zip(*batch.images.decompose(), batch.instances, strict=True):
        assert not (objects.masks & padding).any()
        assert image[0][objects.masks.any(0)].float().mean() > 240


def test_mae_and_dinov2_have_their_crops_and_masks():
    source = one(image=noise(40, 40, 3)).repeat(120)
    areas = [(16 / 40) ** 2 / (s.meta.scale_x * s.meta.scale_y) for s in ss.recipes.mae(source, size=16)]
    assert 0.19 < min(areas) < 0.25 < 0.8 < max(areas) <= 1
    views = ss.recipes.dinov2(source, size=28, patch_size=2, local_views=1, local_size=12).batch(120)[0].views
    assert [view.images.tensors.shape[-1] for view in views] == [28, 28, 12]
    hidden = torch.cat([view.patch_mask.float().mean((1, 2)) for view in views[:2]])
    assert (hidden > 0).float().mean() == pytest.approx(0.5, abs=0.1)
    assert hidden[hidden > 0].quantile(torch.tensor([0, 0.5, 1])).tolist() == pytest.approx([0.1, 0.3, 0.5], abs=0.05)
    assert not hasattr(views[2], "patch_mask")


def test_timm_augment_draws_timms_operations_and_amounts():
    policy = pytest.importorskip("timm.data.auto_augment", reason="needs timm")
    names = "autocontrast equalize invert rotate posterize solarize solarize_add saturation contrast brightness"
    names = [*names.split(), "sharpness", "shear_x", "shear_y", "shift_x", "shift_y"]
    pipe, found = one(image=noise(100, 100, 3)), {}
    step, sample = pipe.timm_augment(magnitude=7, deviation=0)._program.chain.steps[0], pipe[0]
    for number in range(3000):
        for name, amount in step.draw(sample, Draws(str(number))).operations:
            found.setdefault(name, []).append(amount)
    for name, theirs in zip(names, policy.rand_augment_transform("rand-m7-inc1", {}).ops, strict=True):
        assert len(found[name]) == pytest.approx(3000 * 2 * theirs.prob / 15, rel=0.25)
        amounts = {theirs.level_fn(7, {})[0] if theirs.level_fn else None for _ in range(40)}
        unit = 100 if name.startswith("shift") else 1
        assert set(found[name]) == amounts or sorted(set(found[name])) == pytest.approx(np.sort([*amounts]) * unit)
    lifted = policy.solarize_add(Image.fromarray(sample.image), 77)
    assert np.array_equal(pipe.augment([("solarize_add", 77)])[0].image, lifted)


@pytest.mark.parametrize("shape", [(4, 4), (5, 37), (41, 30)])
def test_a_bicubic_warp_of_eight_bit_colours_equals_that_of_floats(shape):
    warp = {"degrees": 25, "scale": 1.2, "expand": True, "interpolation": "bicubic", "fill": 7}
    fast, plain = (one(image=noise(*shape, 3, dtype=dtype)).affine(**warp)[0].image for dtype in (np.uint8, np.float32))
    assert np.abs(fast - plain.clip(0, 255)).max() < 0.52


def test_imagenet_train_mixes_each_sample_by_its_weights_whatever_is_kept(tmp_path):
    for number in range(12):
        save(tmp_path / f"{number:02}/a.png", noise(20, 30, 3, seed=number))
    source = ss.sources.classification(tmp_path).shuffle()
    pipe = ss.recipes.imagenet_train(source, size=16)
    batch = pipe.batch(12)[0]
    assert not batch.images.mask.any()
    assert torch.allclose(batch.label_weights.sum(1), torch.ones(12))
    assert Counter((batch.label_weights > 0).sum(1).tolist())[2] > 8
    unkept = ss.recipes.imagenet_train(source.random_map(lambda sample, rng: sample), size=16)
    assert torch.equal(unkept.batch(12)[0].images.tensors, batch.images.tensors)
    assert np.array_equal(pipe.replay(batch.keys[3]).image, batch.images.tensors[3].permute(1, 2, 0))
    assert ss.recipes.imagenet_test(source, size=14)[0].meta.matrix == ((0.8, 0, -5), (0, 0.8, -1))


def test_the_example_learns_to_detect(capsys):
    runpy.run_path(PROJECT / "examples/train_detector.py")["main"](epochs=4)
    assert float(capsys.readouterr().out.split()[-1]) > 0.6
