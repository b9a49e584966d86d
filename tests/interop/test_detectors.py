"""Batches for torchvision's, OpenMMLab's and Paddle's detectors."""

import json
import os
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from pycocotools import mask as rle
from support import PROJECT, environment, noise, one, python

import streamseg as ss
from streamseg.interop import to_mmdet, to_paddle, to_torchvision

BOXES = [[2, 1, 6, 5], [0, 0, 3, 2], [0, 4, 10, 8]]


def objects(height=8, width=10, labels=(1, 2, 3), **fields):
    masks = np.zeros((3, height, width), bool)
    for mask, (left, top, right, bottom) in zip(masks, BOXES, strict=True):
        mask[top:bottom, left:right] = True
    instances = ss.Instances(BOXES, labels, masks=masks, **fields)
    return ss.Sample(image=noise(height, width, 3), semantic=masks[0] + 0, instances=instances)


def test_paddles_centred_boxes_are_over_the_unpadded_size():
    batch = ss.sources.samples([objects(), objects(16, 20)]).batch(2, stride=32)[0]
    for pad_gt in (False, True):
        boxes = to_paddle(batch, boxes="cxcywh", pad_gt=pad_gt)["gt_bbox"]
        np.testing.assert_allclose([boxes[0][0], boxes[1][0]], [[0.4, 0.375, 0.4, 0.5], [0.2, 0.1875, 0.2, 0.25]])
    assert batch.instances[0].boxes.tolist() == BOXES


def test_paddles_polygons_fill_to_exactly_the_masks():
    masks = np.random.default_rng(0).random((60, 13, 17)) < np.linspace(0, 1, 60)[:, None, None]
    instances = ss.Instances([[0, 0, 17, 13]] * 60, [0] * 60, masks=masks)
    result = to_paddle(one(image=noise(13, 17, 3), instances=instances).batch(1)[0], gt_poly=True)
    assert "gt_segm" not in result
    for mask, rings in zip(masks, result["gt_poly"][0], strict=True):
        assert np.array_equal(rle.decode(rle.merge(rle.frPyObjects(rings, 13, 17))), mask)


def test_torchvision_gets_no_class_as_background_and_normalises_once():
    source = ss.sources.samples([objects(labels=(0, 1, 2)), objects(16, 20)])
    batch = source.batch(2, stride=32)[0]
    with pytest.raises(ValueError, match=r"'0' has an object of class 0.*label_offset=1"):
        to_torchvision(batch)
    images, targets = to_torchvision(batch, label_offset=1)
    assert np.allclose(images[0].permute(1, 2, 0), source[0].image / 255)
    assert (targets[0]["labels"].tolist(), targets[0]["masks"].shape) == ([1, 2, 3], (3, 8, 10))
    torch.testing.assert_close(to_torchvision(source.normalize(0, 255).batch(2)[0], label_offset=0)[0], images)
    with pytest.raises(ValueError, match="a second time"):
        to_torchvision(source.normalize().batch(2)[0], label_offset=1)
    assert to_torchvision(source.normalize().batch(2)[0], label_offset=1, normalized=True)[0][0].min() < 0


