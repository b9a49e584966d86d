"""The COCO sources, against pycocotools and on odd files."""

import json
import tracemalloc

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from support import coco_files, noise, panoptic_ids, rectangle, save

import streamseg as ss
from streamseg._formats.coco import mirror_order
from streamseg._formats.rle import parse_rle

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")


@pytest.mark.parametrize(
    ("images", "annotations"),
    [
        ("coco/train2017", "coco/annotations/instances_train2017.json"),
        ("coco/val2017", "coco/annotations/instances_val2017.json"),
        ("exports/roboflow_facade/test", "exports/roboflow_facade/test/_annotations.coco.json"),
        ("exports/cvat_cars/images", "exports/cvat_cars/annotations/instances_default.json"),
        ("exports/label_studio_drawings", "exports/label_studio_drawings/result.json"),
        ("exports/label_studio_drawings/images", "exports/label_studio_drawings/result.json"),
        ("exports/labelme/data_dataset_coco", "exports/labelme/data_dataset_coco/annotations.json"),
        ("exports/labelme/data_dataset_coco/JPEGImages", "exports/labelme/data_dataset_coco/annotations.json"),
        ("coco/val2017", "coco/annotations/stuff_val2017.json"),
    ],
)
def test_real_files_equal_pycocotools(data, images, annotations):
    truth, masks = COCO(data / annotations), "label_studio" not in images
    pipe = ss.sources.coco(data / images, data / annotations, masks=masks, crowd="keep", boxes="stored").decode()
    assert [sample.meta.image_id for sample in pipe] == sorted(truth.imgs)
    for sample in pipe:
        records, found = [r for r in truth.imgToAnns[sample.meta.image_id] if r["bbox"][2]], sample.instances
        records = [record for record in records if record["bbox"][1] < sample.meta.ori_shape[0]]
        boxes = np.array([record["bbox"] for record in records]).reshape(-1, 4)
        boxes[:, 2:] += boxes[:, :2]
        assert truth.imgs[sample.meta.image_id]["file_name"].endswith(sample.key.split("/")[-1])
        assert found.ids.tolist() == [record["id"] for record in records]
        assert [pipe.class_names[n] for n in found.labels] == [truth.cats[r["category_id"]]["name"] for r in records]
        assert found.is_crowd.tolist() == [bool(record["iscrowd"]) for record in records]
        assert np.allclose(found.boxes, boxes.clip(0, sample.meta.ori_shape[::-1] * 2), atol=1e-3)
        assert not masks or all(map(np.array_equal, found.masks, map(truth.annToMask, records)))


def test_the_wrong_boxes_of_a_real_export_are_taken_from_its_polygons(data):
    folder = data / "exports/cvat_cars"
    with pytest.warns(ss.DataWarning, match="15 of 29 boxes do not enclose their polygons.*29 were taken"):
        pipe = ss.sources.coco(folder / "images", folder / "annotations/instances_default.json", masks=True)
    for sample in pipe:
        for box, mask in zip(sample.instances.boxes, sample.instances.masks, strict=True):
            ys, xs = np.nonzero(mask)
            assert np.abs(box - [xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]).max() < 4


def test_one_wrong_box_does_not_cost_the_others_their_hidden_parts(tmp_path):
    amodal, wrong = (rectangle(10, 10, 20, 20) | {"bbox": box} for box in ([0, 0, 50, 50], [20, 20, 20, 20]))
    with pytest.warns(ss.DataWarning, match=r"annotations\[0\], so 1 were"):
        boxes = coco_files(tmp_path, wrong, *[amodal] * 9)[0].instances.boxes
    assert boxes[:2].tolist() == [[10, 10, 30, 30], [0, 0, 50, 50]]


def test_an_image_without_objects_keeps_shapes_and_types(tmp_path):
    def kinds(*objects):
        batch = coco_files(tmp_path, *objects, masks=True, keypoints=True).decode().flip().rotate(9).batch(1)[0]
        return {
            name: (getattr(batch.instances[0], name).shape, getattr(batch.instances[0], name).dtype)
            for name in batch.instances[0].fields
        }

    empty, full = kinds(), kinds(rectangle(40, 40, 9, 9))
    assert empty == {name: ((0, *shape[1:]), dtype) for name, (shape, dtype) in full.items()}
    assert (empty["boxes"], empty["masks"]) == (((0, 4), torch.float32), ((0, 100, 100), torch.bool))


