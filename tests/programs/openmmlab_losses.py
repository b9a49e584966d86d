"""OpenMMLab 2's models on our batches and on their own loaders': openmmlab_losses.py DATA FOLDER

It runs apart, since the other tests use mmcv 1. FOLDER/results.json gets a pair of theirs and ours for each figure.
"""

# ruff: noqa: E402
import json
import sys
from functools import partial
from importlib.machinery import ModuleSpec
from pathlib import Path
from unittest.mock import MagicMock

# mmcv-lite has no compiled operators, and these models call none.
sys.modules["mmcv._ext"] = MagicMock(__spec__=ModuleSpec("mmcv._ext", None))

import mmdet.utils
import mmengine.runner
import mmseg.utils
import torch
from mmengine import Config, DefaultScope
from mmengine.dataset import pseudo_collate
from mmengine.registry import DATASETS, MODELS
from mmengine.runner import Runner

import streamseg as ss

DATA, FOLDER = map(Path, sys.argv[1:])
LOAD, FLIP = {"type": "LoadImageFromFile"}, {"type": "RandomFlip", "prob": 1.0}
RESIZE = {"type": "Resize", "scale": (192, 128), "keep_ratio": True}
results = {}
mmengine.runner.runner.collect_env = dict  # it starts compilers, only to log their versions


def stock_model(toolbox, name):
    return Config.fromfile(Path(toolbox.__file__).parent / ".mim/configs" / name).model


def compare_losses(name, model, config, ours):
    """Also with their pixels, since OpenCV's resize is up to a level from ours."""
    dataset = DATASETS.build(config)

    def loss(pixels, data_samples):
        torch.manual_seed(0)
        with torch.no_grad():
            data = model.train().data_preprocessor({"inputs": pixels, "data_samples": data_samples}, True)
            return float(model.parse_losses(model(**data, mode="loss"))[0])

    pixels, data_samples = pseudo_collate([dataset[0], dataset[1]]).values()
    theirs = loss(pixels, data_samples)
    results[f"{name}, loss"] = theirs, loss(*ours[0].values())
    results[f"{name}, loss with their pixels"] = theirs, loss(pixels, ours[0]["data_samples"])


def compare_scores(name, model, config, ours, metric, score):
    theirs = {"dataset": config, "batch_size": 1, "sampler": {"type": "DefaultSampler", "shuffle": False}}
    options = {"val_cfg": {}, "val_evaluator": metric, "log_level": "ERROR", "default_scope": None}
    runners = (Runner(model, FOLDER, val_dataloader=loader, **options) for loader in (theirs, ours.loader(0)))
    results[f"{name}, {score}"] = [float(runner.val()[score]) for runner in runners]


def segmentation():
    config = stock_model(mmseg, "fcn/fcn_r18-d8_4xb2-80k_cityscapes-512x1024.py")
    config.pretrained, config.data_preprocessor.size = None, (192, 192)
    config.backbone.update(stem_channels=8, base_channels=8, norm_cfg={"type": "BN"})
    for head, channels in ((config.decode_head, 64), (config.auxiliary_head, 32)):
        head.update(in_channels=channels, channels=16, num_classes=150, norm_cfg={"type": "BN"})
    model, labels = MODELS.build(config), {"type": "LoadAnnotations", "reduce_zero_label": True}
    folders = {"img_path": "images/validation", "seg_map_path": "annotations/validation"}
    dataset = {"type": "ADE20KDataset", "data_root": str(DATA / "ade20k"), "data_prefix": folders, "indices": 4}
    train = dataset | {"pipeline": [LOAD, labels, RESIZE, FLIP, {"type": "PackSegInputs"}]}
    test = dataset | {"pipeline": [LOAD, RESIZE, labels, {"type": "PackSegInputs"}]}
    pack = partial(ss.interop.to_mmseg, version="1.x")
    ours = ss.interop.from_mmseg(train).batch(2).map(pack)
    compare_losses("FCN", model, train, ours)
    optimizer = {"optimizer": {"type": "Adam", "lr": 0.02}}
    loop = {"train_cfg": {"by_epoch": True, "max_epochs": 5}, "log_level": "ERROR", "default_scope": None}
    Runner(model, FOLDER, train_dataloader=ours.loader(0), optim_wrapper=optimizer, **loop).train()
    compare_scores("FCN", model, test, ss.interop.from_mmseg(test).batch(1).map(pack), {"type": "IoUMetric"}, "aAcc")


