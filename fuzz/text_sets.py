"""A tiny data set for each text format, with one file to vary."""

import base64
import io
import json
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tifffile
from nuscenes_set import make_tables
from PIL import Image

import streamseg as ss


class TinySet(NamedTuple):
    """`name` is the file to vary, and `content` its clean form. `others` stay as they are."""

    name: str
    content: bytes
    source: Callable[[Path], ss.Pipe]
    others: dict[str, bytes]

    def write(self, folder):
        for name, content in {**self.others, self.name: self.content}.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)


def encoded(pixels, kind="PNG", **options):
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def _each_as_target(source, files, **targets):
    files = {name: text.encode() if isinstance(text, str) else text for name, text in files.items()}
    return {
        target: TinySet(name, files[name], source, {other: files[other] for other in files.keys() - {name}})
        for target, name in targets.items()
    }


STEMS = ("a", "night/Straße 2", "café", "0007")
NAMES = ("cat", "traffic light", "café", "no")
IMAGE = encoded(np.zeros((20, 30), np.uint8))


def _images(folder):
    return {f"{folder}/{stem}.png": IMAGE for stem in STEMS}


def _lines(lines):
    return "".join(f"{line}\n" for line in lines)


def _split():
    files = _images("images") | _images("labels") | {"split.txt": _lines(STEMS)}
    return _each_as_target(
        lambda at: ss.sources.segmentation(at / "images", at / "labels", split=at / "split.txt"),
        files,
        split="split.txt",
    )


def _yolo():
    labels = "labels/train/a.txt"
    files = _images("images/train") | {
        labels: "0 0.5 0.5 0.25 0.25\n3 0.4 0.3 0.125 0.2\n1 0.1 0.1 0.9 0.1 0.5 0.8\n",
        "classes.txt": _lines(NAMES),
    }
    names = "nc: 4\nnames:\n" + _lines(f"  {number}: {name}" for number, name in enumerate(NAMES))
    in_folder = files | {"data.yaml": f"path: .\ntrain: images/train\n{names}"}
    listed = files | {
        "data.yaml": f"train: [train.txt]\n{names}",
        "train.txt": _lines(f"./images/train/{stem}.png" for stem in STEMS),
    }
    posed = files | {
        "data.yaml": "train: images/train\nnames: [cat]\nkpt_shape: [2, 3]\nflip_idx: [1, 0]\n",
        labels: "0 0.5 0.5 0.25 0.25 0.4 0.5 2 0.6 0.5 1\n",
    }
    return {
        **_each_as_target(lambda at: ss.sources.yolo(at, masks=True), files, yolo_text=labels, classes="classes.txt"),
        **_each_as_target(ss.sources.yolo, in_folder, yolo_yaml="data.yaml"),
        **_each_as_target(ss.sources.yolo, listed, yolo_list="train.txt"),
        **_each_as_target(ss.sources.yolo, posed, yolo_pose=labels, yolo_pose_yaml="data.yaml"),
    }


def _coco():
    images = [{"id": 1, "file_name": "a.png", "height": 20, "width": 30}, {"id": 1200, "file_name": f"{STEMS[1]}.png"}]
    categories = [{"id": 1, "name": "café", "keypoints": ["left", "right"]}, {"id": 3, "name": "dog", "isthing": 0}]
    shapes = [
        [[1.5, 2, 11.5, 2, 11.5, 10]],
        {"size": [20, 30], "counts": [5, 10, 585]},
        {"size": [20, 30], "counts": "5:Yb0"},
    ]
    objects = [
        {"id": 1, "image_id": 1, "category_id": 1, "bbox": [1.5, 2, 10, 8], "keypoints": [2, 3, 2, 9, 4, 1]},
        {"id": 2, "image_id": 1200, "category_id": 3, "bbox": [0, 5, 1, 10], "iscrowd": 1, "area": 10},
        {"id": 3, "image_id": 1, "category_id": 3, "iscrowd": 0},
    ]
    objects = [record | {"segmentation": shape} for record, shape in zip(objects, shapes, strict=True)]
    objects += [{"id": 4, "image_id": 1200, "category_id": 1, "bbox": [4, 6, 9, 3], "attributes": {"rotation": 30.5}}]
    segments = [{"id": 7, "category_id": 1, "iscrowd": 0}, {"id": 256, "category_id": 3}]
    panoptic = [{"image_id": image["id"], "file_name": "a.png", "segments_info": segments} for image in images[:1]]
    ids = np.zeros((20, 30, 3), np.uint8)
    ids[:9, :, 0], ids[12:, 4:, 1] = 7, 1

    def document(images, annotations):
        whole = {"images": images, "categories": categories, "annotations": annotations}
        return json.dumps(whole, ensure_ascii=False, indent=1)

    files = _images("images") | {"panoptic/a.png": encoded(ids)}
    files |= {"coco.json": document(images, objects), "panoptic.json": document(images[:1], panoptic)}
    options = {"masks": True, "keypoints": True, "crowd": "keep"}
    return {
        **_each_as_target(
            lambda at: ss.sources.coco(at / "images", at / "coco.json", **options), files, coco="coco.json"
        ),
        **_each_as_target(
            lambda at: ss.sources.coco_panoptic(at / "images", at / "panoptic.json"), files, panoptic="panoptic.json"
        ),
    }


