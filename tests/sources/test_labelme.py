"""labelme's files, against its own exports and against plain drawing."""

import base64
import io
import json

import numpy as np
import pytest
from PIL import Image
from support import noise, save

import streamseg as ss


def png64(pixels):
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    return base64.b64encode(file.getvalue()).decode()


def figure(label, kind, *points, **more):
    return {"label": label, "shape_type": kind, "points": points, "group_id": None} | more


def drawn(folder, *figures, name="a", has_file=True, **more):
    folder.mkdir(parents=True, exist_ok=True)
    if has_file:
        save(folder / f"{name}.png", noise(30, 40, 3))
    document = {"shapes": figures, "imagePath": f"{name}.png", "imageHeight": 30, "imageWidth": 40} | more
    (folder / f"{name}.json").write_text(json.dumps(document))
    return folder


def area(top, bottom, left, right):
    mask = np.zeros((30, 40), bool)
    mask[top:bottom, left:right] = True
    return mask


BOX = figure("cat", "rectangle", (12, 9), (2, 3))


def test_real_files_agree_with_labelmes_own_exports(data):
    home = data / "exports/labelme"
    names = (home / "data_dataset_voc/class_names.txt").read_text().splitlines()
    ours = ss.sources.labelme(home / "data_annotated", masks=True, semantic=True, class_names=names).decode()
    theirs = ss.sources.coco(home / "data_dataset_coco", home / "data_dataset_coco/annotations.json", masks=True)
    assert len(ours) == 3
    for sample, other in zip(ours, sorted(theirs.decode(), key=lambda sample: sample.key), strict=True):
        assert sample.instances.labels.tolist() == other.instances.labels.tolist()
        assert np.array_equal(sample.instances.masks, other.instances.masks)
        exported = np.asarray(Image.open(home / f"data_dataset_voc/SegmentationClass/{sample.key}.png"))
        assert (sample.semantic == exported).mean() > 0.98  # labelme also fills the pixels under the outline


def test_each_shape_covers_its_pixels(tmp_path):
    patch = noise(6, 9, high=2)
    brush = figure("dog", "mask", (35, 20), (43, 25), mask=png64(patch))
    pipe = ss.sources.labelme(drawn(tmp_path, BOX, figure("ant", "circle", (20, 15), (26, 23)), brush), masks=True)
    found = pipe.decode()[0].instances
    assert (pipe.class_names, found.labels.tolist()) == (("_background_", "ant", "cat", "dog"), [2, 1, 3])
    assert np.allclose(found.boxes, [[2, 3, 12, 9], [10, 5, 30, 25], [35, 20, 40, 26]])
    assert np.array_equal(found.masks[0], area(3, 9, 2, 12))
    ys, xs = np.mgrid[:30, :40] + 0.5
    distance = np.hypot(xs - 20, ys - 15)
    assert np.array_equal(found.masks[1][abs(distance - 10) > 0.3], (distance < 10)[abs(distance - 10) > 0.3])
    assert np.array_equal(found.masks[2][20:26, 35:], patch[:, :5])
    assert found.masks[2].sum() == patch[:, :5].sum()
    assert np.array_equal(pipe[0].instances.boxes, found.boxes)


def test_a_group_is_one_object_and_later_shapes_cover_earlier_ones(tmp_path):
    brush = figure("cat", "mask", (10, 5), (29, 7), mask=png64(np.ones((3, 20), np.uint8)), group_id=4)
    shapes = [BOX | {"group_id": 4}, figure("dog", "rectangle", (8, 0), (20, 20), group_id=4), brush]
    shapes += [figure("__ignore__", "rectangle", (0, 0), (4, 4)), figure("cat", "line", (0, 0), (5, 5))]
    with pytest.raises(ss.DataError, match=r"a\.json: shapes\[4\] is a 'line'.*other_shapes='drop'"):
        ss.sources.labelme(drawn(tmp_path, *shapes))
    sample = ss.sources.labelme(tmp_path, masks=True, semantic=True, other_shapes="drop").decode()[0]
    assert sample.instances.boxes.tolist() == [[2, 3, 30, 9], [8, 0, 20, 20]]
    assert np.array_equal(sample.instances.masks[0], area(3, 9, 2, 12) | area(5, 8, 10, 30))
    expected = area(3, 9, 2, 12).astype(int)
    expected[:20, 8:20], expected[5:8, 10:30], expected[:4, :4] = 2, 1, 255
    assert np.array_equal(sample.semantic, expected)
    assert sample.meta.dropped == {"other_shapes": 1, "ignored_shapes": 1}


def test_images_are_found_wherever_they_lie_and_pack(tmp_path):
    root, pixels = tmp_path / "set", noise(30, 40, 3, seed=1)
    drawn(root, BOX, name="embedded", has_file=False, imageData=png64(pixels))
    drawn(root, BOX, name="far", has_file=False, imagePath="..\\photos\\x.png")
    drawn(root, name="renamed", imagePath="old.png")
    save(tmp_path / "photos/x.png", pixels)
    pipe = ss.sources.labelme(root, masks=True, semantic=True)
    assert [np.array_equal(sample.image, pixels) for sample in pipe.decode()] == [True, True, False]
    ss.pack(pipe, tmp_path / "shards")
    packed = ss.sources.shards(tmp_path / "shards")
    assert (packed.class_names, len(packed.filter(lambda sample: len(sample.instances)))) == (pipe.class_names, 2)
    for ours, stored in zip(pipe.decode(), sorted(packed.decode(), key=lambda sample: sample.key), strict=True):
        assert np.array_equal(ours.image, stored.image)
        assert np.array_equal(ours.semantic, stored.semantic)
        assert np.array_equal(ours.instances.masks, stored.instances.masks)


def test_splits_share_their_class_ids_and_stray_files_are_named(tmp_path):
    drawn(tmp_path / "train", BOX | {"label": "ant"}, BOX)
    save(drawn(tmp_path / "val", BOX) / "new.png", noise(4, 4))
    (tmp_path / "val/notes.json").write_text("[]")
    with pytest.warns(ss.DataWarning, match=r"new\.png|notes\.json") as caught:
        assert ss.sources.labelme(tmp_path / "val")[0].instances.labels.tolist() == [2]
    assert len(caught) == 2
    with pytest.raises(ValueError, match="'_background_' first"):
        ss.sources.labelme(tmp_path / "train", semantic=True, class_names=["ant", "cat"])


@pytest.mark.parametrize(
    ("shapes", "more", "words"),
    [
        ([figure("cat", "circle", (1, 1))], {}, "circle of 1 points"),
        ([BOX | {"label": " "}], {}, "no label"),
        ([BOX, BOX | {"label": "Cat"}], {}, "'cat', and .* 'Cat'"),
        ([BOX | {"points": [[1, 1], [1e9, 2]]}], {}, r"shapes\[0\]\.points"),
        ([BOX], {"imageWidth": 80}, "30×40.*30×80"),
        ([BOX], {"has_file": False}, "does not exist.*images="),
    ],
)
def test_a_bad_file_is_named(tmp_path, shapes, more, words):
    with pytest.raises(ss.DataError, match=words):
        ss.sources.labelme(drawn(tmp_path, *shapes, **more)).decode()[0]
