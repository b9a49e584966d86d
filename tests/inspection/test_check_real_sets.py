"""Every real set loads through the lines that `check` prints, or its files are named as unread."""

import ast
import re

import numpy as np
import pytest
from PIL import Image

pytestmark = pytest.mark.filterwarnings("ignore::streamseg.DataWarning")

REAL_SETS = {
    "ade20k": ("ade20k ade20k", [], []),
    "ade20k_full": ("segmentation", ["color_label"], ["ADE_train_00016964.json", "ADE_train_00016964_parts_1.png"]),
    "camvid": ("segmentation segmentation", [], []),
    "cityscapes": ("cityscapes", [], ["aachen"]),  # its instance ids
    "cityscapes_small": ("cityscapes", [], ["frankfurt"]),
    "coco": ("coco coco coco", [], []),
    "coco_panoptic": ("coco_panoptic", [], []),
    "dota": ("dota", [], []),
    "dubai_aerial": ("segmentation", ["color_label"], ["classes.json"]),  # whose colours are not the masks'
    "exports/cvat_cars": ("coco", ["wrong_box"], []),
    "exports/label_studio_drawings": ("coco", [], []),
    "exports/labelme": ("labelme coco segmentation", [], ["SegmentationObject"]),
    "exports/roboflow_facade": ("coco", [], []),
    "images": ("classification", ["frames", "mixed_images"], []),
    "indoor_labelled": ("rooms rooms", [], []),
    "kitti": ("kitti", [], []),
    "las": ("point_clouds", [], []),
    "nifti": ("slices slices", [], []),
    "nuscenes": ("point_clouds", [], []),
    "pcd": ("point_clouds", ["mixed_clouds", "not_finite"], []),
    "ply": ("point_clouds", ["mixed_clouds"], []),
    "scannet": ("rooms", [], []),
    "semantickitti": ("semantic_kitti", [], []),
    "semantickitti_npy": ("point_clouds", [], []),
    "spacenet": ("segmentation geojson", ["binary_label"], []),
    "voc": ("voc voc_detection", [], ["2007_000063.png"]),
    "webdataset": ("shards", [], []),
    "yolo_det": ("yolo yolo", ["missing"], []),  # it names a split that is not there
    "yolo_seg": ("yolo yolo", ["missing"], []),
}
"""Each one's sources, other kinds of finding, and unread files or folders."""
CUT_SETS = {"lyft_tables": "has the prev", "nuscenes_tables": "No such file"}


@pytest.mark.parametrize("name", REAL_SETS)
def test_real_sets_load_through_their_lines_or_are_named_as_unread(data, check, name):
    checked, (sources, kinds, unread) = check(data / name), REAL_SETS[name]
    assert [one["source"] for one in checked.sets] == sources.split()
    assert sorted(set(checked.kinds) - {"unread"}) == kinds
    assert {path.rpartition("/")[2] for path in checked.unread} == set(unread)
    assert checked.status == bool(kinds or unread)
    for at, one in enumerate(checked.sets):
        if at == 0 or "missing" not in kinds:
            assert sum(1 for _ in checked.pipe(at)) == one["statistics"]["samples"] > 0
            assert next(iter(checked.pipe(at).decode())).fields


@pytest.mark.parametrize("name", CUT_SETS)
def test_real_tables_that_were_cut_name_what_they_lack(data, check, name):
    found = check(data / name).sets[0]
    (error,) = [finding for finding in found["findings"] if finding["kind"] == "missing"]
    assert (found["source"], error["path"].rpartition("/")[2]) == ("nuscenes", "sample_data.json")
    assert CUT_SETS[name] in error["problem"]


def test_no_real_set_is_missing_from_these_tests(data):
    folders = {path.name for path in data.iterdir() if path.is_dir()} - {"exports"}
    folders |= {f"exports/{path.name}" for path in (data / "exports").iterdir()}
    assert folders == REAL_SETS.keys() | CUT_SETS.keys()


def test_the_real_aerial_tiles_load_in_one_line_with_an_id_for_each_colour(data, check):
    checked = check(data / "dubai_aerial")
    (one,), pipe = checked.sets, checked.pipe()
    colors = np.uint8(ast.literal_eval(re.search(r"palette=(\[.*?\])", one["code"])[1]))
    assert len({sample.key for sample in pipe}) == 6
    for sample in pipe.decode():
        with Image.open(sample.path.replace("/images/", "/masks/").replace(".jpg", ".png")) as mask:
            assert np.array_equal(colors[sample.semantic], mask.convert("RGB"))
