import weakref

import numpy as np
import pytest
import torch
from support import augmented, contents, noise, one
from torch.nn.functional import interpolate

import streamseg as ss
from streamseg._collector import collector_paused


def test_padding_is_ignored_and_masked_and_images_stay_uint8():
    samples = [ss.Sample(image=np.full((n, n, 3), 9, np.uint8), semantic=np.ones((n, n), np.uint8)) for n in (2, 3)]
    batch = ss.sources.samples(samples).batch(2, stride=4)[0]
    assert batch.semantic[0].tolist() == [[1, 1, 255, 255], [1, 1, 255, 255], [255] * 4, [255] * 4]
    assert (batch.semantic.dtype, batch.images.tensors.dtype) == (torch.int64, torch.uint8)
    assert torch.equal(batch.images.mask, batch.semantic == 255)
    assert torch.equal(batch.images.tensors, 9 * (~batch.images.mask)[:, None].expand(2, 3, 4, 4).byte())
    assert [(meta.img_shape, meta.pad_shape) for meta in batch.meta] == [((2, 2), (4, 4)), ((3, 3), (4, 4))]


@pytest.mark.parametrize("steps", [lambda p: p, lambda p: p.flip("diagonal"), lambda p: p.normalize()])
def test_the_mask_is_false_on_exactly_the_real_pixels(steps):
    batch = steps(one(image=noise(5, 7, 3)).pad(height=8, width=8)).batch(1, stride=16)[0]
    assert batch.images.mask.shape == (1, 16, 16)
    assert int((~batch.images.mask).sum()) == 35
    assert torch.equal(batch.images.to_img_list()[0], steps(one(image=noise(5, 7, 3))).batch(1)[0].images.tensors[0])


def test_extras_and_labels():
    def sample(n):
        extras = {"depth": ss.Dense(np.ones((n, n), np.float32), fill=-1), "flow": ss.Dense(noise(n, n, 2), "bilinear")}
        extras |= {"weight": n / 2, "name": str(n), "vector": np.full(3, n), "ragged": np.arange(n + 5)}
        return ss.Sample(image=noise(n, n, 3), label=n, extras=extras)

    batch = ss.sources.samples([sample(1), sample(2)]).batch(2)[0]
    assert batch.labels.tolist() == [1, 2]
    assert batch.extras["depth"].tolist() == [[[1, -1], [-1, -1]], [[1, 1], [1, 1]]]
    assert np.array_equal(batch.extras["flow"][1], noise(2, 2, 2).transpose(2, 0, 1))
    assert (batch.extras["weight"].tolist(), batch.extras["name"]) == ([0.5, 1], ["1", "2"])
    assert batch.extras["vector"].shape == (2, 3)
    assert [len(values) for values in batch.extras["ragged"]] == [6, 7]


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"image": noise(2, 2, 3)}, "no semantic"),
        ({"image": noise(2, 2, 1), "semantic": noise(2, 2)}, "1 channel"),
        ({"image": noise(2, 2, 3), "semantic": noise(2, 2), "ignore_index": 0}, "ignore_index"),
    ],
)
def test_samples_that_do_not_fit_together_are_named(other, message):
    samples = [ss.Sample("good", image=noise(2, 2, 3), semantic=noise(2, 2)), ss.Sample("odd", **other)]
    with pytest.raises(ss.DataError, match=f"odd: .*{message}"):
        ss.sources.samples(samples).batch(2)[0]


