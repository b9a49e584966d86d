"""What reaches another library means there what it meant here."""

import json
from functools import partial

import numpy as np
import pytest
import torch
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from support import coco_files, noise, one, rectangle

import streamseg as ss
from streamseg import interop


def full_sample(height=8, width=8):
    mask = np.zeros((1, height, width), bool)
    mask[0, 1:4, 2:5] = True
    instances = ss.Instances([[2, 1, 5, 4]], [1], masks=mask)
    return ss.Sample(image=noise(height, width, 3), semantic=mask[0] + 0, instances=instances, points=noise(5, 4))


def in_data_samples(result):
    return [sample.metainfo["is_filler"] for sample in result["data_samples"]]


FILLERS = {
    "to_detr": [(interop.to_detr, lambda result: [target["is_filler"] for target in result[1]])],
    "to_huggingface": [
        (partial(interop.to_huggingface, task="detection"), lambda result: [t["is_filler"] for t in result["labels"]]),
        *(
            (partial(interop.to_huggingface, task=task), lambda result: result.is_filler)
            for task in ("detection", "instance", "panoptic", "semantic", "semantic_masks")
        ),
    ],
    "to_paddle": [(interop.to_paddle, lambda result: result["is_filler"][:, 0])],
    "to_mmdet3d": [(interop.to_mmdet3d, lambda result: [s["metainfo"]["is_filler"] for s in result["data_samples"]])],
    "to_openpcdet": [(interop.to_openpcdet, lambda result: result["is_filler"])],
    "to_pointcept": [(interop.to_pointcept, lambda result: result["is_filler"])],
    "to_mmseg": [
        (interop.to_mmseg, lambda result: [meta["is_filler"] for meta in result["img_metas"]]),
        (partial(interop.to_mmseg, version="1.x"), in_data_samples),
    ],
    "to_mmdet": [(interop.to_mmdet, in_data_samples)],
    "to_torchvision": [(interop.to_torchvision, lambda result: [target["is_filler"] for target in result[1]])],
    "to_ultralytics": [(interop.to_ultralytics, lambda result: result["is_filler"])],
    "to_mmselfsup": [(interop.to_mmselfsup, in_data_samples)],
}


def test_every_adapter_is_tried_with_fillers():
    leaving_them_out = {"to_coco_results", "to_coco_panoptic", "to_coco_truth", "to_kitti_results"}
    assert FILLERS.keys() | leaving_them_out == {name for name in interop.__all__ if name.startswith("to_")}


@pytest.mark.parametrize("name", FILLERS)
def test_fillers_are_marked(name):
    if name in ("to_mmdet", "to_mmseg", "to_mmselfsup"):
        pytest.importorskip("mmengine")
    batch = ss.sources.samples([full_sample()] * 3).shard(1, 2).batch(2)[0]
    for convert, read in FILLERS[name]:
        assert list(map(bool, read(convert(batch)))) == [False, True]


@pytest.mark.parametrize("executor", ["threads", "processes"])
def test_hugging_faces_mark_is_no_argument_and_follows_to_the_device(executor):
    pipe = ss.sources.samples([ss.Sample(image=noise(4, 4, 3))] * 3).shard(1, 2).batch(2)
    pipe = pipe.map(partial(interop.to_huggingface, task="semantic"))
    (inputs,) = pipe.loader(1, executor=executor)
    assert (list(inputs), inputs.is_filler.tolist()) == (["pixel_values"], [False, True])
    (moved,) = pipe.loader(0, device="meta")
    assert (moved["pixel_values"].is_meta, moved.is_filler.is_meta) == (True, True)


PADDINGS = {
    "largest": lambda pipe: pipe.batch(2),
    "stride": lambda pipe: pipe.batch(2, stride=32),
    "canvas": lambda pipe: pipe.batch(2, height=20, width=40),
    "pad": lambda pipe: pipe.pad(divisor=16).batch(2),
    "on the left": lambda pipe: pipe.pad(height=12, width=14).flip().batch(2),
}


