import ast
import re
import warnings
from importlib.util import find_spec

import numpy as np
import pytest
from PIL import Image, ImageDraw
from support import noise, python, save

import streamseg as ss


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())


def yolo(folder, text, settings="names: [cat, no]", **options):
    save(folder / "images/train/a.jpg", noise(20, 40, 3))
    write(folder / "labels/train/a.txt", text)
    write(folder / "data.yaml", f"train: images/train\n{settings}")
    return ss.sources.yolo(folder, **options)


@pytest.mark.parametrize("name", ["yolo_det", "yolo_seg"])
def test_real_yolo_files_equal_a_plain_reading(data, name):
    pipe = ss.sources.yolo(data / name, masks=name == "yolo_seg").decode()
    assert pipe.class_names[name == "yolo_seg"] == "person"
    for sample in pipe:
        text = (data / name / "labels/train2017" / sample.key).with_suffix(".txt").read_text()
        lines, found, size = [line.split() for line in text.splitlines()], sample.instances, sample.meta.ori_shape[::-1]
        assert found.labels.tolist() == [int(line[0]) for line in lines]
        for row, line in enumerate(lines):
            points = np.array(line[1:], float).reshape(-1, 2) * size
            corners = [points[0] - points[1] / 2, points[0] + points[1] / 2] if name == "yolo_det" else points
            assert np.allclose(
                found.boxes[row], np.r_[np.min(corners, 0), np.max(corners, 0)].clip(0, size * 2), atol=1e-3
            )
            if name == "yolo_seg":
                drawn = Image.new("1", size)
                ImageDraw.Draw(drawn).polygon((points - 0.5).round().ravel().tolist(), 1)
                perimeter = np.abs(points - np.roll(points, 1, 0)).sum()
                assert (found.masks[row] != np.asarray(drawn)).sum() <= perimeter
    with pytest.raises(ss.DataError, match="val2017, which does not exist"):
        ss.sources.yolo(data / name, "val")


@pytest.mark.parametrize(
    "text",
    [
        "1 0.5 0.5 0.5 0.5",
        "\ufeff1.0\t.5  5e-1 0.5 0.5 \r\n\r\n",
        "# a cat\n1 .25 .25 .75 .25 .75 .75 .25 .75\n".encode("utf-16"),
    ],
)
def test_boxes_and_polygons_as_people_save_them(tmp_path, text):
    pipe = yolo(tmp_path, text)
    for sample in (pipe[0], pipe.decode()[0]):
        assert (sample.instances.boxes.tolist(), sample.instances.labels.tolist()) == ([[10, 5, 30, 15]], [1])
    assert pipe.class_names == ("cat", "no")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("2 .5 .5 .5 .5", "class 2 is not among"),
        ("0.5 .5 .5 .5 .5", "whole number"),
        ("0 20 10 8 8", "fractions"),
        ("0 .5 .5 .5 .5 .9", "found 6 numbers"),
        ("0 .5 .5", "found 3 numbers"),
        ("0 0,5 0,5 0,5 0,5", "decimal points"),
        ("0 .5 nan .5 .5", "fractions"),
    ],
)
def test_a_bad_line_is_named(tmp_path, line, message):
    with pytest.raises(ss.DataError, match=rf"a\.txt: line 2 .*{message}"):
        yolo(tmp_path, f"0 .5 .5 .5 .5\n{line}")


@pytest.mark.parametrize(
    "settings", ["names: [a", "names: cat", "nc: 3\nnames: [a, b]", "names: {x: a}", "kpt_shape: [3]"]
)
def test_a_bad_yaml_is_named(tmp_path, settings):
    with pytest.raises(ss.DataError, match=r"data\.yaml"):
        yolo(tmp_path, "", settings)


def test_yaml_tags_run_nothing(tmp_path):
    yolo(tmp_path, "", f"names: [a]\ndownload: !!python/object/apply:os.mkdir ['{tmp_path}/made']")
    assert not (tmp_path / "made").exists()


