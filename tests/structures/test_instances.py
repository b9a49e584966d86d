"""Objects under every geometric step, and in batches."""

import itertools
from collections import Counter

import cv2
import numpy as np
import pytest
import torch
from chains import build, geometric, sides, step
from hypothesis import given, settings
from hypothesis import strategies as st
from support import coco_files, noise, one, real_keys, rectangle, save

import streamseg as ss


def scene(height=40, width=50, seed=0):
    """Objects that are the classes 1 to 4 of a label map."""
    rng, labels = np.random.default_rng(seed), np.zeros((height, width), np.uint8)
    for label in range(1, 5):
        (top, bottom), (left, right) = (np.sort(rng.integers(0, side, 2)) for side in labels.shape)
        labels[top : bottom + 1, left : right + 1] = label
    present = np.unique(labels[labels > 0])
    masks = labels == present[:, None, None]
    instances = ss.Instances([box_of(mask) for mask in masks], present, masks=masks, double=2 * present)
    return {"image": noise(height, width, 3), "semantic": labels, "instances": instances}


def box_of(mask):
    ys, xs = np.nonzero(np.asarray(mask))
    return [xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]


def test_indexing_keeps_fields_aligned_in_samples_and_batches():
    for instances in (scene()["instances"], one(**scene()).batch(1)[0].instances[0]):
        for index, rows in [
            (1, [1]),
            (-1, [3]),
            (slice(1, 3), [1, 2]),
            ([2, 0], [2, 0]),
            (instances.labels > 2, [2, 3]),
            ([], []),
        ]:
            for name in ("boxes", "labels", "masks", "double"):
                assert np.array_equal(getattr(instances[index], name), getattr(instances, name)[rows])
        with pytest.raises(ValueError, match="one row for each"):
            instances.replace(labels=[1])
        with pytest.raises(AttributeError, match="keypoints=True"):
            _ = instances.keypoints


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ss.Instances([[5, 5, 2, 2]], [0]), "width, height"),
        (lambda: ss.Instances([1, 1, 2, 2], [0]), r"\(N, 4\)"),
        (lambda: ss.Instances([[1, 1, 2, 2]], [0.5]), "integers"),
        (
            lambda: ss.Sample(image=noise(4, 4), instances=ss.Instances([], [], masks=np.zeros((0, 5, 4)))),
            r"instances is \(5, 4\)",
        ),
        (
            lambda: ss.Sample(image=noise(4, 4), instances=ss.Instances([], [])).replace(image=noise(2, 2)),
            "its instances",
        ),
        (lambda: ss.Sample(instances={"boxes": []}), "ss.Instances"),
    ],
)
def test_wrong_instances_are_refused(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()


warps = st.one_of(
    step("rotate", degrees=st.sampled_from([90, 30, -170.5]), expand=st.booleans()),
    step(
        "random_affine",
        degrees=st.just(45),
        shear=st.just(20),
        shift=st.just(0.2),
        scale=st.just((0.5, 2)),
        fill=st.just(7),
    ),
    step("large_scale_jitter", height=sides, width=sides),
    step("random_size_crop", min_size=st.just(3), max_size=st.just(30)),
)


@settings(max_examples=300)
@given(sides, sides, st.lists(geometric | warps, max_size=5), st.integers(0, 99))
def test_one_geometry_moves_everything_and_fusing_changes_nothing(height, width, chain, seed):
    def rendered(sample):
        return sample.replace(image=sample.image, semantic=sample.semantic)

    source = one(**scene(height, width, seed)).seed(seed)
    batch, plain = (build(source, chain, between).batch(1, stride=8)[0] for between in (None, rendered))
    (found,), labels = batch.instances, batch.semantic[0]
    assert torch.equal(labels, plain.semantic[0])
    if sum(not move.is_exact for move in batch.histories[0].geometry.moves) < 2:  # else resamplings may merge
        assert (batch.images.tensors.int() - plain.images.tensors.int()).abs().max() <= 1
    assert torch.equal(batch.images.mask[0], labels == 255)
    assert torch.equal(found.masks, labels == found.labels[:, None, None])
    assert torch.equal(found.double, 2 * found.labels)
    assert len(found) + batch.dropped["cut_off"] == len(source[0].instances)


@settings(max_examples=200)
@given(warps | geometric.filter(lambda s: s[1].get("label_rule") != "opencv"), st.integers(0, 99))
def test_a_box_holds_its_mask_and_no_visible_object_is_lost(move, seed):
    sample = build(one(**scene(seed=seed)).seed(seed), [move])[0]
    assert set(np.unique(sample.semantic)) - {0, 255} <= set(sample.instances.labels)
    for box, mask in zip(sample.instances.boxes, sample.instances.masks, strict=True):
        assert not mask.any() or ((box_of(mask) - box) * [1, 1, -1, -1]).min() >= -0.501


def test_a_mask_that_a_crop_empties_goes_with_its_label():
    corner = np.zeros((2, 10, 10), bool)
    corner[0, 0] = corner[0, :, 0] = corner[1] = True
    instances = ss.Instances([[0, 0, 10, 10]] * 2, [7, 8], masks=corner, areas=[19, 100])
    sample = one(instances=instances).crop(top=5, left=5, height=5, width=5)[0]
    assert (sample.instances.labels.tolist(), sample.meta.dropped) == ([8], {"cut_off": 1})
    assert sample.instances.areas.tolist() == [25]


def test_a_turned_box_is_tight_around_its_mask():
    disc = np.hypot(*np.indices((60, 60)) - 29.5) < 20
    with_mask, without = (
        one(image=noise(60, 60), instances=ss.Instances([box_of(disc)], [0], masks=m)) for m in ([disc], None)
    )
    assert with_mask.rotate(45)[0].instances.boxes[0] == pytest.approx(box_of(disc), abs=1)
    assert without.rotate(45)[0].instances.boxes[0] == pytest.approx(
        30 + 20 * 2**0.5 * np.array([-1, -1, 1, 1]), abs=1e-3
    )


@pytest.mark.parametrize("turns", [1, 2, 3])
def test_quarter_turns_are_exact(turns):
    fields = scene()
    batch = one(**fields).rotate(90 * turns, expand=True).batch(1)[0]
    assert np.array_equal(batch.images.tensors[0].permute(1, 2, 0), np.rot90(fields["image"], turns))
    assert batch.instances[0].boxes.tolist() == [
        box_of(mask) for mask in np.rot90(fields["instances"].masks, turns, (1, 2))
    ]
    assert np.array_equal(batch.restore_dense(batch.semantic)[0], fields["semantic"])
    assert np.allclose(
        batch.restore_dense(batch.images.tensors.float())[0].permute(1, 2, 0), fields["image"], atol=0.01
    )


def test_a_warp_equals_opencv_and_can_be_undone():
    image = cv2.GaussianBlur(noise(60, 80, 3), (0, 0), 2)
    batch = one(image=image).affine(degrees=25, scale=1.2, shift_x=0.1).batch(1)[0]
    matrix = cv2.getRotationMatrix2D((39.5, 29.5), 25, 1.2) + np.array([[0, 0, 8], [0, 0, 0]])
    expected, is_real = cv2.warpAffine(image, matrix, (80, 60), borderMode=cv2.BORDER_REPLICATE), ~batch.images.mask[0]
    assert np.abs(batch.images.tensors[0].permute(1, 2, 0).numpy() - expected.astype(int))[is_real].max() <= 1
    assert 0.8 < is_real.float().mean() < 1
    restored = batch.restore_dense(batch.images.tensors.float(), fill=-1)[0].permute(1, 2, 0).numpy()
    assert np.abs(restored - image)[20:40, 25:45].max() < 3
    assert (restored[0, -1] == -1).all()


@pytest.mark.parametrize(
    ("shape", "size"), [((480, 640), (800, 1066)), ((200, 640), (417, 1334)), ((640, 100), (1331, 208))]
)
def test_detrs_size_rule(shape, size):
    assert ss.recipes.detr_test(one(image=noise(*shape, 3)))[0].meta.img_shape == size


def test_detrs_training_draws():
    metas = [sample.meta for sample in ss.recipes.detr_train(one(image=noise(480, 640, 3)).repeat(300))]
    assert {min(meta.img_shape) for meta in metas} == set(range(480, 801, 32))
    assert np.mean([meta.flip for meta in metas]) == pytest.approx(0.5, abs=0.1)
    assert np.mean([meta.img_shape[1] != int(meta.img_shape[0] * 4 / 3) for meta in metas]) == pytest.approx(
        0.5, abs=0.1
    )


def test_random_size_crop_and_large_scale_jitter_sizes():
    source = one(image=noise(6, 20, 3)).repeat(200)
    assert {s.meta.img_shape for s in source.random_size_crop(min_size=5, max_size=7)} == set(
        itertools.product((5, 6), (5, 6, 7))
    )
    metas = [sample.meta for sample in source.large_scale_jitter(height=100, width=100)]
    assert {meta.pad_shape for meta in metas} == {(100, 100)}
    assert np.quantile([meta.scale_x / 5 for meta in metas], [0, 0.5, 1]) == pytest.approx([0.1, 1.05, 2], abs=0.15)


def test_one_of_follows_its_weights():
    branches = (lambda b: b.resize(scale=2), lambda b: b.resize(scale=3), lambda b: b)
    counts = Counter(s.meta.scale_x for s in one(image=noise(2, 2)).repeat(2000).one_of(*branches, weights=[3, 0, 1]))
    assert (set(counts), counts[2] / 2000) == ({1, 2}, pytest.approx(0.75, abs=0.04))


def test_one_size_for_each_global_batch(shapes):
    pipe = shapes.shuffle().decode().batch_random_resize([32, 64, {"height": 16, "width": 48}])
    whole = [{meta.img_shape for meta in batch.meta} for batch in pipe.batch(4).loader(2)]
    assert [len(sizes) for sizes in whole] == [1] * 6
    assert len(set.union(*whole)) > 1
    for rank in range(2):
        assert [{meta.img_shape for meta in batch.meta} for batch in pipe.shard(rank, 2).batch(2)] == whole
    for make_stream in (lambda: pipe.filter(bool), lambda: shapes.decode().filter(bool).batch_random_resize([8])):
        with pytest.raises(ValueError, match="draw"):
            make_stream()


@pytest.mark.parametrize("rounds", [2, None])
def test_grouping_sorts_within_windows_and_still_shards_and_resumes(shapes, rounds):
    aspect = {sample.key: sample.image.shape[1] / sample.image.shape[0] for sample in shapes.decode()}
    order = shapes.shuffle().group_by_aspect(window=10).repeat(rounds)
    plain, grouped = ([s.key for s in itertools.islice(p, 46)] for p in (shapes.shuffle().repeat(rounds), order))
    assert grouped[:20] == sorted(plain[:10], key=aspect.get) + sorted(plain[10:20], key=aspect.get, reverse=True)
    assert sorted(grouped[23:]) == sorted(aspect) != grouped[23:] != grouped[:23]
    first, ranks = order.batch(4).loader(), [order.shard(rank, 3).batch(2).loader() for rank in range(3)]
    seen = real_keys(itertools.islice(first, 4))
    for loader in ranks:
        loader.load_state_dict(first.state_dict())
    assert seen + real_keys(itertools.chain(*itertools.islice(zip(*ranks, strict=True), 5))) == grouped


def test_grouping_sees_exif_turns_and_leaves_bad_files_for_later(tmp_path):
    from PIL import Image

    exif = Image.Exif()
    exif[0x0112] = 6
    save(tmp_path / "wide.webp", noise(2, 8, 3))
    save(tmp_path / "z_turned.jpg", noise(2, 9, 3), exif=exif)
    (tmp_path / "bad.png").touch()
    assert [sample.key for sample in ss.sources.images(tmp_path).group_by_aspect()] == [
        "z_turned.jpg",
        "bad.png",
        "wide.webp",
    ]


def test_a_fixed_canvas_and_padded_targets():
    samples = [ss.Sample("a", **scene(20, 30)), ss.Sample("b", **scene(1, 1))]
    batch = ss.sources.samples(samples).batch(2, height=32, width=64)[0]
    padded, counts = batch.pad_instances(6), [len(sample.instances) for sample in samples]
    assert (batch.images.tensors.shape, padded.masks.shape, padded.boxes.shape) == (
        (2, 3, 32, 64),
        (2, 6, 32, 64),
        (2, 6, 4),
    )
    assert padded.is_valid.sum(1).tolist() == counts
    assert torch.equal(padded.boxes[padded.is_valid], torch.cat([found.boxes for found in batch.instances]))
    assert not padded.masks[~padded.is_valid].any()
    assert batch.to("meta").pad_instances().labels.shape == (2, max(counts))
    with pytest.raises(ValueError, match=r"'a' has \d objects"):
        batch.pad_instances(1)
    with pytest.raises(ss.DataError, match=r"a: .*does not fit"):
        ss.sources.samples(samples).batch(2, height=16, width=64)[0]


def test_every_executor_gives_the_same_objects(tmp_path):
    source = coco_files(tmp_path, rectangle(1, 1, 50, 70), rectangle(60, 5, 30, 9), masks=True, keypoints=True)
    pipe = ss.recipes.detr_train(source.repeat(6))

    def everything(batches):
        return [getattr(found, name) for batch in batches for found in batch.instances for name in found.fields]

    expected = everything(pipe.batch(2))
    for executor in ("threads", "processes"):
        torch.testing.assert_close(everything(pipe.batch(2).loader(2, executor=executor)), expected, rtol=0, atol=0)
    for ours, plain in zip(pipe.loader(1, executor="processes"), pipe, strict=True):
        assert np.array_equal(ours.instances.masks, plain.instances.masks)


def test_a_turned_box_leaves_out_what_an_earlier_crop_removed():
    band = np.abs(np.subtract(*np.indices((100, 100)))) < 3
    band[:, 0] = band[-1] = True
    pipe = one(image=noise(100, 100), instances=ss.Instances([[0, 0, 100, 100]], [0], masks=[band]))
    found = pipe.crop(top=20, left=20, height=50, width=50).rotate(45, expand=True)[0].instances
    assert found.boxes[0] == pytest.approx(box_of(found.masks[0]), abs=1.5)
