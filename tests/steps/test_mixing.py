"""Mosaic, mixup, CutMix and copy-paste, against plain NumPy."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from kinds import contents_of, every_kind
from support import noise

import streamseg as ss
from streamseg._fields.field import Field
from streamseg._fields.image import Image
from streamseg._fields.label_map import LabelMap
from streamseg._fields.objects import Objects


def scene(number, height=None, width=None):
    """Red holds its number. Object k of class 10 × number + k fills its mask in the label map and in green."""
    rng = np.random.default_rng(number)
    height, width = height or int(rng.integers(20, 40)), width or int(rng.integers(20, 40))
    semantic, labels, boxes = np.zeros((height, width), np.uint8), [10 * number + 1, 10 * number + 2], []
    for label, left in zip(labels, (1, width // 2), strict=True):
        top, right = int(rng.integers(0, height - 8)), left + int(rng.integers(3, width // 2 - 1))
        semantic[top : top + 8, left:right] = label
        boxes.append((left, top, right, top + 8))
    keypoints = [[(left + 0.5, top + 0.5, 2)] for left, top, _, _ in boxes]
    objects = ss.Instances(boxes, labels, masks=[semantic == label for label in labels], keypoints=keypoints)
    image = np.dstack([np.full_like(semantic, number), semantic, noise(height, width, seed=number)])
    return ss.Sample(image=image, semantic=semantic, instances=objects, label=number)


def scenes(**size):
    return ss.sources.samples([scene(number, **size) for number in range(8)])


def assert_labels_fit_pixels(batch):
    for image, padding, semantic, objects in zip(
        *batch.images.decompose(), batch.semantic, batch.instances, strict=True
    ):
        assert torch.equal(semantic == 255, padding)
        assert torch.equal(semantic[~padding], image[1][~padding].long())
        shown = torch.zeros_like(semantic)
        for box, label, mask, ((x, y, visible),) in zip(
            objects.boxes, objects.labels, objects.masks, objects.keypoints, strict=True
        ):
            rows, columns = mask.nonzero().T
            assert box.tolist() == [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
            assert not visible or mask[int(y), int(x)]
            shown[mask] = label
        assert torch.equal(shown[~padding], semantic[~padding])


STEPS = {
    "mosaic": lambda pipe: pipe.mosaic(height=50, width=64, fill=114),
    "mosaic of padded images": lambda pipe: pipe.pad(height=44, width=44).mosaic(height=90, width=70),
    "mosaic of mosaics": lambda pipe: pipe.mosaic(height=48, width=48, p=0.7).mosaic(
        height=80, width=80, center=(0, 1)
    ),
    "cutmix": lambda pipe: pipe.cutmix(),
    "copy_paste": lambda pipe: pipe.copy_paste(),
    "pasted into padding": lambda pipe: pipe.random_crop(height=16, width=16).pad(height=40, width=40).cutmix(),
}


@pytest.mark.parametrize("name", STEPS)
@given(seed=st.integers(0, 999))
@settings(max_examples=8)
def test_labels_fit_the_pixels(name, seed):
    batch = STEPS[name](scenes().seed(seed).random_flip()).batch(8, num_classes=8)[0]
    assert_labels_fit_pixels(batch)
    assert batch.labels.tolist() == list(range(8))
    if name != "mosaic of mosaics" and "pasted" not in name:
        counts = torch.stack(
            [image[0][~padding].bincount(minlength=8) for image, padding in zip(*batch.images.decompose(), strict=True)]
        )
        assert torch.allclose(batch.label_weights, counts / counts.sum(1, keepdim=True))


def test_a_mosaic_lays_four_images_around_its_centre():
    partners = scenes().combine(lambda sample, partners, rng: [sample, *partners], partners=3)[2]
    expected = np.full((200, 200, 3), (1, 2, 3), np.uint8)
    for at, one in enumerate(partners):
        height, width = one.semantic.shape
        expected[100 - height * (at < 2) :, 100 - width * (at % 2 == 0) :][:height, :width] = one.image
    found = scenes().mosaic(height=60, width=120, center=(0.25, 0.25), fill=(1, 2, 3))[2]
    assert np.array_equal(found.image, expected[85:145, 70:190])
    assert len(found.instances) + found.meta.dropped.get("cut_off", 0) == 8
    with pytest.raises(ValueError, match="restor"):
        ss.sources.samples([found]).batch(1, num_classes=8)[0].restore_dense(torch.zeros(1, 2, 60, 120))


@given(seed=st.integers(0, 999), scale=st.sampled_from([0.7, 1, 1.6]))
@settings(max_examples=15)
def test_every_kind_is_assembled_as_plain_joins_would_have_it(seed, scale):
    source = ss.sources.samples([every_kind(str(number), number) for number in range(3)]).seed(seed)
    pipe = source.resize(scale=scale).random_flip().mosaic(height=70, width=100, fill=9)
    pipe = pipe.one_of(
        lambda branch: branch.random_crop(height=40, width=50),
        lambda branch: branch.random_affine(degrees=30, scale=(0.3, 2)).center_crop(height=30, width=30),
        lambda branch: branch.resize(scale=0.6).box_blur(3).normalize(),
    )
    fast = contents_of(pipe[0])
    with pytest.MonkeyPatch.context() as patch:
        for kind in (Image, LabelMap, Objects):
            patch.setattr(kind, "assembled", vars(Field)["assembled"])
        plain = contents_of(pipe[0])
    assert fast == plain


def test_mixup_blends_pixels_and_classes_by_one_share_and_keeps_all_objects():
    source = scenes(height=24, width=24)
    shares = []
    for epoch in range(12):
        batch = source.mixup(2).at_epoch(epoch).batch(8, num_classes=8)[0]
        for own, weights in enumerate(batch.label_weights):
            (its,) = set(weights.nonzero()[:, 0].tolist()) - {own}
            a, b, share = source[own], source[its], float(weights[its])
            exact = a.image * (1 - share) + b.image * share
            assert np.abs(batch.images.tensors[own].permute(1, 2, 0).numpy() - exact).max() < 0.51
            assert np.array_equal(batch.semantic[own], np.where(a.semantic == b.semantic, a.semantic, 255))
            assert np.array_equal(batch.instances[own].masks, np.concatenate([a.instances.masks, b.instances.masks]))
            shares.append(share)
    assert np.var(shares) == pytest.approx(1 / 20, rel=0.3)  # that of Beta(2, 2)


def test_a_blend_is_padding_only_where_both_are_and_takes_the_label_of_the_one_that_shows():
    wide, tall = scene(1, 20, 30), scene(2, 30, 20)
    batch = ss.sources.samples([wide, tall]).normalize().mixup(32).batch(1, num_classes=3)[0]
    assert batch.images.mask[0, 20:, 20:].all()
    assert batch.images.mask.sum() == 100
    assert np.array_equal(batch.semantic[0, :20, 20:], wide.semantic[:, 20:])
    assert np.array_equal(batch.semantic[0, 20:, :20], tall.semantic[20:])
    with pytest.raises(ValueError, match=r"extras\['depth'\] cannot be blended"):
        wide.with_extras(depth=ss.Dense(wide.semantic)).blend(wide.with_extras(depth=ss.Dense(wide.semantic)), 0.5)


def test_label_weights_come_in_every_epoch_and_never_go_stale(tmp_path):
    source = scenes(height=24, width=24)
    closed = source.during(lambda pipe: pipe.cutmix(), last=0).at_epoch(1).batch(8, num_classes=8)[0]
    assert torch.equal(closed.label_weights, torch.eye(8))
    with pytest.raises(ValueError, match="label_weights"):
        closed.replace(labels=closed.labels + 1)
    mixed = source[0].blend(source[1], 0.25).blend(source[2], 0.5)
    assert mixed.label_weights == {0: 0.375, 1: 0.125, 2: 0.5}
    assert np.array(mixed.show()).tobytes() != np.array(mixed.replace(label_weights={}).show()).tobytes()
    with pytest.raises(ValueError, match="label_weights="):
        mixed.replace(label=5)
    with pytest.raises(ValueError, match="label_weights"):
        ss.pack(ss.sources.samples([mixed]), tmp_path / "shards")
    with pytest.raises(ValueError, match="num_classes="):
        source.cutmix().batch(2)[0]


def test_a_cache_keeps_the_weights_of_a_fixed_blend(tmp_path):
    pipe = scenes(height=24, width=24).map(lambda sample: sample.blend(scene(9, 24, 24), 0.25)).cache(tmp_path)
    assert [pipe[1].label_weights for _ in range(2)] == [{1: 0.75, 9: 0.25}] * 2


def test_copy_paste_leaves_crowds_and_needs_masks():
    def crowded(sample):
        return sample.replace(instances=sample.instances.replace(is_crowd=[True, False]))

    pasted = [
        sample.instances.labels[sample.instances.labels // 10 != sample.label]
        for sample in scenes().map(crowded).copy_paste().repeat(4)
    ]
    assert {*map(len, pasted)} == {0, 1}
    assert set(np.concatenate(pasted) % 10) == {2}
    with pytest.raises(ValueError, match="masks=True"):
        scenes().map(lambda sample: sample.replace(instances=sample.instances.replace(masks=None))).copy_paste()[0]


def boxed(*boxes, **more):
    masks = np.zeros((len(boxes), 40, 100), bool)
    for mask, (left, top, right, bottom) in zip(masks, boxes, strict=True):
        mask[top:bottom, left:right] = True
    return ss.Sample(image=noise(40, 100, 3), instances=ss.Instances(boxes, range(len(boxes)), masks=masks, **more))


def test_paste_mirrored_takes_the_copies_that_cover_least():
    # The first copy covers a fifth of the last box, the second nothing, and the third all of itself.
    sample = boxed((0, 0, 10, 10), (0, 20, 10, 30), (45, 30, 55, 40), (70, 0, 95, 10), is_crowd=[0, 0, 0, 1])
    half, whole = (ss.sources.samples([sample]).paste_mirrored(share)[0] for share in (0.5, 1))
    assert half.instances.labels.tolist() == [0, 1, 2, 3, 1]
    assert whole.instances.boxes[3:].tolist() == [[70, 0, 90, 10], [90, 0, 100, 10], [90, 20, 100, 30]]
    assert np.array_equal(
        whole.image, np.where(whole.instances.masks[4:].any(0)[..., None], sample.image[:, ::-1], sample.image)
    )


def test_copy_paste_can_drop_remnants_by_mmdetections_rule():
    own, its = boxed((0, 0, 22, 40), (0, 0, 30, 40), (15, 0, 22, 40)), boxed((0, 0, 20, 40))
    pipe = ss.sources.samples([own, its]).copy_paste(min_pixels=300)
    pasted = next(sample for sample in (pipe.at_epoch(epoch)[0] for epoch in range(20)) if sample.meta.dropped)
    assert pasted.instances.boxes[:, ::2].tolist() == [[20, 30], [20, 22], [0, 20]]
    assert pasted.meta.dropped == {"slivers": 1}


@given(seed=st.integers(0, 999))
@settings(max_examples=10)
def test_a_join_that_is_read_by_the_window_equals_the_plain_one(seed):
    own, its, where = scene(1, 30, 40), scene(2, 30, 40), noise(30, 40, seed=seed) < seed % 300
    where[: seed % 20] = False
    plain = ss.Sample(image=np.where(where[..., None], its.image[:, ::-1], own.image))
    lazy = own.join(its.warp([[-1, 0, 40], [0, 1, 0]]), where)
    cuts = (ss.sources.samples([one]).seed(seed).random_size_crop(min_size=2, max_size=50)[0] for one in (plain, lazy))
    assert np.array_equal(*(cut.image for cut in cuts))


def test_without_redraw_a_partner_is_as_it_was_in_its_own_turn():
    crops = scenes().random_resized_crop(height=16, width=16)
    for sample in crops.maybe(lambda pipe: pipe.mixup(2, redraw=False), 1):
        exact = sum(crops[label].image * weight for label, weight in sample.label_weights.items())
        assert np.abs(sample.image - exact).max() < 0.51