def test_bad_rings_are_dropped_and_counted_and_fields_stay_aligned(tmp_path):
    good = rectangle(1, 1, 8, 8)["segmentation"]
    shapes = [[[1, 1, 3, 3]], [], [[1, 1, 5, 1, 5, 5, 1]], [[1, 1, 3, 3], *good, []], good[0]]
    with pytest.warns(ss.DataWarning, match="3 of 5 objects have no usable outline"):
        sample = coco_files(tmp_path, *({"segmentation": shape} for shape in shapes), masks=True).decode()[0]
    assert sample.instances.masks.sum((1, 2)).tolist() == [0, 0, 0, 64, 64]
    assert (len(sample.instances.boxes), sample.meta.dropped) == (5, {"bad_rings": 4})


def test_both_forms_of_rle_give_the_same_mask_and_a_missing_box(tmp_path):
    mask = np.zeros((4, 5), np.uint8, order="F")
    mask[1:3, 2:4] = 1
    text = coco_mask.encode(mask)["counts"].decode()
    records = [{"segmentation": {"size": [4, 5], "counts": counts}, "bbox": []} for counts in (text, [9, 2, 2, 2, 5])]
    found = coco_files(tmp_path, *records, height=4, width=5, masks=True)[0].instances
    assert np.array_equal(found.masks, [mask, mask])
    assert found.boxes.tolist() == [[2, 1, 4, 3]] * 2


@given(st.integers(1, 60), st.integers(1, 60), st.integers(0, 999), st.integers(1, 40))
def test_rle_text_is_read_as_pycocotools_wrote_it(height, width, seed, run):
    flat = np.repeat(noise(height * width, high=2, seed=seed), run)[: height * width]
    runs, pixels = parse_rle(coco_mask.encode(flat.reshape((height, width), order="F"))["counts"])
    assert pixels == height * width
    assert [i for start, stop in runs for i in range(start, stop)] == np.flatnonzero(flat).tolist()


@given(st.binary(max_size=40) | st.text([chr(c) for c in range(48, 112)], max_size=40).map(str.encode))
def test_any_rle_text_is_refused_or_stays_within_its_pixels(text):
    runs, pixels = parse_rle(text)
    assert pixels == -1 or (np.diff([0, *runs.ravel(), pixels]) >= 0).all()


def test_boxes_are_clipped_and_empty_ones_and_crowds_are_dropped_and_counted(tmp_path):
    records = [
        rectangle(90, 10, 10.3, 10),
        rectangle(5, 5, 0, 4) | {"category_id": 2},
        rectangle(1, 1, 5, 5) | {"iscrowd": 1},
    ]
    batch = coco_files(tmp_path, *records, categories=(1, 2), masks=True).decode().batch(1)[0]
    (found,) = batch.instances
    assert (found.boxes.tolist(), found.labels.tolist(), len(found.masks)) == ([[90, 10, 100, 20]], [1], 1)
    assert batch.dropped == {"empty_boxes": 1, "crowds": 1}


def test_raw_and_contiguous_ids_with_the_inverse(tmp_path):
    records, options = [{"category_id": 56}, {"category_id": 23}], {"categories": (24, 1, 56, 23)}
    raw, contiguous = (coco_files(tmp_path, *records, contiguous_ids=c, **options) for c in (False, True))
    assert (raw[0].instances.labels.tolist(), raw.num_classes, raw.class_names[23]) == ([56, 23], 57, "class 23")
    assert (contiguous[0].instances.labels.tolist(), contiguous.category_ids) == ([3, 1], (1, 23, 24, 56))
    for pipe in (raw, contiguous):
        batch = pipe.decode().batch(1)[0]
        results = ss.interop.to_coco_results(batch, labels=[batch.instances[0].labels], scores=torch.ones(1, 2))
        assert [(result["image_id"], result["category_id"]) for result in results] == [(5, 56), (5, 23)]