def test_pose_lines_are_keypoints_and_not_polygons(tmp_path):
    pipe = yolo(tmp_path, "0 .5 .5 .5 .5 .25 .5 2 .5 .25 1", "names: [a]\nkpt_shape: [2, 3]\nflip_idx: [1, 0]")
    assert pipe.decode().flip()[0].instances.keypoints.tolist() == [[[20, 5, 1], [30, 10, 2]]]


@pytest.mark.parametrize(
    ("images", "labels", "files", "split"),
    [
        ("valid/images", "valid/labels", {"data.yaml": "val: ../valid/images\nnames: [a]"}, "val"),
        (
            "images/v",
            "labels/v",
            {"d.yml": "path: C:\\gone\nval: [v.txt]\nnc: 1", "v.txt": "data/images/v/a.jpg\nimages\\v\\b.jpg"},
            "val",
        ),
        ("images/val", "labels/val", {}, "valid"),
        ("images", "labels", {"classes.txt": "a\n"}, "train"),
        ("images", "images", {"images/classes.txt": "a\n"}, "train"),
    ],
)
def test_layouts_and_images_without_a_label_file(tmp_path, images, labels, files, split):
    for name in "ab":
        save(tmp_path / images / f"{name}.jpg", noise(4, 4, 3))
    for name, text in (files | {f"{labels}/a.txt": "0 .5 .5 .5 .5"}).items():
        write(tmp_path / name, text)
    pipe = ss.sources.yolo(tmp_path, split)
    assert [(sample.key, len(sample.instances)) for sample in pipe.decode()] == [("a.jpg", 1), ("b.jpg", 0)]
    assert len(pipe.filter(lambda sample: len(sample.instances))) == 1
    with pytest.raises(ss.DataError):
        ss.sources.yolo(tmp_path, "test")


def test_a_label_without_an_image_is_reported(tmp_path):
    write(tmp_path / "labels/train/gone.txt", "")
    with pytest.warns(ss.DataWarning, match=r"gone\.txt"):
        yolo(tmp_path, "")


def test_real_voc_boxes(data):
    pipe = ss.sources.voc_detection(data / "voc", "trainval").decode()
    assert (len(pipe), pipe.num_classes) == (13, 20)
    for sample in pipe:
        text = (data / "voc/VOC2012/Annotations" / f"{sample.key}.xml").read_text()
        edges = np.transpose([re.findall(rf"<{edge}>(.*?)<", text) for edge in ("xmin", "ymin", "xmax", "ymax")])
        assert np.array_equal(sample.instances.boxes, edges.astype(float) - [1, 1, 0, 0])
        assert [pipe.class_names[label] for label in sample.instances.labels] == re.findall("<name>(.*?)<", text)


BOX = "<bndbox><xmin>1</xmin><ymin>2.0</ymin><xmax> 5 </xmax><ymax>6</ymax></bndbox>"
XML = f"""<annotation><size><width>9</width><height>8</height></size>
<object><part><name>head</name>{BOX.replace("5", "2")}</part><name>Person</name>{BOX}</object>
<object><name>cat</name><difficult>1</difficult>{BOX}</object></annotation>"""


def voc(folder, text, **options):
    save(folder / "JPEGImages/a.png", noise(8, 9))
    write(folder / "Annotations/a.xml", text)
    return ss.sources.voc_detection(folder, None, **options).decode()[0]


@pytest.mark.parametrize(
    "text",
    [
        XML,
        XML.encode("utf-16"),
        f'\ufeff\n<?xml version="1.0"?>{XML}',
        XML.replace("xmin", "XMin"),
        XML.replace(">9<", ">0<"),
    ],
    ids=range(5),
)
def test_voc_parts_and_difficult_objects(tmp_path, text):
    found = voc(tmp_path, text).instances
    assert (found.boxes.tolist(), found.labels.tolist()) == ([[0, 1, 5, 6]] * 2, [14, 7])
    assert found.is_difficult.tolist() == [False, True]
    easy = voc(tmp_path, text, difficult="drop", class_names=["cat", "person"])
    assert (easy.instances.labels.tolist(), easy.meta.dropped) == ([1], {"difficult": 1})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (XML[:-9], r"a\.xml.*cut short"),
        (XML.replace("cat", "lynx"), r"a\.xml.*lynx.*class_names="),
        (XML.replace("2.0", "2,0"), r"a\.xml: object 1.*ymin"),
        (XML.replace(">9<", ">7<"), r"a\.png.*8×9.*8×7"),
        ('<!DOCTYPE a [<!ENTITY b "c">]>' + XML, "entity"),
    ],
    ids=range(5),
)
def test_a_bad_xml_is_named(tmp_path, text, message):
    with pytest.raises(ss.DataError, match=message):
        voc(tmp_path, text)


