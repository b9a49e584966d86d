"""Batches in other libraries' forms, and predictions back in COCO's."""

import json
import os
import re

import numpy as np
import pytest
import torch
from chains import build, step
from hypothesis import given, settings
from hypothesis import strategies as st
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from support import PROJECT, noise, panoptic_ids, python

import streamseg as ss

DETR = "facebook/detr-resnet-50"


def test_detr_test_reproduces_detrs_own_pipeline(shared, coco_val):
    reference = json.loads((shared / "reference/detr_val.json").read_text())
    found = []
    for batch in ss.recipes.detr_test(ss.sources.coco(*coco_val, masks=True)).batch(3, stride=32):
        images, targets = ss.interop.to_detr(batch)
        found += zip(images.to_img_list(), targets, strict=True)
    for (image, target), expected in zip(found, reference, strict=True):
        assert target["image_id"].tolist() == [expected["image_id"]]
        assert all(target[name].tolist() == expected[name] for name in ("orig_size", "size", "labels"))
        assert not target["masks"][:, image.shape[1] :].any()
        assert not target["masks"][:, :, image.shape[2] :].any()
        assert target["masks"].sum((1, 2)).tolist() == expected["mask_pixels"]
        assert np.allclose(target["boxes"], np.reshape(expected["boxes"], (-1, 4)), rtol=0, atol=1e-4)
        assert np.allclose(image.mean((1, 2)), expected["channel_mean"], rtol=0, atol=0.01)
        assert np.allclose(image.std((1, 2)), expected["channel_std"], rtol=0, atol=0.01)


def mean_average_precision(annotations, results, kind):
    truth = COCO(annotations)
    evaluation = COCOeval(truth, truth.loadRes(json.loads(json.dumps(results))), kind)
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return evaluation.stats[0]


flips_and_pads = st.one_of(
    step("random_flip", direction=st.sampled_from(["horizontal", "vertical"])),
    step("pad", divisor=st.sampled_from([7, 100])),
)
resizes = step("random_resize", height=st.just((50, 400)), width=st.just((50, 400))) | step(
    "random_short_side", sizes=st.just([99, 333])
)


@settings(max_examples=8)
@given(st.lists(flips_and_pads | resizes, min_size=2, max_size=5))
def test_true_boxes_through_any_chain_score_one(coco_val, chain):
    results = []
    for rank in range(4):
        for batch in (
            build(ss.sources.coco(*coco_val, contiguous_ids=True).decode(), chain).shard(rank, 4).batch(3, stride=32)
        ):
            targets = ss.interop.to_detr(batch)[1]
            boxes = batch.restore_boxes([target["boxes"] for target in targets], format="cxcywh", relative_to="image")
            torch.testing.assert_close(
                boxes, batch.restore_boxes([one.boxes for one in batch.instances]), rtol=0, atol=0.01
            )
            labels = [target["labels"] for target in targets]
            results += ss.interop.to_coco_results(
                batch, labels=labels, scores=list(map(torch.ones_like, labels)), boxes=boxes
            )
    assert len(results) == 304
    assert mean_average_precision(coco_val[1], results, "bbox") == pytest.approx(1, abs=1e-9)


def test_true_masks_come_back_and_score_one(coco_val):
    results = []
    for batch in ss.sources.coco(*coco_val, masks=True).decode().pad(divisor=50).random_flip().resize(scale=2).batch(2):
        labels, masks = (
            [one.labels for one in batch.instances],
            batch.restore_dense([one.masks for one in batch.instances]),
        )
        results += ss.interop.to_coco_results(
            batch, labels=labels, scores=list(map(torch.ones_like, labels)), masks=masks
        )
    assert mean_average_precision(coco_val[1], results, "segm") == pytest.approx(1, abs=1e-9)


