"""Self-supervised steps against torchvision, Pillow and SciPy, and pretext targets against worked numbers."""

from collections import Counter
from itertools import permutations

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps
from scipy import ndimage, stats
from support import noise, one

import streamseg as ss

EFFECTS = ("brightness", "contrast", "saturation", "hue")
factors = st.floats(0.2, 1.8)


@pytest.fixture(scope="module")
def vision():
    return pytest.importorskip("torchvision.transforms.v2", reason="needs torchvision")


def planes(image):
    return torch.from_numpy(np.array(image)).permute(2, 0, 1)


def numbered_pixels(height, width):
    """A sample whose label at each pixel is that pixel's number."""
    return one(image=noise(height, width, 3), semantic=np.arange(height * width).reshape(height, -1), ignore_index=-1)


@given(factors, factors, factors, st.floats(-0.5, 0.5), st.sampled_from(list(permutations(EFFECTS))))
def test_colours_equal_torchvisions(vision, brightness, contrast, saturation, hue, order):
    image, given = noise(19, 23, 3), dict(zip(EFFECTS, (brightness, contrast, saturation, hue), strict=True))
    exact, eight_bit = planes(image) / 255, planes(image)
    for name in order:
        exact, eight_bit = (getattr(vision.functional, f"adjust_{name}")(x, given[name]) for x in (exact, eight_bit))
    ours = planes(one(image=image).enhance_colors(**given, order=order)[0].image).float()
    assert (ours - 255 * exact).abs().max() <= 4  # we round once more, before contrast
    assert (ours - 255 * exact).abs().mean() <= 0.7
    assert (ours - eight_bit).abs().mean() <= 4  # it cuts the fraction off after each effect


@pytest.mark.parametrize("name", EFFECTS)
def test_each_effect_is_within_a_level_of_torchvisions(vision, name):
    image = noise(40, 40, 3)
    for amount in (-0.3, 0.1) if name == "hue" else (0.3, 1.7):
        theirs = getattr(vision.functional, f"adjust_{name}")(planes(image) / 255, amount) * 255
        assert (planes(one(image=image).enhance_colors(**{name: amount})[0].image) - theirs).abs().max() <= 0.51


def test_grey_solarize_and_centre_crop_equal_their_peers(vision):
    image = noise(21, 30, 3)
    grey = vision.functional.rgb_to_grayscale(planes(image), 3)
    assert (planes(one(image=image).grayscale()[0].image).int() - grey).abs().max() <= 1
    assert np.array_equal(one(image=image).solarize()[0].image, ImageOps.solarize(Image.fromarray(image)))
    for height, width in ((10, 11), (20, 27), (18, 29)):
        theirs = vision.functional.center_crop(planes(image), [height, width])
        assert torch.equal(planes(one(image=image).center_crop(height=height, width=width)[0].image), theirs)


def test_contrast_leaves_padding_out_of_the_mean():
    source = one(image=noise(9, 9, 3))
    padded = source.pad(height=30, width=30).enhance_colors(contrast=0.5)[0].image[:9, :9]
    assert np.abs(padded.astype(int) - source.enhance_colors(contrast=0.5)[0].image).max() <= 1


@pytest.mark.parametrize("sigma", [0.1, 0.7, 2.0])
def test_blur_equals_torchvisions(vision, sigma):
    image, size = noise(30, 41, 3), 4 * int(np.ceil(1.5 * sigma)) + 1
    theirs = vision.functional.gaussian_blur(planes(image).float(), size, sigma)
    assert (planes(one(image=image).gaussian_blur(sigma)[0].image) - theirs).abs().max() <= 0.51


@settings(max_examples=40)
@given(st.integers(1, 12), st.integers(1, 12), st.floats(0.2, 5))
def test_blur_of_any_size_equals_scipys(height, width, sigma):
    image = noise(height, width, 2, high=60000, dtype=np.uint16)
    radius = 2 * int(np.ceil(1.5 * sigma))
    theirs = ndimage.gaussian_filter(image.astype(float), sigma, mode="mirror", radius=radius, axes=(0, 1))
    assert np.abs(one(image=image).gaussian_blur(sigma)[0].image - theirs).max() <= 0.55


@given(*[st.integers(1, 60)] * 4, st.sampled_from(["bilinear", "bicubic"]))
def test_resizing_equals_pillows(height, width, new_height, new_width, interpolation):
    image = noise(height, width, 3)
    bands = (Image.fromarray(image[..., band].astype(np.float32)) for band in range(3))
    theirs = np.dstack(
        [band.resize((new_width, new_height), Image.Resampling[interpolation.upper()]) for band in bands]
    )
    ours = one(image=image).resize(height=new_height, width=new_width, interpolation=interpolation)[0].image
    assert np.abs(ours - theirs.clip(0, 255)).max() <= 0.53  # rounding, and weights of 14 bits