def test_a_missing_field_says_what_makes_it(shapes):
    batch = shapes.batch(2)[0]
    for name, maker in {
        "images": "decode",
        "semantic": "segmentation",
        "views": "Pipe.views",
        "labels": "label=",
    }.items():
        with pytest.raises(AttributeError, match=maker):
            getattr(batch, name)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_image_types_round_as_torch_does(dtype):
    bits = np.random.default_rng(0).integers(0, 2**32, 200_000, np.uint32)
    bits[::2] &= 0xFFFFF000  # many exact ties
    edges = np.array([np.inf, -np.inf, 0, 65504, 65519.9, 65520, 2**-24, 2**-25, 6.1e-5], np.float32)
    image = np.concatenate([bits.view(np.float32), edges])[None]
    ours = one(image=image).pad(height=2, fill=0.1).batch(1, dtype=dtype)[0].images.tensors[0, 0]
    expected = torch.from_numpy(np.vstack([image, np.full_like(image, 0.1)])).to(dtype)
    torch.testing.assert_close(ours, expected, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("dtype", [None, torch.bfloat16])
@pytest.mark.parametrize("channels_last", [False, True])
def test_layout_and_normalising_on_the_device_keep_the_values(shapes, dtype, channels_last):
    pipe = augmented(shapes).pad(height=100, width=100)
    late = pipe.batch(4, stride=32, dtype=dtype, channels_last=channels_last, normalize_on_device=True)
    assert contents(late) == contents(pipe.batch(4, stride=32, dtype=dtype))
    layout = torch.channels_last if channels_last else torch.contiguous_format
    assert late[0].images.tensors.is_contiguous(memory_format=layout)
    assert pipe.batch(4, channels_last=channels_last)[0].images.tensors.is_contiguous(memory_format=layout)
    moved = late[0].to("meta")
    assert moved.fields["image"].images.tensors.dtype == torch.uint8
    assert (moved.images.device.type, moved.images.tensors.dtype) == ("meta", dtype or torch.float32)


def test_padding_that_is_not_zero_is_normalised_at_once():
    pipe = one(image=noise(3, 3, 3)).pad(divisor=4).normalize()
    assert torch.equal(pipe.batch(1, normalize_on_device=True)[0].images.tensors, pipe.batch(1)[0].images.tensors)


@pytest.mark.parametrize("options", [{"workers": 0}, {"workers": 2}, {"workers": 2, "executor": "processes"}])
@pytest.mark.parametrize("keep", [lambda t: t, lambda t: t[1:, 0], lambda t: t.numpy()[..., ::2]])
def test_what_the_user_holds_is_never_overwritten(shapes, options, keep):
    with augmented(shapes.repeat(4)).batch(4).loader(**options) as loader:
        held = [(keep(batch.images.tensors), keep(batch.images.tensors.clone())) for batch in loader]
        list(loader)
    assert all(np.array_equal(*pair) for pair in held)


def test_memory_is_used_again_once_it_is_let_go(shapes):
    loader = shapes.decode().resize(height=128, width=128).batch(2, drop_last=True).loader(workers=0)
    pointers = {batch.semantic.data_ptr() for batch in loader}
    ballast = [np.empty((2, 128, 128), np.int64) for _ in range(4)]  # would take the blocks, had they been freed
    assert {batch.semantic.data_ptr() for batch in loader} == pointers
    assert len(pointers) <= 3 < len(ballast)


@pytest.mark.parametrize("align_corners", [False, True])
def test_restoring_logits_equals_mmsegmentations_steps(align_corners):
    samples = [ss.Sample(image=noise(30, 50, 3)), ss.Sample(image=noise(45, 20, 3))]
    batch = ss.sources.samples(samples).resize(short=40).flip().batch(2, stride=32)[0]
    logits = torch.randn(2, 4, 12, 12)
    options = {"mode": "bilinear", "align_corners": align_corners}
    for i, (meta, restored) in enumerate(
        zip(batch.meta, batch.restore_dense(logits, align_corners=align_corners), strict=True)
    ):
        unpadded = interpolate(logits, meta.pad_shape, **options)[
            i : i + 1, :, : meta.img_shape[0], : meta.img_shape[1]
        ]
        torch.testing.assert_close(
            restored, interpolate(unpadded, meta.ori_shape, **options)[0].flip(-1), atol=1e-4, rtol=0
        )


def test_restoring_labels_undoes_a_chain_and_fills_what_a_crop_left_out():
    labels = noise(10, 12, high=9)
    pipe = one(semantic=labels).crop(top=2, left=3, height=6, width=5).resize(scale=3).pad(divisor=8).flip("diagonal")
    batch = pipe.batch(1, stride=32)[0]
    expected = np.full_like(labels, 255)
    expected[2:8, 3:8] = labels[2:8, 3:8]
    assert np.array_equal(batch.restore_dense(batch.semantic)[0], expected)


def test_every_view_restores_to_the_original(shapes):
    batch = ss.recipes.ade20k_test(shapes, scales=[0.75, 1], flip=True).batch(2, stride=32)[0]
    assert [(min(view.meta[0].img_shape), view.meta[0].flip) for view in batch.views] == [
        (384, False), (384, True), (512, False), (512, True)
    ]  # fmt: skip
    for view in batch.views:
        one_hot = torch.stack([view.semantic == k for k in range(4)], 1).float()
        for logits, truth in zip(
            view.restore_dense(interpolate(one_hot, scale_factor=0.25)), batch.original_semantic, strict=True
        ):
            assert (logits.argmax(0) == truth).float().mean() > 0.95
    with pytest.raises(AttributeError, match=r"batch\.views\[i\]\.images"):
        _ = batch.images


def test_views_draw_apart_and_share_what_came_before():
    pipe = one(image=noise(40, 40, 3)).random_crop(height=30, width=30)
    same = pipe.views(lambda view: view, lambda view: view)
    assert all(np.array_equal(view.image, pipe[0].image) for view in same[0].views)
    for apart in (same.random_crop(height=5, width=5), pipe.views(*[lambda v: v.random_crop(height=5, width=5)] * 2)):
        assert len({view.meta.matrix for view in apart[0].views}) == 2


def test_restored_ids_are_widened_to_hold_the_ignore_value():
    batch = one(semantic=noise(1, 2), ignore_index=-100).crop(top=0, left=0, height=1, width=1).batch(1)[0]
    assert batch.restore_dense(torch.ones(1, 1, 1, dtype=torch.uint8))[0].tolist() == [[1, -100]]


def test_decoded_pixels_are_freed_with_no_help_from_the_collector():
    decoded = []

    def load(sample):
        sample = sample.replace(image=np.zeros((8, 8, 3), np.uint8))
        decoded.append(weakref.ref(sample.sources()[0]))
        return sample

    with collector_paused():
        assert len(list(ss.sources.samples([ss.Sample(key) for key in "abcd"]).map(load).batch(2))) == 2
        assert [pixels() for pixels in decoded] == [None] * 4