@settings(max_examples=4)
@given(st.lists(flips_and_pads, min_size=2, max_size=4))
def test_panoptic_truth_comes_back_identical(coco_panoptic, tmp_path_factory, chain):
    folder = tmp_path_factory.mktemp("panoptic")
    truths = {record["image_id"]: record for record in json.loads(coco_panoptic[1].read_text())["annotations"]}
    source = ss.sources.coco_panoptic(*coco_panoptic, crowd="keep", contiguous_ids=True)
    for batch in build(source.decode(), chain).batch(3, stride=32):
        labels, masks = (
            [one.labels for one in batch.instances],
            batch.restore_dense([one.masks for one in batch.instances]),
        )
        records = ss.interop.to_coco_panoptic(batch, folder, labels=labels, masks=masks)
        for record, restored in zip(records, batch.restore_dense(batch.extras["segment_ids"]), strict=True):
            truth = truths[record["image_id"]]
            true_ids, ids = (panoptic_ids(at / truth["file_name"]) for at in (coco_panoptic[1].with_suffix(""), folder))
            assert np.array_equal(restored, true_ids)
            assert np.array_equal(ids == 0, true_ids == 0)
            for ours, theirs in zip(record["segments_info"], truth["segments_info"], strict=True):
                assert (ours["category_id"], ours["area"]) == (theirs["category_id"], theirs["area"])
                assert np.array_equal(ids == ours["id"], true_ids == theirs["id"])
        assert all(map(torch.equal, batch.restore_dense(batch.semantic), batch.original_semantic))


@pytest.fixture
def small():
    """A 4×8 image with one object and an 8×4 one with none, each made twice as wide."""
    mask = np.zeros((1, 4, 8), bool)
    mask[0, :2, :4] = True
    samples = [
        ss.Sample(image=noise(4, 8, 3), semantic=mask[0] + 2, instances=ss.Instances([[0, 0, 4, 2]], [3], masks=mask)),
        ss.Sample(
            image=noise(8, 4, 3),
            semantic=np.ones((8, 4), int),
            instances=ss.Instances([], [], masks=np.zeros((0, 8, 4))),
        ),
    ]
    return ss.sources.samples(samples).resize(scale=2).normalize()


def test_each_library_gets_its_own_mask_polarity_and_box_frame(small):
    batch = small.batch(2)[0]
    images, targets = ss.interop.to_detr(batch)
    hugging, paddle = ss.interop.to_huggingface(batch, task="detection"), ss.interop.to_paddle(batch)
    assert (images.mask[0, 0, 0], hugging["pixel_mask"][0, 0, 0], paddle["pad_mask"][0, 0, 0]) == (False, 1, 1)
    assert (images.mask[0, 9, 0], hugging["pixel_mask"][0, 9, 0], paddle["pad_mask"][0, 9, 0]) == (True, 0, 0)
    assert targets[0]["boxes"].tolist() == [[0.25, 0.25, 0.5, 0.5]]
    assert hugging["labels"][0]["boxes"].tolist() == [[0.25, 0.125, 0.5, 0.25]]
    assert paddle["gt_bbox"][0].tolist() == [[0, 0, 8, 4]]
    restored = batch.restore_boxes([t["boxes"] for t in hugging["labels"]], format="cxcywh", relative_to="batch")
    assert [boxes.tolist() for boxes in restored] == [[[0, 0, 4, 2]], []]


def test_paddles_keys_shapes_and_types(small):
    result = ss.interop.to_paddle(
        small.resize(height=16, width=12).batch(2, stride=16)[0], pad_gt=True, minimum_gtnum=3
    )
    assert {name: (array.shape, array.dtype.name) for name, array in result.items()} == {
        "image": ((2, 3, 16, 16), "float32"),
        "pad_mask": ((2, 16, 16), "float32"),
        "semantic": ((2, 1, 16, 16), "float32"),
        "im_id": ((2, 1), "int64"),
        "is_filler": ((2, 1), "bool"),
        "im_shape": ((2, 2), "float32"),
        "scale_factor": ((2, 2), "float32"),
        "gt_bbox": ((2, 3, 4), "float32"),
        "gt_class": ((2, 3, 1), "int32"),
        "gt_segm": ((2, 3, 16, 16), "uint8"),
        "pad_gt_mask": ((2, 3, 1), "float32"),
    }
    assert (result["scale_factor"][0].tolist(), result["im_shape"][0].tolist()) == ([4, 1.5], [16, 12])
    assert (result["pad_gt_mask"].sum((1, 2)).tolist(), result["semantic"][..., 12:].max()) == ([1, 0], 0)
    views = ss.interop.to_paddle(small.views(lambda view: view, lambda view: view.resize(scale=2).flip()).batch(1)[0])
    assert [view["gt_bbox"][0].tolist() for view in views] == [[[0, 0, 8, 4]], [[16, 0, 32, 8]]]