_XML = """<?xml version="1.0" encoding="UTF-8"?>
<annotation>
  <size><width>30</width><height>20</height><depth>3</depth></size>
  <object>
    <name>café</name><difficult>1</difficult>
    <bndbox><xmin>2</xmin><ymin>3</ymin><xmax>12.5</xmax><ymax>14</ymax></bndbox>
  </object>
  <object>
    <name>traffic light</name>
    <bndbox><xmin>5</xmin><ymin>1</ymin><xmax>22</xmax><ymax>9</ymax></bndbox>
    <attributes><attribute><name>rotation</name><value>180</value></attribute></attributes>
  </object>
</annotation>
"""


def _voc():
    files = {"JPEGImages/a.png": IMAGE, "Annotations/a.xml": _XML}
    return _each_as_target(
        lambda at: ss.sources.voc_detection(at, None, class_names=NAMES), files, voc_xml="Annotations/a.xml"
    )


def _dota():
    rows = [
        "imagesource:survey",
        "gsd:0.25",
        "12 2 22.5 12 17 17.5 6.5 7 small-vehicle 0",
        "25 1 34 1 34 6 25 6 ship 1",
    ]
    return _each_as_target(
        ss.sources.dota, {"images/a.png": IMAGE, "labelTxt/a.txt": _lines(rows)}, dota="labelTxt/a.txt"
    )


_CALIBRATION = """P2: 700.5 0 600 45 0 700.5 180 0.2 0 0 1 0.003
R0_rect: 1 0.01 0 -0.01 1 0 0 0 1
Tr_velo_to_cam: 0 -1 0 0 0 0 -1 -0.08 1 0 0 -0.27
"""
_OBJECTS = """Car 0.00 0 1.85 3.63 1.54 23.81 18.12 1.67 1.87 3.69 -1.53 2.39 18.49 1.57
DontCare -1 -1 -10 5.89 1.71 9.61 7.13 -1 -1 -1 -1000 -1000 -1000 -10
Cyclist 0.20 2 -1.65 6.6 3.95 8.98 13.93 1.86 0.60 2.02 4.59 1.32 15.84 -1.55
"""
POINTS = np.array([[1.5, 2.25, -3.125, 10], [1200.5, 5.5, 6.75, 20], [7.25, 8.5, 9.5, 1300]], np.float32)


def _kitti():
    calibration, objects = "training/calib/0.txt", "training/label_2/0.txt"
    files = {calibration: _CALIBRATION, objects: _OBJECTS}
    files |= {"training/velodyne/0.bin": POINTS.tobytes(), "training/image_2/0.png": IMAGE}
    return _each_as_target(
        lambda at: ss.sources.kitti(at, image=True), files, kitti_calibration=calibration, kitti_objects=objects
    )


def _clouds():
    rows = _lines(" ".join(f"{value:g}" for value in row) for row in POINTS)
    properties = _lines(f"property float {name}" for name in ("x", "y", "z", "intensity"))
    texts = {
        "xyz": rows,
        "csv": "x,y,z,intensity\n" + rows.replace(" ", ","),
        "ply": f"ply\nformat ascii 1.0\nelement vertex 3\n{properties}end_header\n{rows}",
        "pcd": "VERSION 0.7\nFIELDS x y z intensity\nSIZE 4 4 4 4\nTYPE F F F F\nCOUNT 1 1 1 1\nWIDTH 3\nHEIGHT 1\n"
        f"VIEWPOINT 0 0 0 1 0 0 0\nPOINTS 3\nDATA ascii\n{rows}",
    }
    return {
        f"cloud_{suffix}": TinySet(f"a.{suffix}", text.encode(), ss.sources.point_clouds, {})
        for suffix, text in texts.items()
    }


def _tables():
    rows = (f'images/{stem}.png,labels/{stem}.png,{number}.5,"a, b"' for number, stem in enumerate(STEMS))
    files = _images("images") | _images("labels") | {"a.csv": _lines(["image,label,weight,note", *rows])}
    listed = _images("images") | {"a.txt": _lines(f"{stem}.png {number}" for number, stem in enumerate(STEMS))}
    return {
        **_each_as_target(lambda at: ss.sources.table(at / "a.csv"), files, table="a.csv"),
        **_each_as_target(
            lambda at: ss.sources.classification(at / "images", at / "a.txt"), listed, image_list="a.txt"
        ),
    }