def test_many_polygons_on_a_large_image_make_no_full_size_bitmaps(tmp_path):
    records = [rectangle(140 * (n % 35), 200 * (n // 35), 30, 20) for n in range(700)]
    decoded = coco_files(tmp_path, *records, height=4000, width=5000, masks=True).decode()[0]
    pipe = ss.sources.samples([decoded]).flip().crop(top=1010, left=1000, height=512, width=512).batch(1)
    pipe[0]
    tracemalloc.start()
    (found,) = pipe[0].instances
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found.masks.sum((1, 2)).tolist() == (found.boxes[:, 2:] - found.boxes[:, :2]).prod(1).tolist() != []
    assert peak < 4000 * 5000 / 2


def test_keypoints_swap_sides_in_a_flip_and_come_back(tmp_path):
    points = [10, 10, 2, 20, 12, 1, 0, 0, 0]
    pipe = coco_files(tmp_path, {"keypoints": points, "bbox": [0, 0, 50, 50]}, {}, keypoints=True).decode().flip()
    assert pipe[0].instances.keypoints.tolist() == [[[90, 10, 2], [0, 0, 0], [80, 12, 1]], [[0, 0, 0]] * 3]
    assert pipe.crop(top=0, left=85, height=99, width=99)[0].instances.keypoints[0].tolist() == [
        [5, 10, 2],
        [0] * 3,
        [0] * 3,
    ]
    batch = pipe.resize(scale=2).batch(1)[0]
    assert batch.restore_keypoints([batch.instances[0].keypoints])[0][0, :2].flatten().tolist() == points[:6]


@pytest.mark.parametrize(
    "pair", ["LeftEye RightEye", "l_hip r_hip", "LKnee RKnee", "eyeL eyeR", "lwri rwri", "FL_paw FR_paw"]
)
def test_left_and_right_in_keypoint_names(pair):
    assert mirror_order(["nose", *pair.split(), "left_only", "tail"]) == (0, 2, 1, 3, 4)


def test_the_box_of_an_rle_is_checked_too(tmp_path):
    record = {"segmentation": {"size": [100, 100], "counts": [5050, 10, 4940]}, "bbox": [0, 0, 0, 0]}
    with pytest.warns(ss.DataWarning, match="do not enclose"):
        assert coco_files(tmp_path, record)[0].instances.boxes.tolist() == [[50, 50, 51, 60]]


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"image_id": 6}, "not in images"),
        ({"category_id": 9}, "category_id 9"),
        ({"category_id": "cat"}, "category_id"),
        ({"bbox": [1, 2, 3]}, "bbox"),
        ({"bbox": [1, 2, float("nan"), 4]}, "bbox"),
        ({"bbox": [1, 2, "inf", 4]}, "finite"),
        ({"bbox": None}, "neither"),
        ({"segmentation": [[0, 0, 1e12, 0, 5, 5]]}, "far outside"),
        ({"segmentation": [[0, 0, "nan", 0, 5, 5]]}, "far outside"),
        ({"segmentation": [[[0, 0], [1, 1]]]}, "segmentation"),
        ({"segmentation": {"size": [50, 100], "counts": [5000]}}, r"\(50, 100\)"),
        ({"segmentation": {"size": [100, 100], "counts": [5000]}}, "add up"),
        ({"segmentation": {"size": [100, 100], "counts": []}}, "add up"),
        ({"segmentation": {"size": [100, 100], "counts": "~é"}}, "add up"),
        ({"keypoints": [1, 2, 2]}, "3 keypoints"),
    ],
)
def test_a_broken_record_is_named(tmp_path, record, message):
    with pytest.raises(ss.DataError, match=rf"a\.json: annotations\[1\] \(id 11, image_id \d\).*{message}"):
        coco_files(tmp_path, {}, record, keypoints=True)


def rewritten(folder, change):
    coco_files(folder, rectangle(1, 2, 3, 4))
    document = json.loads((folder / "a.json").read_text())
    changed = change(document)
    (folder / "a.json").write_bytes(changed if isinstance(changed, bytes) else json.dumps(document).encode())
    return ss.sources.coco(folder, folder / "a.json", masks=True).decode()[0]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: json.dumps(d).encode()[:-9], "broken or cut short.*line 1"),
        (lambda d: b"[]", "expected COCO's"),
        (lambda d: b"[" * 10**6, "expected COCO's|broken"),
        (lambda d: d["images"].clear(), "found none"),
        (lambda d: d["images"].append(d["images"][0]), r"images\[1\] \(id 5\) repeats"),
        (lambda d: d["images"].append(d["images"][0] | {"id": 6}), "both name the file"),
        (lambda d: d["images"][0].pop("file_name"), r"images\[0\] \(id 5\).*file_name"),
        (lambda d: d["images"][0].update(file_name="/etc/passwd"), r"'/etc/passwd' \(image 5\)"),
        (lambda d: d["images"][0].update(height=50), r"a\.png: the image is 100×100.*a\.json gives 50×100"),
        (lambda d: d["annotations"][0].pop("segmentation"), "boxes alone"),
    ],
)
def test_a_broken_file_is_explained(tmp_path, change, message):
    with pytest.raises(ss.DataError, match=message):
        rewritten(tmp_path, change)


