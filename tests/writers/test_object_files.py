"""Predicted objects: merged across tiles, written as files, and scored by pycocotools."""

import json
import socket

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from support import PROJECT, coco_files, noise, python, save

import streamseg as ss
from streamseg._formats.rle import encode_masks


def written(writer, pipe, path, predict=lambda batch: batch.instances, **options):
    with writer(pipe, path, **options) as opened:
        return [whole for batch in pipe for whole in opened.add(batch, predict(batch))]


def average_precision(truth, path, kind, images=None):
    found = json.loads(path.read_text())
    scoring = COCOeval(truth, truth.loadRes(found if isinstance(found, list) else found["annotations"]), kind)
    scoring.params.maxDets, scoring.params.kpt_oks_sigmas = [1000], np.full(3, 0.05)
    scoring.params.imgIds = images or scoring.params.imgIds
    scoring.evaluate(), scoring.accumulate()
    precision = scoring.eval["precision"][..., 0, :]
    return precision[precision > -1].mean()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Five images with rings and discs, of which many are larger than a tile."""
    folder, rng, images, objects = tmp_path_factory.mktemp("objects"), np.random.default_rng(0), [], []
    for number in range(5):
        shape = 60 + 5 * number, 80
        save(folder / f"images/{number}.jpg", noise(*shape, 3))
        save(folder / f"labels/{number}.png", np.uint8([0, 1, 2, 3, 255])[noise(*shape, high=5, seed=number)])
        images.append({"id": 7 * number, "file_name": f"{number}.jpg", "height": shape[0], "width": shape[1]})
        for row, (y, x, radius) in enumerate(rng.uniform((0, 0, 4), (*shape, 28), (4 * (number > 0), 3))):
            distances = np.hypot(*(np.indices(shape) - np.array([y, x])[:, None, None]))
            (rle,) = encode_masks(((distances < radius) & (distances >= row % 2 * radius / 4))[None])
            objects.append(
                {"id": len(objects) + 1, "image_id": 7 * number, "category_id": 3 + 2 * row, "segmentation": rle}
            )
    categories = [{"id": own, "name": f"kind {own}"} for own in (3, 5, 7, 9)]
    (folder / "a.json").write_text(json.dumps({"images": images, "annotations": objects, "categories": categories}))
    return folder


def source_of(folder, name="a.json", **options):
    return ss.sources.coco(folder / "images", folder / name, masks=True, **options).decode()


def assert_same(ours, truth, names=("labels", "boxes", "masks"), atol=1e-3):
    ours, truth = (one[np.lexsort((*one.boxes.round(1).T, one.labels))] for one in (ours, truth))
    assert len(ours) == len(truth)
    for name in names:
        assert np.allclose(getattr(ours, name), getattr(truth, name), atol=atol), name


CUTS = {
    "whole": lambda pipe: pipe.resize(height=200, width=240).random_flip().pad_sides(left=3),
    "overlap": lambda pipe: pipe.tiles(height=32, width=32, stride=24).random_symmetry(),
    "seams": lambda pipe: pipe.tiles(height=30, width=20),
    "resized": lambda pipe: pipe.resize(height=240, width=240).tiles(height=99, width=99, stride=70).pad_sides(top=9),
    "views": lambda pipe: pipe.tiles(height=40, width=40, stride=30).views(lambda p: p, lambda p: p.flip()),
}


def truth_of(batch):
    return [view.instances for view in batch.views] if hasattr(batch, "views") else batch.instances


@pytest.mark.parametrize("name", CUTS)
def test_the_truth_comes_back_and_scores_one(folder, tmp_path, name):
    source = source_of(folder, contiguous_ids=True)
    wholes = written(ss.writers.Coco, CUTS[name](source).batch(4), tmp_path / "out.json", truth_of)
    again = source_of(folder, tmp_path / "out.json", contiguous_ids=True)
    assert again.class_names == source.class_names
    for whole, read, sample in zip(wholes, again, source, strict=True):
        assert (whole.key, read.key, read.meta.image_id) == (sample.key, sample.key, sample.meta.image_id)
        assert_same(whole.prediction, sample.instances)
        assert_same(read.instances, sample.instances)
    for kind in ("bbox", "segm"):
        assert average_precision(ss.interop.to_coco_truth(source), tmp_path / "out.json", kind) == pytest.approx(1)


def test_a_wrong_prediction_scores_as_against_the_real_file(coco_val, data, tmp_path):
    source, rng = ss.sources.coco(*coco_val, masks=True, crowd="keep", contiguous_ids=True), np.random.default_rng(0)

    def predict(batch):
        found = [one.replace(scores=rng.random(len(one)), boxes=one.boxes + 3) for one in batch.instances]
        return [one.replace(masks=one.masks.roll(2, 2)) for one in found]

    written(ss.writers.Coco, source.decode().batch(2), path := tmp_path / "a.json", predict, results_only=True)
    ours, theirs = ss.interop.to_coco_truth(source), COCO(coco_val[1])
    for kind in ("bbox", "segm"):
        assert 0.2 < average_precision(ours, path, kind) == pytest.approx(average_precision(theirs, path, kind))
        assert average_precision(ours, path, kind) < 0.95


def test_keypoints_swap_back_and_score_one(tmp_path):
    record = {"bbox": [10, 10, 80, 70], "keypoints": [50, 20, 2, 85, 70, 2, 15, 30, 1]}
    source = coco_files(tmp_path, record, keypoints=True)

    def predict(batch):
        return [ss.Instances(one.boxes, one.labels, keypoints=one.keypoints) for one in batch.instances]

    pipe = source.decode().tiles(height=60, width=60, stride=40).flip().batch(3)
    written(ss.writers.Coco, pipe, path := tmp_path / "out.json", predict)
    assert (
        ss.sources.coco(tmp_path, path, keypoints=True)[0].instances.keypoints.ravel().tolist() == record["keypoints"]
    )
    assert average_precision(ss.interop.to_coco_truth(source), path, "keypoints") == pytest.approx(1)


@pytest.mark.parametrize("stride", [200, 250])
def test_real_rotated_boxes_come_back_from_tiles(data, tmp_path, stride):
    source = ss.sources.dota(data / "dota").decode()
    pipe = source.tiles(height=256, width=256, stride=stride).random_symmetry().batch(8)
    for whole, sample in zip(written(ss.writers.Coco, pipe, tmp_path / "a.json"), source, strict=True):
        assert_same(whole.prediction, sample.instances, ("labels", "boxes", "rotated_boxes"), 0.01)
    truth = ss.interop.to_coco_truth(source)
    assert average_precision(truth, tmp_path / "a.json", "segm", images=[1]) == pytest.approx(
        1
    )  # the other takes seconds


def stitched(instances, predict=lambda batch: batch.instances, stride=40):
    sample = ss.Sample(image=noise(100, 140), instances=instances)
    pipe = ss.sources.samples([sample]).tiles(height=60, width=60, stride=stride).batch(3)
    stitcher = ss.Stitcher(pipe)
    (whole,) = [whole for batch in pipe for whole in stitcher.add(batch, predict(batch))]
    return whole.prediction


def test_long_ships_side_by_side_stay_apart_and_keypoints_join():
    ships = np.float32([(50 + 8 * row, 50, 100, 5, 0.8) for row in range(6)])
    ends = [[(x - 30, 20, 2), (x + 30, 80, 1)] for x in ships[:, 0]]
    truth = ss.Instances(None, [0] * 6, rotated_boxes=ships, keypoints=ends, mirror_order=(0, 1))
    assert_same(stitched(truth), truth, ("boxes", "rotated_boxes", "keypoints"), 0.01)


def test_rough_boxes_give_each_object_once_with_its_best_score():
    rng = np.random.default_rng(0)
    corners = np.array([(x, y) for x in range(4, 120, 17) for y in range(5, 85, 16)]) + rng.uniform(0, 3, (35, 2))
    truth, best = ss.Instances(np.hstack([corners, corners + 12]), [0] * 35, ids=np.arange(35)), np.zeros(35)

    def predict(batch):
        found = []
        for one in batch.instances:
            one = one[(one.boxes[:, 2:] - one.boxes[:, :2]).amin(1) > 2.5]
            np.maximum.at(best, one.ids.numpy(), scores := rng.random(len(one)))
            found.append(one.replace(boxes=one.boxes.numpy() + rng.uniform(-1, 1, (len(one), 4)), scores=scores))
        return found

    ours = stitched(truth, predict)
    assert sorted(ours.ids) == list(range(35))
    assert np.allclose(ours.boxes, truth.boxes[ours.ids], atol=1.01)
    assert np.allclose(ours.scores, best[ours.ids])


def test_objects_of_one_tile_or_of_two_classes_are_never_merged():
    truth = ss.Instances([(42, 42, 58, 58), (43, 42, 58, 58), (42, 42, 58, 58)], [0, 0, 1])
    assert_same(stitched(truth), truth, ("labels", "boxes"))


YOLO_KINDS = {
    "boxes": ({}, ""),
    "masks": ({"masks": np.random.default_rng(0).random((2, 20, 30)) < 0.5}, ""),
    "keypoints": ({"keypoints": [[(3, 4, 2), (0, 0, 0)], [(9, 9, 1), (20, 5, 2)]]}, "kpt_shape: [2, 3]"),
    "rotated_boxes": ({"rotated_boxes": [(10, 10, 12, 4, 0.5), (20, 9, 9, 3, -1)]}, ""),
}


@pytest.mark.parametrize("name", YOLO_KINDS)
def test_yolo_files_read_back(tmp_path, name):
    fields, settings = YOLO_KINDS[name]
    truth = ss.Instances(None if name == "rotated_boxes" else [(0, 0, 30, 20)] * 2, [1, 0], **fields)
    samples = [
        ss.Sample(key=key, image=noise(20, 30), instances=own) for key, own in (("a.png", truth), ("b", truth[:0]))
    ]
    pipe = ss.sources.samples(samples).resize(height=40, width=90).batch(2)
    written(ss.writers.Yolo, pipe, tmp_path / "labels")
    save(tmp_path / "images/a.png", noise(20, 30)), save(tmp_path / "images/b.png", noise(20, 30))
    (tmp_path / "data.yaml").write_text(f"train: images\nnc: 2\n{settings}")
    first, second = ss.sources.yolo(tmp_path, masks=name == "masks")
    assert_same(first.instances, truth, ("labels", "boxes", name))
    assert len(second.instances) == 0
    written(ss.writers.Yolo, pipe, tmp_path / "scored", scores=True)
    plain, scored = ((tmp_path / at / "a.txt").read_text() for at in ("labels", "scored"))
    assert scored == plain.replace("\n", " 1\n")


def test_joined_sets_keep_their_images_apart(folder, tmp_path):
    source = ss.concat([source_of(folder), source_of(folder)])
    written(ss.writers.Coco, source.batch(4), tmp_path / "a.json")
    assert len((truth := ss.interop.to_coco_truth(source)).imgs) == 10
    assert average_precision(truth, tmp_path / "a.json", "bbox") == pytest.approx(1)


def test_what_cannot_be_right_is_refused_and_leaves_no_file(folder, tmp_path):
    source, path = source_of(folder), tmp_path / "a.json"
    for pipe, predict, words in [
        (source, lambda b: [one.replace(labels=one.labels + 50) for one in b.instances], "label 53"),
        (source, lambda b: [one.replace(scores=one.areas * np.nan) for one in b.instances], "finite"),
        (source, lambda b: [one.replace(masks=one.masks[:, ::2]) for one in b.instances], "span the padded batch"),
        (source, lambda b: [{"boxes": one.boxes} for one in b.instances], "ss.Instances for each"),
        (source, lambda b: [one.replace(masks=one.masks * 0.8 + 0.1) for one in b.instances], "threshold"),
        (source.repeat(2), truth_of, "each sample once"),
        (source.tiles(height=32, width=32).take(3), truth_of, "never came"),
        (source.shard(0, 2), truth_of, "no process group"),
    ]:
        with pytest.raises(ValueError, match=words):
            written(ss.writers.Coco, pipe.batch(2), path, predict)
        assert not list(tmp_path.iterdir())
    with pytest.raises(FileExistsError):
        ss.writers.Coco(source.batch(1), folder / "a.json")
    with pytest.raises(ValueError, match="before any resize"):
        ss.interop.to_coco_truth(source.flip())


@pytest.mark.xdist_group("shared_memory")
def test_three_ranks_write_each_image_once_and_score_one(folder, tmp_path):
    python(PROJECT / "tests/programs/predicting.py", folder, tmp_path, GLOO_SOCKET_IFNAME=socket.if_indextoname(1))
    one, three = (
        {p.relative_to(at): p.read_bytes() for p in at.rglob("*.*")} for at in (tmp_path / "one", tmp_path / "three")
    )
    assert one == three
    tmp_path /= "three"
    truth = ss.interop.to_coco_truth(source_of(folder))
    for name in ("whole", "tiles"):
        assert len(json.loads((tmp_path / f"{name}.json").read_text())["annotations"]) == 16
        for kind in ("bbox", "segm"):
            assert average_precision(truth, tmp_path / f"{name}.json", kind) == pytest.approx(1)
        assert len(list((tmp_path / name).iterdir())) == 10
        ours, stored = (ss.sources.segmentation(folder / "images", at) for at in (tmp_path / name, folder / "labels"))
        assert all(np.array_equal(a.semantic, b.semantic) for a, b in zip(ours.decode(), stored.decode(), strict=True))