def detection():
    document = json.loads((DATA / "coco/annotations/instances_val2017.json").read_text())
    kept = [11813, 16228]  # one is upright, and one has a crowd
    document["images"] = sorted((i for i in document["images"] if i["id"] in kept), key=lambda image: image["id"])
    document["annotations"] = [record for record in document["annotations"] if record["image_id"] in kept]
    (annotations := FOLDER / "two.json").write_text(json.dumps(document | {"info": {}}))
    images = DATA / "coco/val2017"
    dataset = {"type": "CocoDataset", "ann_file": str(annotations), "data_prefix": {"img": str(images)}}
    labels, pack = {"type": "LoadAnnotations", "with_mask": True}, {"type": "PackDetInputs"}
    source = ss.sources.coco(images, annotations, masks=True, crowd="keep", contiguous_ids=True).decode()
    resized = source.resize(short=128, long=192, antialias=False, label_rule="opencv")

    config = stock_model(mmdet, "solo/solo_r50_fpn_1x_coco.py")
    config.mask_head.update(in_channels=32, feat_channels=32, stacked_convs=1)
    solo = slim(config)
    config = stock_model(mmdet, "retinanet/retinanet_r18_fpn_1x_coco.py")
    config.bbox_head.update(in_channels=32, feat_channels=32, stacked_convs=1)
    retinanet = slim(config)
    train = dataset | {"pipeline": [LOAD, labels, RESIZE, FLIP, pack]}
    for name, model in (("SOLO", solo), ("RetinaNet", retinanet)):
        compare_losses(name, model, train, resized.flip().batch(2, stride=64).map(ss.interop.to_mmdet))

    def answer(inputs, data_samples, rescale=True):
        """The truth as the model's input shows it, scaled back as mmdetection's heads do."""
        for sample in data_samples:
            truth = seen[sample.img_id][~seen[sample.img_id].is_crowd]
            boxes = truth.boxes / torch.tensor(sample.scale_factor * 2)
            sample.pred_instances = type(sample.gt_instances)(
                bboxes=boxes, labels=truth.labels, scores=torch.ones(len(truth))
            )
        return data_samples

    seen, retinanet.predict = dict(zip(kept, resized.batch(2)[0].instances, strict=True)), answer
    test = dataset | {"pipeline": [LOAD, RESIZE, labels, pack], "test_mode": True}
    ours = resized.batch(2).map(partial(ss.interop.to_mmdet, test=True))
    for name, metric, score in (
        ("the truth, by its file", {"type": "CocoMetric", "ann_file": str(annotations)}, "coco/bbox_mAP"),
        ("the truth", {"type": "VOCMetric"}, "pascal_voc/mAP"),
    ):
        compare_scores(name, retinanet, test, ours, metric, score)
    test["pipeline"][-1] = pack | {"meta_keys": ("img_id", "ori_shape", "img_shape", "scale_factor", "instances")}
    compare_scores("the truth, without a file", retinanet, test, ours, {"type": "CocoMetric"}, "coco/bbox_mAP")


def slim(config):
    config.backbone.update(depth=18, stem_channels=8, base_channels=8, init_cfg=None, norm_eval=False, frozen_stages=-1)
    config.neck.update(in_channels=[8, 16, 32, 64], out_channels=32)
    model = MODELS.build(config)
    model.init_weights()
    return model


for toolbox, compare in ((mmseg, segmentation), (mmdet, detection)):
    toolbox.utils.register_all_modules(init_default_scope=False)
    with DefaultScope.overwrite_default_scope(toolbox.__name__):
        torch.manual_seed(0)
        compare()
(FOLDER / "results.json").write_text(json.dumps(results))