@pytest.mark.parametrize("padding", PADDINGS)
def test_detrs_loss_is_nought_for_the_true_masks(padding):
    losses = pytest.importorskip("transformers.loss.loss_for_object_detection")
    batch = PADDINGS[padding](ss.sources.samples([full_sample(12, 7), full_sample(6, 14)]))[0]
    logits = torch.stack([instances.masks for instances in batch.instances]) * 100.0 - 50
    criterion, matches = losses.ImageLoss(None, 2, 0.1, ["masks"]), [(torch.tensor([0]), torch.tensor([0]))] * 2
    frames = [interop.to_huggingface(batch, "detection", relative_to=frame)["labels"] for frame in ("image", "batch")]
    for targets in (interop.to_detr(batch)[1], *frames):
        assert max(criterion.loss_masks({"pred_masks": logits}, targets, matches, 2).values()) < 1e-5
    if padding == "largest":
        assert [target["masks"].shape[1:] for target in interop.to_detr(batch)[1]] == [(12, 7), (6, 14)]


def test_detr_takes_its_inputs_with_the_mark():
    transformers = pytest.importorskip("transformers")
    backbone = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8] * 4, depths=[1] * 4, out_indices=[4])
    config = transformers.DetrConfig(backbone_config=backbone, d_model=32, encoder_layers=1, decoder_layers=1)
    batch = ss.sources.samples([full_sample(64, 64)] * 3).normalize().shard(1, 2).batch(2)[0]
    assert transformers.DetrForObjectDetection(config)(**interop.to_huggingface(batch, "detection")).loss.isfinite()


@pytest.mark.parametrize(
    ("own", "given", "theirs"), [(2, None, 255), (-100, None, 255), (65535, None, 65535), (2, 2, 2), (255, -1, -1)]
)
def test_ignored_pixels_and_padding_hold_what_the_model_ignores(own, given, theirs):
    batch = (
        one(image=noise(1, 3, 3), semantic=np.array([[0, own, 1]]), ignore_index=own).pad(height=1, width=4).batch(1)[0]
    )
    assert interop.to_huggingface(batch, "semantic", ignore_index=given)["labels"].tolist() == [
        [[0, theirs, 1, theirs]]
    ]


def test_a_class_that_the_model_would_ignore_is_refused():
    batch = one(image=noise(1, 2, 3), semantic=np.array([[0, 255]]), ignore_index=0).batch(1)[0]
    with pytest.raises(ValueError, match="give ignore_index=0"):
        interop.to_huggingface(batch, "semantic")


def test_semantic_kitti_gets_mmdetection3ds_numbers(tmp_path):
    # By its config: bicycle, person, moving person, building, pole, an outlier and another structure.
    stored, theirs = [11, 30, 254, 50, 80, 1, 52], [1, 5, 5, 12, 17, 19, 19]
    scan = np.random.default_rng(0).uniform(0, 1, (7, 4)).astype(np.float32)
    for name, array in (("velodyne/0.bin", scan), ("labels/0.label", np.array(stored, np.uint32))):
        (path := tmp_path / "sequences/03" / name).parent.mkdir(parents=True)
        array.tofile(path)
    pipe = ss.sources.semantic_kitti(tmp_path, [3]).decode().batch(1)

    def labels(result):
        return result["data_samples"][0]["gt_pts_seg"]["pts_semantic_mask"].tolist()

    assert labels(interop.to_mmdet3d(pipe[0])) == theirs
    assert labels(pipe.map(partial(interop.to_mmdet3d, ignore_index=19))[0]) == theirs
    assert labels(interop.to_mmdet3d(pipe[0], ignore_index=0)) == pipe[0].points.labels.tolist()
    with pytest.raises(ValueError, match="ignore_index=17 is one of the batch's classes"):
        interop.to_mmdet3d(pipe[0], ignore_index=17)
    with pytest.raises(ValueError, match="your config's ignore_index="):
        interop.to_mmdet3d(one(points=scan, point_labels=np.arange(7), ignore_index=0).batch(1)[0])


def true_results(batch, **more):
    (truth,) = batch.instances
    return interop.to_coco_results(batch, labels=[truth.labels], scores=[torch.ones(len(truth))], **more)