def _labelme():
    def picture(pixels):
        return base64.b64encode(encoded(pixels)).decode()

    shapes = [
        {"label": "café", "points": [[1.5, 2], [11.5, 2], [11.5, 10]], "shape_type": "polygon", "group_id": 1},
        {"label": "café", "points": [[4, 5], [6, 7]], "shape_type": "mask", "group_id": 1},
        {"label": "traffic light", "points": [[20, 9], [23, 13]], "shape_type": "circle"},
        {"label": "__ignore__", "points": [[0, 15], [9.5, 19]], "shape_type": "rectangle"},
    ]
    shapes[1]["mask"] = picture(np.eye(3, dtype=np.uint8))
    document = {"shapes": shapes, "imagePath": "a.png", "imageHeight": 20, "imageWidth": 30}
    embedded = document | {"imageData": picture(np.zeros((20, 30), np.uint8))}

    def tiny(document, others):
        text = json.dumps(document, ensure_ascii=False, indent=1)
        return TinySet("a.json", text.encode(), lambda at: ss.sources.labelme(at, masks=True, semantic=True), others)

    return {"labelme": tiny(document, {"a.png": IMAGE}), "labelme_embedded": tiny(embedded, {})}


def _geojson():
    ring = [[100.5, 198], [120, 198], [120, 185.25], [100.5, 198]]
    shapes = [
        {"type": "Polygon", "coordinates": [ring, [[112, 196], [118, 196], [118, 192], [112, 196]]]},
        {"type": "MultiPolygon", "coordinates": [[[[x + 9, y - 4, 7] for x, y in ring]]]},
    ]
    features = [
        {"type": "Feature", "properties": {"kind": name}, "geometry": shape}
        for name, shape in zip(NAMES[1:], shapes, strict=False)
    ]
    system = {"type": "name", "properties": {"name": "urn:ogc:def:crs:EPSG::32616"}}
    text = json.dumps({"type": "FeatureCollection", "crs": system, "features": features}, ensure_ascii=False, indent=1)
    keys = (1, 1, 0, 2, 1024, 0, 1, 1, 3072, 0, 1, 32616)
    tags = [(33550, "d", 3, (1, 1, 0)), (33922, "d", 6, (0, 0, 0, 100, 200, 0)), (34735, "H", len(keys), keys)]
    tifffile.imwrite(scene := io.BytesIO(), np.zeros((20, 30), np.uint8), extratags=tags)
    return _each_as_target(
        lambda at: ss.sources.geojson(at, at, class_property="kind", masks=True),
        {"a.geojson": text, "a.tif": scene.getvalue()},
        geojson="a.geojson",
        geojson_scene="a.tif",
    )


def _run_lengths():
    rows = ["image,kind,label", "a.png,cat,1 3 50 14", "a.png,dog,100 25 590 11", "café.png,,", "0007.png,dog,7 9"]
    return _each_as_target(
        lambda at: ss.sources.table(at / "a.csv", root=at / "images", run_lengths="columns", run_class="kind"),
        _images("images") | {"a.csv": _lines(rows)},
        run_lengths="a.csv",
    )


def _nuscenes():
    tables = make_tables(["a"], frames=2, objects=3, rates={"LIDAR_TOP": 2, "CAM_FRONT": 1})
    files = {f"v1/{name}.json": json.dumps(rows, indent=0) + "\n" for name, rows in tables.items()}
    scan = np.pad(POINTS, ((0, 0), (0, 1))).tobytes()
    files |= {row["filename"]: IMAGE if row["height"] else scan for row in tables["sample_data"]}
    files |= {row["filename"]: bytes([0, 17, 31]) for row in tables["lidarseg"]}
    varied = ("sample", "sample_data", "sample_annotation", "calibrated_sensor", "ego_pose", "category")
    return _each_as_target(
        lambda at: ss.sources.nuscenes(at, "all", sweeps=3, lidarseg=True, boxes=True, cameras="CAM_FRONT"),
        files,
        **{f"nuscenes_{name}": f"v1/{name}.json" for name in varied},
    )


TEXT_SETS = _labelme() | _run_lengths() | _tables() | _split() | _yolo() | _coco() | _voc() | _kitti() | _clouds()
SCENES = _geojson()
TEXT_SETS |= _dota() | {"geojson": SCENES["geojson"]}
TEXT_SETS |= _nuscenes()


def contents(source):
    """All that a user would get from it, as plain values."""

    def plain(sample):
        fields = {"key": sample.key, "columns": sample.columns, "label": sample.label}
        arrays = {name: getattr(sample, name) for name in ("image", "semantic", "points", "lidar_to_image")}
        for kind in ("instances", "instances3d"):
            for name in ("boxes", "labels", "masks", "keypoints", "is_crowd", "is_difficult", "ids", "difficulty"):
                arrays[f"{kind}.{name}"] = getattr(getattr(sample, kind), name, None)
        arrays["rotated_boxes"] = getattr(sample.instances, "rotated_boxes", None)
        return fields | {name: array.tolist() for name, array in arrays.items() if array is not None}

    return source.class_names, [plain(sample) for sample in source.decode()]
