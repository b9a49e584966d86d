"""Rotated boxes from DOTA, YOLO and CVAT."""

import json
from importlib.util import find_spec

import cv2
import numpy as np
import pytest
from support import coco_files, noise, python, save

import streamseg as ss
from streamseg._inspection.layouts import find_layouts, recognise

ROWS = "imagesource:survey\ngsd:0.5\n20 5 35 20 25 30 10 15 ship 0\n2 2 12 2 12 6 2 6 plane 1\n"
SHIP, PLANE = (22.5, 17.5, 15 * 2**0.5, 10 * 2**0.5, np.pi / 4), (7, 4, 10, 4, 0)


def dota(folder, text=ROWS, *split, **options):
    save(folder / "images/a.png", noise(40, 60, 3))
    (folder / "labelTxt").mkdir(exist_ok=True)
    (folder / "labelTxt/a.txt").write_text(text)
    return ss.sources.dota(folder, *split, **options)


def yolo(folder, text, **options):
    save(folder / "images/a.png", noise(40, 60, 3))
    (folder / "images/a.txt").write_text(text)
    return ss.sources.yolo(folder, **options)[0].instances


def test_real_dota_files_give_opencvs_least_rectangles(data):
    pipe = ss.sources.dota(data / "dota").decode()
    assert [len(sample.instances) for sample in pipe] == [536, 64]
    for sample in pipe:
        rows = [line.split() for line in (data / f"dota/labelTxt/{sample.key}.txt").read_text().splitlines()[2:]]
        found, size = sample.instances, sample.meta.ori_shape[::-1]
        assert [pipe.class_names[label] for label in found.labels] == [row[8] for row in rows]
        assert found.is_difficult.tolist() == [row[9] == "1" for row in rows]
        for row, (x, y, width, height, angle) in zip(rows, found.rotated_boxes, strict=True):
            points = np.float32(row[:8]).reshape(4, 2)
            if (points <= size).all():
                own = (points - (x, y)) @ (1, 1j) * np.exp(-1j * angle)
                assert np.allclose([abs(own.real).max(), abs(own.imag).max()], (width / 2, height / 2), atol=0.01)
                assert width * height == pytest.approx(np.prod(cv2.minAreaRect(points)[1]), rel=1e-3)


def test_any_four_corners_give_the_least_rectangle(tmp_path):
    """Also crossed ones, and those of which one lies among the others."""
    quads = np.random.default_rng(0).uniform(0, 40, (200, 4, 2)).round(2)
    found = dota(tmp_path, "".join(f"{' '.join(map(str, quad.ravel()))} ship\n" for quad in quads))[0].instances
    assert np.allclose(found.areas, [np.prod(cv2.minAreaRect(quad.astype(np.float32))[1]) for quad in quads], 1e-3)


def test_dota_names_classes_flags_and_what_is_left_out(tmp_path):
    pipe = dota(tmp_path, ROWS + "70 5 80 5 80 9 70 9 ship 0\n1 1 2 2 3 3 4 4 ship 0\n55 0 65 0 65 4 55 4 ship 2")
    sample = pipe.decode()[0]
    assert (pipe.num_classes, sample.key, sample.meta.dropped) == (15, "a", {"empty_boxes": 2})
    assert np.allclose(sample.instances.rotated_boxes, [SHIP, PLANE, (57.5, 2, 5, 4, 0)], atol=1e-5)
    assert sample.instances.boxes.tolist() == [[10, 5, 35, 30], [2, 2, 12, 6], [55, 0, 60, 4]]
    assert sample.instances.labels.tolist() == [6, 0, 6]
    assert sample.instances.is_difficult.tolist() == [False, True, True]
    assert dota(tmp_path, difficult="drop").decode()[0].meta.dropped == {"difficult": 1}
    assert dota(tmp_path, ROWS.replace("ship", "airport")).num_classes == 18
    assert dota(tmp_path, ROWS.replace("ship", "Small Vehicle"))[0].instances.labels.tolist() == [4, 0]
    assert dota(tmp_path, "gsd:null\n")[0].instances.rotated_boxes.shape == (0, 5)
    own = dota(tmp_path, ROWS.replace("ship", "Fishing Boat"), class_names=["plane", "fishing boat"])
    assert own[0].instances.labels.tolist() == [1, 0]