def test_a_test_split_is_never_read_as_training_and_needs_no_labels(tmp_path):
    save(tmp_path / "images/test/a.jpg", noise(4, 4, 3))
    assert len(ss.sources.yolo(tmp_path, "test")) == 1
    write(tmp_path / "labels/test/a.txt", "0 .5 .5 .5 .5")
    with pytest.raises(ss.DataError, match="images/train"):
        ss.sources.yolo(tmp_path, "train")


def test_keypoints_in_pixels_are_refused_and_a_missing_flip_order_is_no_fault(tmp_path):
    with pytest.raises(ss.DataError, match="fractions"):
        yolo(tmp_path, "0 .5 .5 .5 .5 30 30 2", "kpt_shape: [1, 3]")
    with warnings.catch_warnings(action="error"):
        assert len(yolo(tmp_path, "0 .5 .5 .5 .5 .3 .3 2", "kpt_shape: [1, 3]")) == 1


@pytest.mark.parametrize(
    ("place", "names", "split"),
    [
        (".", "classes.txt", "train"),
        ("valid", "valid/_darknet.labels", "val"),
        ("obj_train_data", "obj.names", "train"),
    ],
)
def test_darknet_labels_beside_their_images(tmp_path, place, names, split):
    save(tmp_path / place / "a.png", noise(20, 40))
    write(tmp_path / place / "a.txt", "1 .5 .5 .5 .5")
    write(tmp_path / names, "cat\ndog\n")
    pipe = ss.sources.yolo(tmp_path, split)
    assert (pipe.class_names, pipe[0].instances.boxes.tolist()) == (("cat", "dog"), [[10, 5, 30, 15]])
    with pytest.raises(ss.DataError):
        ss.sources.yolo(tmp_path, "test")


def test_loose_images_never_bring_another_split_into_training(tmp_path):
    for name in ("a", "val/b"):
        save(tmp_path / f"{name}.png", noise(4, 4))
        write(tmp_path / f"{name}.txt", "0 .5 .5 .5 .5")
    with pytest.raises(ss.DataError, match="images/train"):
        ss.sources.yolo(tmp_path)


def test_a_label_beside_its_image_counts_where_the_labels_folder_has_none(tmp_path):
    save(tmp_path / "images/train/b.png", noise(4, 4))
    for stem in "ab":
        write(tmp_path / f"images/train/{stem}.txt", "1 .5 .5 .5 .5")
    assert [s.instances.labels.tolist() for s in yolo(tmp_path, "0 .5 .5 .5 .5", "path: ~\nnames: null")] == [[0], [1]]


