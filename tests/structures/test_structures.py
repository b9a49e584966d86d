"""Sample and NestedTensor."""

import pickle

import numpy as np
import pytest
import torch
from support import noise, one

import streamseg as ss


def test_a_sample_is_immutable_even_through_the_users_array():
    image = noise(4, 5, 3)
    sample = ss.Sample("a", image=image, extras={"n": 1})
    image[:] = 0
    assert np.array_equal(sample.image, noise(4, 5, 3))
    with pytest.raises(ValueError, match="read-only"):
        sample.image[0] = 1
    with pytest.raises(AttributeError, match="replace"):
        sample.image = image
    with pytest.raises(TypeError):
        sample.extras["n"] = 2
    assert (sample.replace(label=3).label, sample.label, sample.semantic) == (3, None, None)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"image": torch.zeros(3, 4, 4)}, "tensor"),
        ({"image": np.zeros(4)}, "shape"),
        ({"image": "a.png"}, "numbers"),
        ({"semantic": np.zeros((4, 4))}, "integer"),
        ({"semantic": np.zeros((4, 4, 1), int)}, "shape"),
        ({"label": np.zeros((4, 4), int)}, "semantic"),
        ({"key": 1}, "string"),
        ({"depth": 1}, "extras"),
        ({"image": noise(4, 6, 3), "semantic": noise(5, 6)}, r"image is \(4, 6\), semantic is \(5, 6\)"),
    ],
)
def test_wrong_fields_are_refused(fields, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ss.Sample().replace(**fields)


def test_dense_refuses_a_fill_that_its_type_cannot_hold():
    with pytest.raises(ValueError, match="fill=-1"):
        ss.Dense(noise(2, 2), fill=-1)


def test_an_undecoded_sample_says_so(shapes):
    with pytest.raises(ValueError, match=r"add \.decode\(\)"):
        _ = shapes[0].image


def test_replacing_with_the_same_size_keeps_geometry_and_padding():
    pipe = one(image=noise(5, 7, 3), semantic=noise(5, 7)).flip().pad(height=8, width=8)
    batch = pipe.map(lambda sample: sample.replace(image=255 - sample.image)).batch(1)[0]
    assert int((~batch.images.mask).sum()) == 35
    assert np.array_equal(batch.restore_dense(batch.semantic)[0], noise(5, 7))


def test_another_size_must_replace_every_field_and_cannot_be_restored():
    pipe = one(image=noise(6, 6, 3), semantic=noise(6, 6))
    with pytest.raises(ss.DataError, match="all spatial fields"):
        pipe.map(lambda s: s.replace(image=s.image[:3]))[0]
    batch = pipe.map(lambda s: s.replace(image=s.image[:3], semantic=s.semantic[:3])).batch(1)[0]
    with pytest.raises(ValueError, match="cannot restore"):
        batch.restore_dense(batch.semantic)


def test_the_original_label_is_never_stale():
    def merge(sample):
        return sample.replace(semantic=sample.semantic // 2)

    pipe = one(semantic=noise(4, 4))
    assert np.array_equal(pipe.map(merge).flip().batch(1)[0].original_semantic[0], noise(4, 4) // 2)
    with pytest.raises(AttributeError, match="must come before"):
        _ = pipe.flip().map(merge).batch(1)[0].original_semantic


def test_a_sample_with_pending_work_pickles():
    sample = one(image=noise(5, 7, 3), extras={"d": ss.Dense(noise(5, 7))}).resize(scale=2).normalize()[0]
    copy = pickle.loads(pickle.dumps(sample))
    assert np.array_equal(copy.image, sample.image)
    assert np.array_equal(copy.extras["d"], sample.extras["d"])
    assert copy.meta == sample.meta


def test_nested_tensor_from_a_list():
    images = [torch.rand(3, 2, 5), torch.rand(3, 4, 3)]
    nested = ss.NestedTensor.from_tensor_list(images)
    tensors, mask = nested.decompose()
    assert nested.shape == {"tensors.shape": (2, 3, 4, 5), "mask.shape": (2, 4, 5)}
    assert (~mask).sum((1, 2)).tolist() == [10, 12]
    assert not (tensors * mask[:, None]).any()
    assert [size.tolist() for size in nested.imgsize()] == [[2, 5], [4, 3]]
    assert all(map(torch.equal, nested.to_img_list(), images))
    assert ss.NestedTensor.from_tensor_list(images, stride=4).mask.shape == (2, 4, 8)
    with pytest.raises(ValueError, match=r"\(C, H, W\)"):
        ss.NestedTensor.from_tensor_list([torch.rand(2, 2)])


def test_nested_tensor_auto_mask_and_moves():
    single = ss.NestedTensor(torch.rand(3, 4, 5), "auto")
    assert torch.equal(single.mask, torch.zeros(4, 5, dtype=torch.bool))
    assert torch.equal(single.to_img_list(), single.tensors)
    assert ss.NestedTensor(torch.rand(2, 3, 4, 5), "auto").mask.shape == (2, 4, 5)
    moved = single.to("meta", torch.float16)
    assert (moved.device.type, moved.mask.device.type, moved.mask.dtype) == ("meta", "meta", torch.bool)
    assert ss.NestedTensor(torch.rand(3, 4, 5), None).to("cpu").mask is None
    with pytest.raises(ValueError, match="3 or 4"):
        ss.NestedTensor(torch.rand(4, 5), "auto")


def test_padding_stays_ignored_when_a_map_recodes_the_label():
    pipe = one(semantic=np.array([[0, 7]])).pad(width=3).map(lambda s: s.replace(semantic=s.semantic > 0))
    assert pipe[0].semantic.tolist() == [[0, 1, 255]]


def test_a_field_that_the_views_would_lack_is_refused():
    sample = one(image=noise(2, 2)).views(lambda view: view)[0]
    for fields in ({"image": noise(2, 2)}, {"extras": {"depth": ss.Dense(noise(2, 2))}}):
        with pytest.raises(ValueError, match="before views"):
            sample.replace(**fields)
