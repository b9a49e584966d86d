"""What labelling tools add to COCO's format."""

import json

import numpy as np
import pytest
from support import coco_files, rectangle

import streamseg as ss

BRUSH = {"segmentation": {"counts": [105, 10, 9885], "size": [100, 100]}, "bbox": [1, 5, 1, 10], "iscrowd": 1}


def test_cvats_brush_masks_are_objects_and_true_crowds_are_not(tmp_path):
    marks = ({"occluded": True}, {"occluded": False, "is_crowd": True}, None)
    records = [BRUSH | {"attributes": mark} for mark in marks] + [rectangle(1, 1, 5, 5) | {"ignore": 1}]
    sample = coco_files(tmp_path, *records, masks=True).decode()[0]
    assert (sample.instances.ids.tolist(), sample.instances.masks.sum()) == ([10], 10)
    assert sample.meta.dropped == {"crowds": 3}
    with pytest.raises(ss.DataError, match=r"all its objects .* crowd='keep'"):
        coco_files(tmp_path, BRUSH, BRUSH)
    assert len(coco_files(tmp_path, BRUSH, BRUSH, crowd="keep")[0].instances) == 2


@pytest.mark.parametrize("record", [{"bbox": [30, 45, 40, 10]}, rectangle(30, 45, 40, 10)])
def test_a_rotated_box_is_enclosed_and_turns_clockwise(tmp_path, record):
    found = coco_files(tmp_path, record | {"attributes": {"rotation": 30}}, masks=True).decode()[0].instances
    cos, sin = np.sqrt(3) / 2, 0.5
    reach = np.array([20 * cos + 5 * sin, 20 * sin + 5 * cos])
    assert np.allclose(found.boxes, [[*(50 - reach), *(50 + reach)]])
    ys, xs = np.mgrid[:100, :100] - 49.5
    outside = np.maximum(abs(xs * cos + ys * sin) - 20, abs(ys * cos - xs * sin) - 5)
    assert np.array_equal(found.masks[0][abs(outside) > 0.4], (outside < 0)[abs(outside) > 0.4])


@pytest.mark.parametrize(
    "record",
    [
        {"rotation": 20},
        {"bbox": [5, 5, 4, 2, 30]},
        {"attributes": {"rotation": "left"}},
        {"attributes": {"rotation": 10}, "segmentation": [[1, 1, 9, 1, 9, 9]]},
    ],
)
def test_any_other_rotation_is_refused_by_name(tmp_path, record):
    with pytest.raises(ss.DataError, match=r"annotations\[0\].*rotat"):
        coco_files(tmp_path, record)


def test_vast_category_ids_and_images_named_by_address(tmp_path):
    with pytest.raises(ss.DataError, match="contiguous_ids=True"):
        coco_files(tmp_path, {}, categories=(2**40, 7))
    document = json.loads((tmp_path / "a.json").read_text())
    document["images"] = [{"id": 5, "coco_url": "http://host.invalid/train2017/a.png"}]
    (tmp_path / "a.json").write_text(json.dumps(document))
    ss.pack(ss.sources.coco(tmp_path, tmp_path / "a.json", contiguous_ids=True), tmp_path / "shards")
    packed = ss.sources.shards(tmp_path / "shards")
    assert (packed.category_ids, packed.decode()[0].instances.labels.tolist()) == ((7, 2**40), [1])