def test_signed_bytes_keep_their_sign():
    assert (one(image=np.full((8, 8, 3), -7, np.int8)).resize(scale=1.5)[0].image == -7).all()


@pytest.mark.parametrize(("height", "width"), [(48, 64), (10, 200)])
def test_area_crops_are_drawn_as_torchvisions(vision, height, width):
    torch.manual_seed(0)
    peer, blank = vision.RandomResizedCrop(8), [torch.zeros(3, height, width)]
    theirs = [
        [drawn[name] for name in ("top", "left", "height", "width")] for drawn in map(peer.make_params, [blank] * 600)
    ]
    crops = (sample.semantic for sample in numbered_pixels(height, width).repeat(600).random_area_crop())
    ours = [(*divmod(crop[0, 0], width), *crop.shape) for crop in crops]
    assert stats.ks_2samp(ours, theirs).pvalue.min() > 0.001


def test_jitter_draws_torchvisions_factors_at_its_rate():
    pipe = one(image=np.full((1, 1, 3), 100, np.uint8)).repeat(1000).color_jitter(brightness=0.8, p=0.8)
    levels = np.array([sample.image[0, 0, 0] for sample in pipe])
    assert (levels == 100).mean() == pytest.approx(0.2, abs=0.04)
    assert stats.kstest(levels[levels != 100], stats.uniform(20, 160).cdf).pvalue > 0.001


def test_views_share_what_came_before_and_draw_apart(shapes):
    seen = []

    def crop(view):
        return view.random_crop(height=32, width=32)

    source = shapes.take(8).decode().map(lambda sample: seen.append(sample.key) or sample).random_flip()
    first, second, small = source.views(crop, crop, lambda view: view.resize(height=5, width=7)).batch(8)[0].views
    assert len(seen) == 8
    assert [meta.flip for meta in first.meta] == [meta.flip for meta in small.meta]
    assert all(a.matrix != b.matrix for a, b in zip(first.meta, second.meta, strict=True))
    assert (first.semantic.shape, small.semantic.shape) == ((8, 32, 32), (8, 5, 7))


@settings(max_examples=50)
@given(st.integers(0, 999))
def test_a_label_warped_onto_another_view_is_that_views_label(seed):
    def view(pipe):
        return pipe.random_crop(height=14, width=11).random_flip().pad(height=16, width=16)

    weak, strong = numbered_pixels(20, 18).seed(seed).views(view, view).batch(1)[0].views
    warped, is_valid = weak.warp_dense(weak.semantic, strong)
    assert torch.equal(is_valid, torch.isin(strong.semantic, weak.semantic) & (strong.semantic >= 0))
    assert torch.equal(warped, strong.semantic.masked_fill(~is_valid, -1))


def test_a_warped_prediction_follows_scale_and_stride_and_passes_gradients():
    ramp = np.dstack(np.indices((64, 80))).astype(np.float32)
    views = (lambda v: v.resize(scale=2).flip(), lambda v: v.random_resized_crop(height=24, width=24).rotate(20))
    weak, strong = one(image=ramp).views(*views).batch(1)[0].views
    prediction = torch.nn.functional.avg_pool2d(weak.images.tensors, 4).requires_grad_()
    warped, is_valid = weak.warp_dense(prediction, strong)
    assert torch.equal(is_valid, ~strong.images.mask)
    assert (warped - strong.images.tensors).abs().amax(1)[is_valid].median() < 0.05
    warped.sum().backward()
    assert prediction.grad.sum() == pytest.approx(2 * is_valid.sum())
    with pytest.raises(ValueError, match="another view of the same samples"):
        weak.warp_dense(prediction, one(key="other", image=ramp).batch(1)[0])


def test_simmim_hides_22_of_36_cells_uniformly(shapes):
    batch = ss.recipes.simmim(shapes).batch(8)[0]
    assert (batch.images.tensors.shape, batch.patch_mask.shape) == ((8, 3, 192, 192), (8, 48, 48))
    assert batch.patch_mask.sum((1, 2)).tolist() == [1408] * 8
    assert batch.patch_mask[:, ::8, ::8].sum((1, 2)).tolist() == [22] * 8
    masks = one(image=noise(1, 1)).repeat(500).random_patch_mask(rows=6, columns=6).batch(500)[0].patch_mask
    assert stats.chisquare(masks.sum(0).flatten()).pvalue > 0.001


