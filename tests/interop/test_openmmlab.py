"""OpenMMLab's configs and data samples, without its toolboxes."""

import json
import pickle
import shutil
import sys
from collections import Counter
from functools import partial

import numpy as np
import pytest
import torch
from mmseg_configs import LABELS, LOAD, PACK, config_1
from support import noise, one, save

import streamseg as ss
from streamseg.interop import from_mmseg, to_mmseg, to_mmselfsup

to_1 = partial(to_mmseg, version="1.x")


@pytest.fixture
def structures():
    return pytest.importorskip("mmengine.structures", reason="needs the extra openmmlab")


@pytest.fixture
def config(tmp_path):
    """Makes a config of either version over three pairs of files, 30, 40 and 50 high and 60 wide."""
    for seed, name in enumerate("abc"):
        save(tmp_path / f"images/{name}.png", noise(30 + 10 * seed, 60, 3, seed=seed))
        save(tmp_path / f"labels/{name}.png", np.resize(np.arange(4, dtype=np.uint8), (30 + 10 * seed, 60)))

    def make(version, *steps, **arguments):
        old = {"type": "CustomDataset", "img_dir": "images", "ann_dir": "labels"}
        new = {"type": "BaseSegDataset", "data_prefix": {"img_path": "images", "seg_map_path": "labels"}}
        shared = {"data_root": str(tmp_path), "img_suffix": ".png", "pipeline": [LOAD, LABELS, *steps]}
        return (old, new)[version] | shared | arguments

    return make


def step(name, **arguments):
    return {"type": name, **arguments}


@pytest.mark.parametrize(
    ("version", "steps", "arguments", "words"),
    [
        (0, [step("CLAHE")], {}, "CLAHE: cannot honour this step"),
        (0, [step("RandomResize", scale=(9, 9))], {}, "RandomResize: cannot honour this step"),
        (0, [step("Resize", scale=(9, 9))], {}, "Resize: cannot honour the argument 'scale'"),
        (0, [step("Resize", img_scale=(9, 9))] * 2, {}, "a second Resize"),
        (0, [step("RandomFlip", prob=0.5)] * 2, {}, "a second RandomFlip"),
        (0, [step("RandomFlip")], {}, "RandomFlip: prob"),
        (0, [step("Normalize", mean=[9] * 3, std=[9] * 3, to_rgb=False)], {}, "to_rgb=False"),
        (0, [step("Pad", size=(9, 9), seg_pad_val=0)], {}, "seg_pad_val=0"),
        (0, [step("Pad", size=(9, 9))], {"ignore_index": 0}, "seg_pad_val=255"),
        (0, [step("RandomCrop", crop_size=(9, 9), cat_max_ratio=0.5, ignore_index=0)], {}, "ignore_index=0"),
        (0, [step("RandomCrop")], {}, "crop_size"),
        (0, [step("Collect", keys=["img", "depth"])], {}, "keys='depth'"),
        (0, [step("MultiScaleFlipAug", img_scale=(9, 9), transforms=[step("Rerange")])], {}, "FlipAug: Rerange"),
        (0, [], {"type": "MyDataset"}, "MyDataset: cannot honour this type"),
        (0, [], {"sample_rate": 2}, "the argument 'sample_rate'"),
        (0, [], {"file_client_args": {"backend": "petrel"}}, "file_client_args"),
        (0, [], {"ann_dir": None}, "needs ann_dir"),
        (0, [], {"ann_dir": ["a", "b"], "split": ["a", "b", "c"]}, "equally long"),
        (0, [], {"type": "PascalVOCDataset", "classes": ["cat", "lion"]}, "'lion'"),
        (0, [], {"type": "LoveDADataset", "classes": ["road", "rail"]}, "lack 'rail'"),
        (1, [step("Resize", scale=(9, 9), interpolation="bicubic")], {}, "interpolation='bicubic'"),
        (1, [step("RandomResize", scale=(9, 9), ratio_range=(1, 2), blur=1)], {}, "the argument 'blur'"),
        (1, [step("RandomFlip", prob=0.5, swap_seg_labels=[(1, 2)])], {}, "swap_seg_labels"),
        (1, [step("Pad", size=(9, 9), padding_mode="reflect")], {}, "padding_mode"),
        (1, [step("RandomRotate", prob=1, degree=9, auto_bound=True)], {}, "auto_bound"),
        (1, [PACK | {"meta_keys": ["category_id"]}], {}, "meta_keys='category_id'"),
        (1, [np.flip], {}, "pipeline: expected a dict"),
        (1, [], {"pipeline": [LOAD | {"to_float32": True}]}, "to_float32"),
        (1, [], {"pipeline": [LOAD, LABELS | {"reduce_zero_label": True}]}, "but the data set has False"),
        (1, [], {"pipeline": [LOAD, step("Resize", scale=9), LABELS, step("Pad", size=(9, 9))]}, "Resize and Pad"),
        (1, [], {"indices": 4}, "indices must choose among the 3"),
        (1, [], {"data_prefix": {"img_path": "a", "img_path2": "b"}}, "img_path2"),
    ],
)
def test_what_cannot_be_honoured_is_named(config, version, steps, arguments, words):
    with pytest.raises((ValueError, TypeError), match=words):
        from_mmseg(config(version, *steps, **arguments))