@pytest.mark.parametrize("contiguous_ids", [False, True])
@pytest.mark.parametrize("route", ["files", "shards", "cache"])
@pytest.mark.parametrize("ids", [("2", "10"), (2, 10)])
def test_category_ids_come_back_as_the_file_writes_them(tmp_path, ids, route, contiguous_ids):
    objects = [rectangle(9, 30 * n, 20, 20) | {"category_id": c, "area": 400, "iscrowd": 0} for n, c in enumerate(ids)]
    source = coco_files(tmp_path, *objects, categories=ids, masks=True, contiguous_ids=contiguous_ids)
    if route == "shards":
        source = ss.sources.shards(ss.pack(source, tmp_path / "shards"))
    assert source.category_ids == (ids if contiguous_ids else None)
    pipe = source.decode().cache(tmp_path / "cache") if route == "cache" else source.decode()
    batch = [pipe.batch(1)[0] for _ in range(2)][1]
    results = json.loads(json.dumps(true_results(batch, boxes=[batch.instances[0].boxes])))
    truth = COCO(tmp_path / "a.json")
    truth.dataset["info"] = {}
    scoring = COCOeval(truth, truth.loadRes(results), "bbox")
    scoring.evaluate()
    scoring.accumulate()
    scoring.summarize()
    assert scoring.stats[0] == pytest.approx(1)
    (record,) = interop.to_coco_panoptic(
        batch, tmp_path / "out", labels=[batch.instances[0].labels], masks=[batch.instances[0].masks]
    )
    assert tuple(segment["category_id"] for segment in record["segments_info"]) == ids


def test_huge_text_ids_need_renumbering(tmp_path):
    with pytest.raises(ss.DataError, match="contiguous_ids=True"):
        coco_files(tmp_path, {}, categories=("2000000000",))
    assert coco_files(tmp_path, {}, categories=("2000000000",), contiguous_ids=True).category_ids == ("2000000000",)


class WithoutDoubles(torch.Tensor):
    """As a tensor on an Apple GPU, it must be moved before it becomes float64."""

    def cpu(self):
        return self.as_subclass(torch.Tensor)

    def double(self):
        raise TypeError("no float64 on this device")


def test_results_leave_the_device_before_they_become_float64(tmp_path):
    batch = coco_files(tmp_path, {}).decode().batch(1)[0]
    boxes = batch.instances[0].boxes
    on_gpu = boxes.bfloat16().as_subclass(WithoutDoubles)
    assert true_results(batch, boxes=[on_gpu]) == true_results(batch, boxes=[boxes])


def test_kitti_results_leave_the_device_before_they_become_float64(data, tmp_path):
    batch = ss.sources.kitti(data / "kitti", "training").decode().batch(1)[0]
    (truth,) = batch.instances3d
    given = {"boxes": truth.boxes, "labels": truth.labels, "scores": torch.ones(len(truth))}
    interop.to_kitti_results(batch, tmp_path, **{name: [v.as_subclass(WithoutDoubles)] for name, v in given.items()})
    assert len((tmp_path / f"{batch.keys[0]}.txt").read_text().splitlines()) == len(truth) > 0


def test_kitti_results_need_the_names_of_classes_that_a_map_has_renumbered(data, tmp_path):
    source = ss.sources.kitti(data / "kitti", "training").decode()

    def written(pipe, **options):
        (truth,) = (batch := pipe.batch(1)[0]).instances3d
        given = {"boxes": [truth.boxes], "labels": [truth.labels], "scores": [torch.ones(len(truth))]}
        interop.to_kitti_results(batch, tmp_path, **given, **options)
        return (tmp_path / f"{batch.keys[0]}.txt").read_text()

    shifted = source.map(lambda s: s.replace(instances3d=s.instances3d.replace(labels=s.instances3d.labels + 1)))
    with pytest.raises(ValueError, match="class_names="):
        written(shifted)
    assert written(shifted, class_names=["Misc", *source.class_names]) == written(source) != ""
    assert written(source.map(lambda s: s.replace(instances3d=s.instances3d))) == written(source)


def test_kitti_results_of_joined_sets_do_not_replace_one_another(data, tmp_path):
    first = ss.sources.kitti(data / "kitti", "training").take(1)
    batch = ss.concat([first, first]).decode().batch(2)[0]
    boxes, labels = ([getattr(own, name) for own in batch.instances3d] for name in ("boxes", "labels"))
    interop.to_kitti_results(batch, tmp_path, boxes=boxes, labels=labels, scores=[labels[0] * 0, labels[1] * 0 + 1])
    assert [float((tmp_path / f"{key}.txt").read_text().split()[-1]) for key in batch.keys] == [0, 1]


@pytest.mark.parametrize("name", ["to_detr", "to_paddle", "to_pointcept", "to_ultralytics", "to_huggingface"])
def test_an_adapter_before_batch_says_where_it_belongs(name):
    with pytest.raises(TypeError, match=rf"{name} takes an ss.Batch.*after \.batch"):
        getattr(interop, name)(ss.Sample(), *["semantic"] * (name == "to_huggingface"))