def test_beit_hides_75_patches_in_blocks(shapes):
    batch = ss.recipes.beit(shapes).batch(16)[0]
    assert batch.patch_mask.sum((1, 2)).tolist() == [75] * 16
    assert np.mean([ndimage.label(mask)[1] for mask in batch.patch_mask]) < 4  # 75 single patches form about 25
    model, tokenizer = (view.images.tensors for view in batch.views)
    assert (model.shape[2:], tokenizer.shape[2:]) == ((224, 224), (112, 112))
    assert 0.1 - 1e-6 <= tokenizer.min() < tokenizer.max() <= 0.9 + 1e-6


@settings(max_examples=60)
@given(st.integers(2, 9), st.integers(2, 9), st.integers(1, 90), st.integers(1, 30), st.floats(0.1, 1))
def test_a_block_mask_is_exact_or_refused(rows, columns, count, min_block, min_aspect):
    try:
        pipe = one(image=noise(1, 1)).random_block_mask(
            rows=rows, columns=columns, count=count, min_block=min_block, min_aspect=min_aspect
        )
    except ValueError:
        assert count > rows * columns or min_block > 1
    else:
        assert pipe[0].patch_mask.sum() == count


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda p: p.random_block_mask(count=197), "more than the grid's 196"),
        (lambda p: p.random_block_mask(rows=3, columns=3, count=8, min_block=8), "no block"),
        (lambda p: ss.recipes.simmim(p, size=200), "multiple of mask_patch_size"),
        (lambda p: ss.recipes.simmim(p, model_patch_size=5), "multiple of model_patch_size"),
        (
            lambda p: p.random_patch_mask(rows=2, columns=2).crop(top=1, left=1, height=4, width=4)[0],
            "before random_patch_mask",
        ),
        (lambda p: p.random_patch_mask(rows=2, columns=2).batch(1, stride=32)[0], "against its patch mask"),
    ],
)
def test_impossible_masks_are_refused(build, words):
    with pytest.raises(ValueError, match=words):
        build(one(image=noise(8, 8, 3)))


def test_rotation_turns_clockwise():
    image = noise(9, 9, 3)
    batch = one(image=image).rotation_views().batch(1)[0]
    assert batch.pseudo_labels["rot_label"].tolist() == [[0, 1, 2, 3]]
    for turns, view in enumerate(batch.views):
        assert torch.equal(view.images.tensors[0], planes(np.rot90(image, -turns)))
        assert view.pseudo_labels["rot_label"].tolist() == [turns]


def test_patches_come_centre_first_and_then_column_by_column():
    cells = np.arange(9, dtype=np.uint8).reshape(3, 3).repeat(85, 0).repeat(85, 1)  # numbered row by row
    batch = one(image=cells).repeat(200).patch_views().batch(200)[0]
    assert {view.images.tensors.shape[2:] for view in batch.views} == {(64, 64)}
    assert [view.images.tensors[:, 0, 32, 32].unique().item() for view in batch.views] == [4, 0, 3, 6, 1, 7, 2, 5, 8]
    assert batch.pseudo_labels["patch_label"][0].tolist() == list(range(8))
    lefts = batch.pseudo_labels["patch_box"][:, [0, 4, 8], 0]
    assert (lefts.amin(0).tolist(), lefts.amax(0).tolist()) == ([0, 85, 170], [22, 107, 191])


@pytest.mark.parametrize(
    ("recipe", "sides"),
    [
        ("simclr", {224: 2}),
        ("moco_v2", {224: 2}),
        ("byol", {224: 2}),
        ("dino", {224: 2, 96: 8}),
        ("rotation", {224: 4}),
        ("relative_location", {64: 9}),
    ],
)
def test_recipes_give_their_views_on_any_number_of_workers(shapes, recipe, sides):
    pipe = getattr(ss.recipes, recipe)(shapes.shuffle().take(4)).batch(2)
    for alone, threaded in zip(pipe.loader(0), pipe.loader(2), strict=True):
        assert Counter(view.images.tensors.shape[-1] for view in alone.views) == sides
        assert alone.indices.tolist() == list(map(int, alone.keys))
        for ours, other in zip(alone.views, threaded.views, strict=True):
            assert torch.equal(ours.images.tensors, other.images.tensors)


@pytest.mark.parametrize(
    "field",
    [
        {"label": 1.5},
        {"label": "cat"},
        {"index": "3"},
        {"index": True},
        {"patch_mask": np.ones((2, 2))},
        {"patch_mask": [1, 0]},
        {"pseudo_labels": [1]},
        {"pseudo_labels": {"a": "b"}},
        {"pseudo_labels": {1: 2}},
    ],
)
def test_a_value_of_the_wrong_type_is_refused_by_its_fields_name(field):
    with pytest.raises(TypeError, match=f"^{next(iter(field))}"):
        ss.Sample(**field)