def test_a_loaders_config_is_refused_with_the_fix(config):
    with pytest.raises(TypeError, match=r"train_dataloader\.dataset"):
        from_mmseg({"batch_size": 2, "dataset": config(1)})


def test_a_deep_image_is_refused(config, tmp_path):
    save(tmp_path / "images/a.png", noise(30, 60, high=4000, dtype=np.uint16))
    with pytest.raises(ss.DataError, match=r"a\.png.*uint16"):
        from_mmseg(config(0))[0]


@pytest.mark.parametrize("version", [0, 1])
def test_a_subset_of_classes_reduces_first_and_then_maps(config, version, tmp_path):
    (tmp_path / "classes.txt").write_text("sky\r\nbuilding\r\nbed \r\n")
    for names in (("sky", "building", "bed "), str(tmp_path / "classes.txt")):
        chosen = {"metainfo": {"classes": names}} if version else {"classes": names}
        steps = [LOAD, LABELS | {"reduce_zero_label": True}]
        pipe = from_mmseg(config(version, type="ADE20KDataset", pipeline=steps, **chosen))
        assert pipe[0].semantic[0, :4].tolist() == [255, 255, 1, 0]
        assert (pipe.class_names, pipe.palette[0]) == (("sky", "building", "bed"), (6, 230, 230))


def test_own_classes_check_the_labels_and_keep_their_palette(config):
    pipe = from_mmseg(config(1, metainfo={"classes": ["a", "b"], "palette": [[0, 0, 0], [1, 2, 3]]}))
    assert pipe.palette == ((0, 0, 0), (1, 2, 3))
    with pytest.raises(ss.DataError, match="the value 2"):
        pipe[0]


def test_cityscapes_reads_unconverted_labels(data):
    config = config_1("cityscapes", "train") | {"data_root": data / "cityscapes", "pipeline": [LOAD, LABELS]}
    assert np.array_equal(
        from_mmseg(config)[0].semantic, ss.sources.cityscapes(data / "cityscapes").decode()[0].semantic
    )


def test_lists_indices_and_repeats(config, tmp_path):
    (tmp_path / "names.txt").write_text("c\na\n")

    def keys(config):
        return "".join(sample.key for sample in from_mmseg(config))

    assert keys(config(0, split="names.txt")) == keys(config(1, ann_file="names.txt")) == "ca"
    assert [keys(config(1, indices=indices)) for indices in (2, -2, [2, 0])] == ["ab", "bc", "ca"]
    assert keys(step("RepeatDataset", times=2, dataset=config(0))) == "abcabc"
    assert keys(config(0, ann_dir=None, split="names.txt", pipeline=[LOAD])) == "ca"


def test_the_root_may_be_an_archive(config, tmp_path, tmp_path_factory):
    archive = shutil.make_archive(tmp_path_factory.mktemp("packed") / "set", "zip", tmp_path)
    packed, plain = (to_mmseg(from_mmseg(config(0, data_root=root)).batch(3)[0]) for root in (archive, tmp_path))
    assert torch.equal(packed["gt_semantic_seg"], plain["gt_semantic_seg"])
    assert [meta["ori_filename"] for meta in packed["img_metas"]] == ["a.png", "b.png", "c.png"]


def test_scopes_classes_and_json_lists_are_understood(config):
    resize = step("mmseg.RandomResize", scale=(90, 30), ratio_range=(2, 2), keep_ratio=True, _scope_="mmseg")
    assert from_mmseg(json.loads(json.dumps(config(1, resize))))[0].meta.img_shape == (60, 120)
    assert from_mmseg(config(1, step(type("Resize", (), {}), scale=(9, 7))))[0].meta.img_shape == (7, 9)