def test_dota_splits(tmp_path):
    dota(tmp_path / "train"), dota(tmp_path / "val", "")
    save(tmp_path / "test/images/b.png", noise(8, 8))
    counts = [len(ss.sources.dota(tmp_path, split)[0].instances) for split in (None, "train", "val", "test")]
    assert counts == [2, 2, 0, 0]
    with pytest.raises(ss.DataError, match="no folder 'valid'"):
        ss.sources.dota(tmp_path, "valid")


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ("1 2 3 4 5 6 7 8", "line 5.*class name"),
        ("1 2 3 4 ship 0", "line 5.*four corners"),
        ("1,5 2 3 4 5 6 7 8 ship 0", "line 5"),
        ("nan 2 3 4 5 6 7 8 ship 0", "line 5"),
        ("1 2 3 4 5 6 7 8 ship 0.93", "difficulty"),
        ("1 2 3 4 5 6 7 8 boat 0", "class_names= with 'boat'"),
    ],
)
def test_a_bad_dota_row_is_named(tmp_path, row, words):
    with pytest.raises(ss.DataError, match=rf"a\.txt.*{words}"):
        dota(tmp_path, ROWS + row)


def fractions(*corners):
    return "0 " + " ".join(map(str, (np.reshape(corners, (-1, 2)) / (60, 40)).ravel())) + "\n"


def test_yolo_rows_of_four_corners_are_rotated_boxes(tmp_path):
    ship, box = fractions(20, 5, 35, 20, 25, 30, 10, 15), fractions(7, 4, 10, 4)
    assert np.allclose(yolo(tmp_path, ship).rotated_boxes, [SHIP])
    assert np.allclose(yolo(tmp_path, ship + box, rotated=True).rotated_boxes, [SHIP, PLANE])
    assert {"masks", "rotated_boxes"} < {*yolo(tmp_path, ship, masks=True, rotated=True).fields}
    assert yolo(tmp_path, "", rotated=True).rotated_boxes.shape == (0, 5)
    for text, options in ((ship, {"rotated": False}), (ship, {"masks": True}), (ship + box, {}), ("", {})):
        assert "rotated_boxes" not in yolo(tmp_path, text, **options).fields
    with pytest.raises(ss.DataError, match=r"line 2.*3 corners"):
        yolo(tmp_path, ship + fractions(1, 1, 9, 1, 9, 9), rotated=True)


def test_cvat_rotations_in_coco_and_voc(tmp_path):
    records = {"bbox": [1, 1, 8, 4]}, {"bbox": [30, 45, 40, 10], "attributes": {"rotation": 210}}
    expected = [(5, 3, 8, 4, 0), (50, 50, 40, 10, np.pi / 6)]
    assert np.allclose(coco_files(tmp_path, *records)[0].instances.rotated_boxes, expected)
    assert np.allclose(coco_files(tmp_path, records[0], rotated=True)[0].instances.rotated_boxes, expected[:1])
    assert "rotated_boxes" not in coco_files(tmp_path, records[0])[0].instances.fields
    assert "rotated_boxes" not in coco_files(tmp_path, *records, rotated=False)[0].instances.fields
    boxes = (
        "<bndbox><xmin>2</xmin><ymin>2</ymin><xmax>9</xmax><ymax>5</ymax></bndbox>",
        f"<robndbox><cx>50</cx><cy>50</cy><w>10</w><h>40</h><angle>{2 * np.pi / 3}</angle></robndbox>",
    )
    objects = "".join(f"<object><name>cat</name>{box}</object>" for box in boxes)
    (tmp_path / "a.xml").write_text(f"<annotation>{objects}</annotation>")
    assert np.allclose(ss.sources.voc_detection(tmp_path, None)[0].instances.rotated_boxes, expected)