@pytest.mark.parametrize(
    "change",
    [
        lambda d: json.dumps(d, indent=2).replace("\n", "\r\n").encode("utf-8-sig"),
        lambda d: json.dumps(d).encode("utf-16"),
        lambda d: d["annotations"][0].update(image_id="5", category_id=1.0, bbox=["1", "2", "3", "4.0"], iscrowd="0"),
        lambda d: d["annotations"][0].update(area=float("nan"), id=None, image_id=5.0),
        lambda d: d["images"][0].update(file_name="C:\\Users\\me\\A.PNG", height="100", width=100.0),
        lambda d: d["images"][0].update(file_name="/data/upload/%61.png", height=None),
    ],
)
def test_ordinary_variants_read_like_the_clean_file(tmp_path, change):
    found = rewritten(tmp_path, change).instances
    assert (found.boxes.tolist(), found.labels.tolist(), int(found.masks.sum())) == ([[1, 2, 4, 6]], [1], 12)


def test_a_name_never_finds_its_namesake_in_another_folder(tmp_path):
    for name in ("day/1.png", "night/1.png", "day/2.png"):
        save(tmp_path / name, noise(2, 2))

    def find(name):
        (tmp_path / "a.json").write_text(json.dumps({"images": [{"id": "x", "file_name": name}], "annotations": []}))
        return ss.sources.coco(tmp_path, tmp_path / "a.json")[0].key

    assert (find("D:\\set\\night\\1.png"), find("2.png")) == ("night/1.png", "day/2.png")
    for name, message in (("1.png", "any of"), ("night/2.png", "not in")):
        with pytest.raises(ss.DataError, match=message):
            find(name)


def test_real_panoptic_files(coco_panoptic):
    document = json.loads(coco_panoptic[1].read_text())
    records, things = (
        {r["image_id"]: r for r in document["annotations"]},
        {c["id"] for c in document["categories"] if c["isthing"]},
    )
    crowds = 0
    for sample in ss.sources.coco_panoptic(*coco_panoptic).decode():
        record, found = records[sample.meta.image_id], sample.instances
        ids = panoptic_ids(coco_panoptic[1].with_suffix("") / record["file_name"])
        expected = np.full(ids.shape, 255)
        for segment in record["segments_info"]:
            expected[ids == segment["id"]] = segment["category_id"]
        assert np.array_equal(sample.semantic, expected)
        assert np.array_equal(sample.extras["segment_ids"], ids)
        segments = [segment for segment in record["segments_info"] if not segment["iscrowd"]]
        assert np.array_equal(found.masks, [ids == segment["id"] for segment in segments])
        assert np.hstack([found.boxes[:, :2], found.boxes[:, 2:] - found.boxes[:, :2]]).tolist() == [
            s["bbox"] for s in segments
        ]
        assert found.areas.tolist() == [segment["area"] for segment in segments]
        assert found.is_thing.tolist() == [segment["category_id"] in things for segment in segments]
        crowds += sample.meta.dropped.get("crowds", 0)
    assert crowds == sum(segment["iscrowd"] for record in records.values() for segment in record["segments_info"])


def test_panoptic_void_crowds_and_mismatches(tmp_path):
    def source(*ids, **options):
        segments = [{"id": n, "category_id": 300, "iscrowd": n == 258} for n in ids]
        document = {"images": [{"id": 1, "file_name": "a.png"}], "categories": [{"id": 300, "isthing": 0}]}
        document["annotations"] = [{"image_id": 1, "file_name": "a.png", "segments_info": segments}]
        (tmp_path / "pan.json").write_text(json.dumps(document))
        return ss.sources.coco_panoptic(tmp_path / "images", tmp_path / "pan.json", **options).decode()[0]

    save(tmp_path / "images/a.png", noise(1, 3))
    save(tmp_path / "pan/a.png", np.array([[(0, 0, 0), (1, 0, 0), (2, 1, 0)]], np.uint8))
    assert (source(1, 258).semantic.tolist(), source(1, 258).instances.ids.tolist()) == ([[65535, 300, 300]], [1])
    kept = source(1, 258, crowd="keep", contiguous_ids=True)
    assert (kept.semantic.tolist(), kept.instances.is_crowd.tolist()) == ([[255, 0, 0]], [False, True])
    for ids, message in (((1,), "258 is in the PNG but not"), ((1, 258, 7), "7 is in segments_info but not")):
        with pytest.raises(ss.DataError, match=rf"pan/a\.png.*{message}"):
            source(*ids)