@pytest.mark.parametrize(
    ("entry", "shapes"),
    [
        (step("Resize", scale=(20, 10)), {(10, 20)}),
        (step("Resize", scale=40, keep_ratio=True), {(19, 40)}),
        (step("Resize", scale_factor=1.25, keep_ratio=True), {(376, 799)}),
        (step("Resize", scale_factor=(0.5, 0.1)), {(30, 320)}),
        (step("RandomResize", scale=[(8, 20), (9, 21)]), {(20, 8), (20, 9), (21, 8), (21, 9)}),
        (step("RandomResize", scale=[(8, 99), (9, 90)], keep_ratio=True), {(8, 17), (9, 19)}),
        (step("RandomChoiceResize", scales=[(8, 20), (9, 21)]), {(20, 8), (21, 9)}),
        (
            step("RandomChoiceResize", scales=[10, 99], resize_type="ResizeShortestEdge", max_size=64),
            {(10, 21), (30, 64)},
        ),
        (step("Pad", size=(700, 400)), {(400, 700)}),
        (step("RandomApply", transforms=[step("RandomCrop", crop_size=9)]), {(9, 9), (301, 640)}),
    ],
)
def test_sizes_of_version_1(config, tmp_path, entry, shapes):
    save(tmp_path / "wide/a.png", np.zeros((301, 640), np.uint8))
    pipe = from_mmseg(config(1, data_prefix={"img_path": "wide"}, pipeline=[LOAD, entry]))
    assert {sample.meta.pad_shape for sample in pipe.repeat(30)} == shapes


def test_flips_in_several_directions(config):
    flip = step("RandomFlip", prob=[0.6, 0.1], direction=["vertical", "diagonal"])
    counts = Counter(sample.meta.flip_direction for sample in from_mmseg(config(1, flip)).repeat(100))
    assert counts == pytest.approx({"vertical": 180, "diagonal": 30, None: 90}, abs=25)


def test_version_1_strips_the_batchs_padding_but_not_the_pipelines(config, structures):
    pipe = from_mmseg(config(1, step("Pad", size=(60, 40), pad_val=7), PACK))
    inputs, samples = to_1(pipe.batch(3, stride=32)[0]).values()
    assert [tuple(pixels.shape) for pixels in inputs] == [(3, 40, 60), (3, 40, 60), (3, 50, 60)]
    for pixels, sample, source in zip(inputs, samples, pipe, strict=True):
        assert isinstance(sample.gt_sem_seg, structures.PixelData)
        assert np.array_equal(pixels.permute(1, 2, 0), source.image[..., ::-1])
        assert np.array_equal(sample.gt_sem_seg.data[0], source.semantic)
    assert (samples[0].padding_size, inputs[0][:, -1, 0].tolist()) == ((0, 0, 0, 10), [7, 7, 7])


def test_test_time_aug_gives_lists_of_views_with_original_labels(config, structures):
    pipeline = config_1("cityscapes", "tta")["pipeline"]
    inputs, samples = to_1(from_mmseg(config(1, pipeline=pipeline)).batch(2)[0]).values()
    assert [view[1].shape[2] for view in inputs] == [width for width in range(30, 106, 15) for _ in "ab"]
    assert [view[0].flip_direction for view in samples] == [None, "horizontal"] * 6
    assert torch.equal(inputs[4][0], inputs[5][0].flip(2))
    assert all(view[1].gt_sem_seg.data[0].tolist() == [[0, 1, 2, 3] * 15] * 40 for view in samples)


def test_any_batch_can_take_the_test_form(shapes, structures):
    batch = shapes.take(3).shard(1, 2).decode().resize(short=16).batch(2)[0]
    assert to_mmseg(batch, test=True).keys() == {"img", "img_metas"}
    assert [meta["is_filler"] for meta in to_mmseg(batch)["img_metas"]] == [False, True]
    assert torch.equal(to_1(batch, test=True)["data_samples"][0].gt_sem_seg.data[0], batch.original_semantic[0])