@pytest.mark.filterwarnings("ignore:rows that a label file repeats")
@pytest.mark.parametrize(
    ("text", "shape"),
    [
        ("0 .5 .5 .2 .4\n1 .3 .3 .1 .1\n0 0.5 0.50 .2 .4", None),
        ("0 .1 .1 .9 .1 .9 .9\n0 .1 .1 .9 .9 .1 .9\n0 .1 .1 .9 .1 .9 .9", None),
        ("1 .5 .5 .4 .4 .4 -.004 .6 .6 0 .5", (3, 2)),
        ("1 .5 .5 .4 .4 .4 .4 1 .6 .6 2 0 0 0", (3, 3)),
    ],
)
def test_labels_mean_what_they_mean_to_ultralytics(tmp_path, monkeypatch, text, shape):
    monkeypatch.setenv("YOLO_OFFLINE", "True")
    monkeypatch.setenv("YOLO_CONFIG_DIR", str(tmp_path))
    if not find_spec("ultralytics"):
        pytest.skip("needs ultralytics")
    ours = yolo(tmp_path / "set", text, f"nc: 2\nkpt_shape: {list(shape)}" if shape else "nc: 2")[0].instances
    files = [str(tmp_path / "set" / name) for name in ("images/train/a.jpg", "labels/train/a.txt")]
    # In a process of its own, since importing it patches Pillow, OpenCV and torch.
    script = f"""from ultralytics.data.utils import verify_image_label
_, rows, _, _, points, *_ = verify_image_label((*{files}, "", {bool(shape)}, 2, *{shape or (0, 0)}, False))
print([sorted(rows.tolist()), points is not None and points.tolist()])"""
    rows, points = ast.literal_eval(python("-c", script).splitlines()[-1])
    corners = ours.boxes.reshape(-1, 2, 2) / (40, 20)
    assert np.allclose(sorted(np.c_[ours.labels, corners.mean(1), np.ptp(corners, axis=1)].tolist()), rows, atol=1e-6)
    if shape:
        is_labelled = np.array(points)[..., 2] > 0
        assert np.array_equal(ours.keypoints[..., 2] > 0, is_labelled)
        assert np.allclose(ours.keypoints[is_labelled][:, :2] / (40, 20), np.array(points)[is_labelled][:, :2])


def test_rows_that_are_no_plain_polygons_are_named(tmp_path):
    for row in ("0 .5 .5 .4 .4 .4 .4 1 .6 .6 0", "0 .5 .5 .4 .4 .4 .4 2 .6 .6 2", "0 .5 .5 .4 .4 .4 .4 1"):
        with pytest.raises(ss.DataError, match=rf"kpt_shape: \[{(len(row.split()) - 5) // 3}, 3\]"):
            yolo(tmp_path, row)
    assert len(yolo(tmp_path, "0 .5 .5 .4 .4 .4 .4 1 .6 .6 0", masks=True)[0].instances) == 1
    assert yolo(tmp_path, "0 .5 0 1 .5 .5 1 0 .5")[0].instances.boxes.tolist() == [[0, 0, 40, 20]]
    with pytest.warns(ss.DataWarning, match=r"repeats.*a\.txt"):
        assert len(yolo(tmp_path, "0 .5 .5 .4 .4\n" * 3)[0].instances) == 1


@pytest.mark.parametrize(
    ("images", "texts", "options"),
    [(".", ".", {}), ("images", "annotations", {}), ("a/b", "xml", {"images": "a/b", "annotations": "xml"})],
)
def test_voc_xml_in_any_layout(tmp_path, images, texts, options):
    save(tmp_path / images / "a.png", noise(8, 9))
    write(tmp_path / texts / "a.xml", XML)
    assert ss.sources.voc_detection(tmp_path, None, **options).decode()[0].instances.labels.tolist() == [14, 7]
    if options:
        (tmp_path / "images").mkdir()
        with pytest.raises(ss.DataError, match="images= and annotations="):
            ss.sources.voc_detection(tmp_path, None)


def test_rotated_voc_boxes_are_enclosed_or_refused(tmp_path):
    def box_of(inner):
        return voc(tmp_path, f"<annotation><object><name>cat</name>{inner}</object></annotation>").instances.boxes[0]

    upright = "<bndbox><xmin>2</xmin><ymin>4</ymin><xmax>7</xmax><ymax>5</ymax></bndbox>"
    cvat = "<attributes><attribute><name>rotation</name><value>270.0</value></attribute></attributes>"
    assert np.allclose(box_of(upright + cvat), [3, 1, 5, 7])
    turned = f"<robndbox><cx>4</cx><cy>4</cy><w>2</w><h>2</h><angle>{np.pi / 4}</angle></robndbox>"
    assert np.allclose(box_of(turned), 4 + np.sqrt(2) * np.array([-1, -1, 1, 1]))
    with pytest.raises(ss.DataError, match="rotated by <angle>"):
        box_of(f"{upright}<angle>30</angle>")
    write(tmp_path / "labelmap.txt", "")
    with pytest.warns(ss.DataWarning, match="brush masks"):
        voc(tmp_path, "<annotation><segmented>1</segmented></annotation>")