def test_torchvisions_mask_rcnn_has_the_loss_of_its_own_loader(coco_val):
    torchvision = pytest.importorskip("torchvision")
    from torchvision.models import detection
    from torchvision.transforms import v2

    steps = v2.Compose([v2.ToImage(), v2.RandomHorizontalFlip(1), v2.ToDtype(torch.float32, scale=True)])
    dataset = torchvision.datasets.CocoDetection(*coco_val, transforms=steps)
    dataset = torchvision.datasets.wrap_dataset_for_transforms_v2(dataset, ("boxes", "labels", "masks", "image_id"))
    theirs = list(zip(dataset[0], dataset[1], strict=True))
    ours = ss.sources.coco(*coco_val, masks=True).decode().flip().batch(2, stride=32).map(to_torchvision)[0]
    torch.manual_seed(0)
    backbone = torch.nn.Conv2d(3, 4, 8, 8)
    backbone.out_channels = 4
    heads = {
        "rpn_anchor_generator": detection.rpn.AnchorGenerator(((16, 64),), ((1,),)),
        "mask_head": detection.mask_rcnn.MaskRCNNHeads(4, [4], 1),
        "box_head": detection.faster_rcnn.TwoMLPHead(4 * 7 * 7, 8),
        "box_predictor": detection.faster_rcnn.FastRCNNPredictor(8, 91),
        "mask_predictor": detection.mask_rcnn.MaskRCNNPredictor(4, 4, 91),
    }
    model = detection.MaskRCNN(backbone, min_size=128, max_size=192, box_batch_size_per_image=32, **heads)

    def losses(images, targets):
        torch.manual_seed(0)
        return [target["image_id"] for target in targets], model(images, targets)

    torch.testing.assert_close(losses(*ours), losses(*theirs))
    for mine, own in zip(ours[1], theirs[1], strict=True):  # an untrained mask head's loss hardly depends on them
        assert torch.equal(mine["masks"], own["masks"])


@pytest.fixture
def marked():
    pytest.importorskip("mmengine")
    marks = {"is_crowd": [False, True, False], "is_thing": [True, True, False]}
    return ss.sources.samples([objects(**marks), objects(16, 20, **marks)]).resize(scale=2)


def test_mmdetection_gets_things_apart_from_crowds_and_stuff(marked):
    inputs, (sample, _) = to_mmdet(marked.batch(2, stride=32)[0]).values()
    assert np.array_equal(inputs[0].permute(1, 2, 0), marked[0].image[..., ::-1])
    assert (sample.img_shape, sample.ori_shape, sample.scale_factor) == ((16, 20), (8, 10), (2, 2))
    assert (sample.gt_instances.bboxes.tolist(), sample.ignored_instances.labels.tolist()) == ([[4, 2, 12, 10]], [2])
    assert np.array_equal(sample.gt_instances.masks, marked[0].instances.masks[:1])
    assert np.array_equal(sample.gt_sem_seg.sem_seg[0], marked[0].semantic)


def test_mmdetection_scores_in_the_originals_pixels(marked):
    views = marked.views(lambda view: view, lambda view: view.flip()).batch(2)[0]
    for sample, _ in to_mmdet(views)["data_samples"]:
        assert sample.gt_instances.bboxes.tolist() == BOXES[:1]
        assert sample.instances == [{"bbox": BOXES[n], "bbox_label": n + 1, "ignore_flag": n} for n in (0, 1)]
    cropped = marked.crop(top=0, left=1, height=12, width=12).batch(2)
    assert "scale_factor" not in to_mmdet(cropped[0])["data_samples"][0]
    with pytest.raises(ValueError, match="'0' was also shifted"):
        cropped.map(partial(to_mmdet, test=True))[0]


def test_openmmlabs_models_have_the_losses_and_scores_of_their_own_loaders(data, tmp_path):
    toolboxes = Path(os.environ.get("STREAMSEG_OPENMMLAB", Path(sys.prefix) / "openmmlab"))
    if not toolboxes.is_dir():
        pytest.skip("needs scripts/install-peers")
    path = f"{toolboxes}{os.pathsep}{environment()['PYTHONPATH']}"
    python(PROJECT / "tests/programs/openmmlab_losses.py", data, tmp_path, PYTHONPATH=path, CUDA_VISIBLE_DEVICES="")
    results = json.loads((tmp_path / "results.json").read_text())
    assert len(results) == 10
    for name, (theirs, ours) in results.items():
        assert theirs > 0.5, name
        has_own_pixels = name.endswith(("loss", "aAcc"))
        assert ours == pytest.approx(theirs, rel=1e-2 if has_own_pixels else 1e-5), name