def test_they_survive_shards_caches_and_worker_processes(tmp_path):
    def boxes(samples):
        return [sample.instances.rotated_boxes.tolist() for sample in samples]

    def later(pipe):
        return pipe.seed(0).mosaic(height=60, width=90).random_rotate(40)

    source = dota(tmp_path / "set")
    ss.pack(source, tmp_path / "listed")
    assert boxes(ss.sources.shards(tmp_path / "listed")) == boxes(source)
    cut = source.decode().crop(top=0, left=0, height=20, width=30)
    ss.pack(ss.sources.samples(list(cut)), tmp_path / "decoded")
    expected, cached = boxes(later(cut)), later(cut.cache(tmp_path / "cache"))
    assert len(expected[0]) > 2
    assert boxes(cached) == boxes(cached.at_epoch(0)) == expected
    assert boxes(ss.sources.shards(tmp_path / "decoded").decode()) == boxes(cut)
    with later(cut).loader(1, executor="processes") as loader:
        assert boxes(loader) == expected


def test_warped_and_cut_boxes_equal_ultralytics(tmp_path):
    if not find_spec("ultralytics"):
        pytest.skip("needs ultralytics")
    low, high = (15, 15, 12, 3, -90), (45, 25, 24, 8, 90)
    drawn = np.random.default_rng(0).uniform(low, high, (100, 5))
    quads = np.array([cv2.boxPoints(((x, y), (w, h), angle)) for x, y, w, h, angle in drawn], np.float64)
    matrix = [[1.2, 0.5, -25], [-0.3, 1.1, 0]]
    sample = ss.Sample(image=noise(40, 60), instances=yolo(tmp_path, "".join(map(fractions, quads))))
    ours = ss.sources.samples([sample]).warp(matrix, height=20, width=30)[0].instances
    # In a process of its own, since importing it patches Pillow, OpenCV and torch.
    script = f"""import numpy as np
from ultralytics.utils.instance import Instances
from ultralytics.utils.ops import xyxyxyxy2xywhr
matrix = np.array({matrix})
quads = (np.array({quads.tolist()}) @ matrix[:, :2].T + matrix[:, 2]).astype("f4")
found = Instances(np.hstack([quads.min(1), quads.max(1)]), quads, bbox_format="xyxy", normalized=False)
found.clip(30, 20, preserve_obb=True)
found.remove_zero_area_boxes()
print([found.bboxes.tolist(), xyxyxyxy2xywhr(found.segments).tolist()])"""
    printed = python("-c", script, YOLO_OFFLINE="True", YOLO_CONFIG_DIR=str(tmp_path))
    boxes, turned = map(np.array, json.loads(printed.splitlines()[-1]))
    assert 50 < len(ours) == len(boxes) < 100
    assert np.allclose(ours.boxes, boxes, atol=0.01)
    assert np.allclose(ours.rotated_boxes[:, :2], turned[:, :2], atol=0.01)
    assert np.allclose(-np.sort(-ours.rotated_boxes[:, 2:4]), turned[:, 2:4], atol=0.01)
    assert np.allclose(np.sin(2 * (ours.rotated_boxes[:, 4] - turned[:, 4])), 0, atol=0.01)


def test_check_recognises_them(tmp_path):
    dota(tmp_path / "a")
    assert recognise(str(tmp_path / "a")).code == f"ss.sources.dota({str(tmp_path / 'a')!r})"
    for split, name in (("train", "pylon"), ("val", "mast")):
        dota(tmp_path / "b" / split, f"2 2 12 2 12 6 2 6 {name}", class_names=[name])
    layouts = find_layouts(str(tmp_path / "b"))
    assert [layout.pipe[0].instances.labels.tolist() for layout in layouts] == [[1], [0]]
    crossed = "10 12 12 10 30 28 28 30 ship\n28 10 30 12 12 30 10 28 ship\n"  # they share their upright box
    assert ss.check(dota(tmp_path / "a", crossed)).findings == ()
    assert [finding.kind for finding in ss.check(dota(tmp_path / "a", crossed * 2)).findings] == ["duplicate_box"]
    yolo(tmp_path / "c", fractions(20, 5, 35, 20, 25, 30, 10, 15))
    assert np.allclose(recognise(str(tmp_path / "c")).pipe[0].instances.rotated_boxes, [SHIP])