def test_results_in_the_wrong_frame_are_refused(small):
    batch = small.batch(1)[0]
    with pytest.raises(ValueError, match="restore_dense"):
        ss.interop.to_coco_results(
            batch, labels=torch.ones(1, 1).long(), scores=torch.ones(1, 1), masks=[batch.instances[0].masks]
        )


@pytest.fixture
def transformers():
    return pytest.importorskip("transformers")


def test_targets_equal_hugging_faces_own_processor(transformers, coco_val):
    pytest.importorskip("torchvision")
    truth, source = COCO(coco_val[1]), ss.sources.coco(*coco_val).take(3).decode()
    annotations = [{"image_id": s.meta.image_id, "annotations": truth.imgToAnns[s.meta.image_id]} for s in source]
    theirs = transformers.DetrImageProcessor()(
        [s.image.copy() for s in source], annotations=annotations, return_tensors="pt"
    )
    ours = ss.interop.to_huggingface(ss.recipes.detr_test(source).batch(3)[0], task="detection")
    assert torch.equal(ours["pixel_mask"], theirs["pixel_mask"])
    assert (ours["pixel_values"] - theirs["pixel_values"]).abs().max() < 2 / 57
    for our, their in zip(ours["labels"], theirs["labels"], strict=True):
        assert not our.pop("is_filler")
        torch.testing.assert_close(our, dict(their), rtol=1e-4, atol=1e-4)


def takes_a_step(model, inputs):
    loss = model(**inputs).loss
    loss.backward()
    before = [parameter.detach().clone() for parameter in model.parameters()]
    torch.optim.SGD(model.parameters(), lr=0.01).step()
    return bool(loss.isfinite()) and not all(map(torch.equal, before, model.parameters()))


@pytest.mark.parametrize("task", ["panoptic", "instance", "semantic_masks"])
def test_mask2former_takes_a_training_step(transformers, coco_panoptic, task):
    source = ss.sources.coco_panoptic(*coco_panoptic, contiguous_ids=True)
    batch = source.decode().random_flip().large_scale_jitter(height=128, width=128, fill=128).normalize().batch(2)[0]
    stages = ["stage1", "stage2", "stage3", "stage4"]
    backbone = transformers.SwinConfig(embed_dim=16, depths=[1] * 4, num_heads=[1] * 4, out_features=stages)
    sizes = {"feature_size": 32, "mask_feature_size": 32, "hidden_dim": 32, "encoder_layers": 1, "decoder_layers": 2}
    config = transformers.Mask2FormerConfig(
        backbone_config=backbone, num_labels=source.num_classes, train_num_points=256, **sizes
    )
    inputs = ss.interop.to_huggingface(batch, task=task)
    assert (max(map(max, inputs["class_labels"])) >= 80) == (task != "instance")  # things come first
    assert takes_a_step(transformers.Mask2FormerForUniversalSegmentation(config), inputs)


def test_segformer_takes_a_training_step(transformers, shapes):
    config = transformers.SegformerConfig(
        num_labels=4, depths=[1] * 4, hidden_sizes=[8] * 4, num_attention_heads=[1] * 4
    )
    inputs = ss.interop.to_huggingface(shapes.decode().normalize().batch(2, stride=32)[0], task="semantic")
    assert takes_a_step(transformers.SegformerForSemanticSegmentation(config), inputs)


def test_the_pretrained_detr_scores_as_with_its_own_processor(transformers, coco_val):
    pytest.importorskip("timm")
    if not isinstance(pytest.importorskip("huggingface_hub").try_to_load_from_cache(DETR, "model.safetensors"), str):
        pytest.skip(f"needs {DETR} in the Hugging Face cache")
    printed = python(PROJECT / "examples/detr.py", *coco_val, 4, OMP_NUM_THREADS=str(os.cpu_count()))
    scores = re.search(r"box mAP (\S+) with streamseg, (\S+) .*\nloss .* (\S+)", printed)
    ours, theirs, loss = map(float, scores.groups())
    assert ours == pytest.approx(theirs, abs=0.01)
    assert ours > 0.3
    assert 0 < loss < 20