def test_selfsup_samples_have_five_checked_fields(shapes, structures):
    pipe = shapes.map(lambda sample: sample.replace(label=7, extras={"pred_label": 3, "camera": "left"}))
    batch = ss.recipes.beit(pipe.shuffle(), normalize=False).batch(2)[0]
    keys = ["gt_label", "pred_label", "sample_idx", "mask"]
    packed = to_mmselfsup(batch, algorithm_keys=keys, meta_keys=["img_path", "camera"])
    assert list(packed) == ["inputs", "data_samples"]  # its preprocessor goes by their order
    assert [tuple(view.shape) for view in packed["inputs"]] == [(2, 3, 224, 224), (2, 3, 112, 112)]
    assert torch.equal(packed["inputs"][1], batch.views[1].images.tensors[:, [2, 1, 0]])
    sample = pickle.loads(pickle.dumps(packed["data_samples"][1]))
    assert isinstance(sample, structures.BaseDataElement)
    assert set(sample.keys()) == set(keys)
    assert sample.metainfo == {"img_path": batch.meta[1].path, "camera": "left", "is_filler": False}
    assert [getattr(sample, key).value.tolist() for key in keys[:3]] == [[7], [3], [int(batch.keys[1])]]
    assert (sample.mask.value.dtype, sample.mask.value.shape, sample.mask.value.sum()) == (torch.int64, (14, 14), 75)
    for key in (*keys, "pseudo_label"):
        with pytest.raises(AssertionError):
            setattr(sample, key, torch.zeros(1))
    with pytest.raises(TypeError, match="pred_label must be a LabelData"):
        sample.pred_label = structures.InstanceData()
    del sample.pred_label
    assert "pred_label" not in sample


def test_selfsup_pseudo_labels_have_the_references_shapes(shapes, structures):
    packed = to_mmselfsup(ss.recipes.rotation(shapes, size=16).batch(2)[0], pseudo_label_keys=["rot_label"])
    assert (len(packed["inputs"]), packed["data_samples"][1].pseudo_label.rot_label.tolist()) == (4, [0, 1, 2, 3])
    keys = ["patch_box", "patch_label", "unpatched_img"]
    batch = ss.recipes.relative_location(shapes, normalize=False).batch(4)[0]
    inputs, samples = to_mmselfsup(batch, pseudo_label_keys=keys).values()
    for centre, labels in zip(inputs[0], (sample.pseudo_label for sample in samples), strict=True):
        assert [tuple(labels[key].shape) for key in keys] == [(1, 9, 4), (1, 8), (1, 255, 255, 3)]
        left, top, right, bottom = labels.patch_box[0, 4]
        assert torch.equal(labels.unpatched_img[0, top : bottom + 1, left : right + 1], centre.permute(1, 2, 0))


@pytest.mark.parametrize(
    ("keys", "error", "words"),
    [
        ({"algorithm_keys": ["rot_label"]}, ValueError, "algorithm_keys.*'rot_label'"),
        ({"algorithm_keys": ["mask"]}, AttributeError, "random_patch_mask"),
        ({"algorithm_keys": ["pred_label"]}, ValueError, "pred_label"),
        ({"algorithm_keys": "mask"}, TypeError, "must be a list"),
        ({"pseudo_label_keys": ["c"]}, ValueError, "'c'"),
        ({"pseudo_label_keys": ["a", "b"]}, ValueError, "a has 1, b has 2"),
        ({"meta_keys": ["colour"]}, ValueError, "meta_keys.*'colour'"),
    ],
)
def test_selfsup_keys_that_the_batch_lacks_are_named(structures, keys, error, words):
    with pytest.raises(error, match=words):
        to_mmselfsup(one(image=noise(4, 4, 3), pseudo_labels={"a": 1, "b": np.arange(2)}).batch(1)[0], **keys)


def test_a_missing_mmengine_names_the_extra(config, monkeypatch):
    monkeypatch.delitem(sys.modules, "streamseg.interop._data_elements", raising=False)
    monkeypatch.setitem(sys.modules, "mmengine.structures", None)
    batch = from_mmseg(config(1, PACK)).batch(1)[0]
    assert to_mmseg(batch)["img"].shape == (1, 3, 30, 60)
    for pack in (to_1, to_mmselfsup):
        with pytest.raises(ImportError, match="pip install 'mmengine-lite'"):
            pack(batch)


@pytest.mark.xdist_group("shared_memory")
def test_packed_batches_cross_processes_and_reach_the_device(config, structures):
    def pack(batch):
        return to_mmseg(batch), to_1(batch), to_mmselfsup(batch, algorithm_keys=["sample_idx"])

    def tensors(old, new, selfsup):
        labels = new["data_samples"][1].gt_sem_seg.data, selfsup["data_samples"][1].sample_idx.value
        return old["img"], old["gt_semantic_seg"], *new["inputs"], *selfsup["inputs"], *labels

    pipe = from_mmseg(config(1, step("ResizeToMultiple"), PACK)).batch(3).map(pack)
    with pipe.loader(1, executor="processes") as loader:
        (packed,) = loader
    assert all(torch.equal(*pair) for pair in zip(tensors(*packed), tensors(*pipe[0]), strict=True))
    (moved,) = pipe.loader(0, device="meta")
    assert all(tensor.is_meta for tensor in tensors(*moved))
    assert moved[1]["data_samples"][1].metainfo == packed[1]["data_samples"][1].metainfo
