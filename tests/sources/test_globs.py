"""A glob where a source takes a folder."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image
from support import save

import streamseg as ss


def flat(path, value):
    return save(path, np.full((6, 6), value, np.uint8))


def pairs(source):
    return {sample.key: (int(sample.image[0, 0, 0]), int(sample.semantic[0, 0])) for sample in source.decode()}


@pytest.fixture
def tiles(tmp_path):
    """The same names in every folder. An image and its label hold the folder's number."""
    for number in (1, 2, 10):
        for kind in ("images", "masks", "previews"):
            flat(tmp_path / f"set [a]/Tile {number}/{kind}/a.png", 99 if kind == "previews" else number)
    return tmp_path / "set [a]"


EXPECTED = {f"Tile {number}/images/a": (number, number) for number in (1, 2, 10)}


@pytest.mark.parametrize("glob", ["Tile *", "**", "T[h-j]l? *"])
def test_pairs_stay_in_their_folders_under_unique_keys(tiles, glob):
    assert pairs(ss.sources.segmentation(tiles / glob / "images", tiles / glob / "masks")) == EXPECTED
    assert [sample.key for sample in ss.sources.images(tiles / glob / "images")] == [
        f"{k}.png" for k in sorted(EXPECTED)
    ]


def test_in_an_archive_and_in_worker_processes(tiles):
    archive = shutil.make_archive(str(tiles.parent / "all"), "zip", tiles)
    source = ss.sources.segmentation(f"{archive}/Tile */images", f"{archive}/Tile */masks")
    assert pairs(source) == EXPECTED
    assert "Tile */images" in repr(source)
    with source.decode().batch(3).loader(1, executor="processes") as loader:
        assert next(iter(loader)).semantic[:, 0, 0].tolist() == [1, 10, 2]


def test_a_missing_folder_shifts_no_pair(tiles):
    shutil.rmtree(tiles / "Tile 1/masks")
    shutil.rmtree(tiles / "Tile 2/images")
    with pytest.warns(ss.DataWarning) as caught:
        source = ss.sources.segmentation(tiles / "*/images", tiles / "*/masks")
    assert pairs(source) == {"Tile 10/images/a": (10, 10)}
    assert [str(w.message).split(f"{tiles}/")[1].split(";")[0] for w in caught] == [
        "Tile 1/images/a.png",
        "Tile 2/masks/a.png",
    ]


@pytest.mark.parametrize(
    ("image", "label"),
    [("img_*/a.png", "gt/set*/a.png"), ("*.png", "*_mask.png"), ("s*/a.png", "s*/masks/a.png"), ("*/a.png", "*/b.png")],
)
def test_wildcards_decide_the_pairs_wherever_they_stand(tmp_path, image, label):
    for number in (1, 2):
        for name in (image, label):
            flat(tmp_path / name.replace("*", str(number)), number + 10 * (name == image))
    globs = (tmp_path / (name if "b.png" in label else name.removesuffix("/a.png")) for name in (image, label))
    assert list(pairs(ss.sources.segmentation(*globs)).values()) == [(11, 1), (12, 2)]


def test_class_masks_clouds_and_labelme(tiles):
    for number in (1, 2, 10):
        home = tiles / f"Tile {number}"
        flat(home / "classes/road/a.png", 255 * (number == 2))
        for kind, array in (("points", np.full((2, 4), number, np.float32)), ("ids", np.full(2, number))):
            (home / kind).mkdir()
            np.save(home / kind / "a.npy", array)
        shape = {"label": f"c{number:02}", "points": [[0, 0], [4, 4]], "shape_type": "rectangle"}
        (home / "drawn").mkdir()
        (home / "drawn/a.json").write_text(json.dumps({"shapes": [shape], "imagePath": "../Tile 1/images/a.png"}))
    masks = ss.sources.segmentation(tiles / "*/images", tiles / "*/classes", class_masks={"road/*.png": 1})
    assert list(pairs(masks).values()) == [(1, 0), (10, 0), (2, 1)]
    clouds = ss.sources.point_clouds(tiles / "*/points", labels=tiles / "*/ids").decode()
    assert [(s.points[0, 0], s.point_labels[0]) for s in clouds] == [(1, 1), (10, 10), (2, 2)]
    assert len(ss.sources.point_clouds(tiles / "*/points/*.npy")) == 3
    drawn = ss.sources.labelme(tiles / "*/drawn", images=tiles / "*/images").decode()
    assert [(s.image[0, 0, 0], s.instances.labels[0]) for s in drawn] == [(1, 1), (10, 3), (2, 2)]


def test_classes_are_numbered_over_all_matches_and_as_in_training(tmp_path):
    for name in ("day 1/train/cat", "day 2/train/dog", "day 2/val/dog"):
        flat(tmp_path / name / "a.png", 0)
    train, val = (ss.sources.classification(tmp_path / "day *" / split) for split in ("train", "val"))
    assert {sample.key: sample.label for sample in train} == {"day 1/train/cat/a.png": 0, "day 2/train/dog/a.png": 1}
    assert (val.class_names, val[0].label) == (("cat", "dog"), 1)


def test_whole_sets_are_joined_if_their_classes_agree(tiles):
    for number in (1, 2, 10):
        (home := tiles / f"Tile {number}/labels").mkdir()
        (home / "a.txt").write_text(f"{number % 2} 0.5 0.5 0.5 0.5")
        (home / "classes.txt").write_text("car\nbus" if number < 10 else "bus\ncar")
    source = ss.sources.yolo(tiles / "Tile ?")
    assert {s.key: s.instances.labels.tolist() for s in source.decode()} == {"Tile 1/a.png": [1], "Tile 2/a.png": [0]}
    with pytest.raises(ValueError, match="different classes"):
        ss.sources.yolo(tiles / "Tile *")


def test_voc_files_pair_within_their_folders(tiles):
    for number in (1, 2, 10):
        box = f"<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>{min(number, 5)}</xmax><ymax>4</ymax></bndbox>"
        text = f"<annotation><object><name>cat</name>{box}</object></annotation>"
        (tiles / f"Tile {number}/masks/a.xml").write_text(text)
    source = ss.sources.voc_detection(tiles, None, images="*/images", annotations="*/masks").decode()
    assert [(s.image[0, 0, 0], s.instances.boxes[0, 2]) for s in source] == [(1, 1), (10, 5), (2, 2)]


def test_what_cannot_be_paired_is_refused(tiles):
    with pytest.raises(ss.DataError, match="that match, found none"):
        ss.sources.images(tiles / "Part */images")
    with pytest.raises(ss.DataError, match="another number of wildcards"):
        ss.sources.segmentation(tiles / "*/images", tiles / "*/m*")
    with pytest.raises(ss.DataError, match="no image has a label"):
        ss.sources.segmentation(tiles / "*/images", tiles / "Tile 1/masks")


def test_dubais_tiles(data):
    root = data / "dubai_aerial"
    colours = ["#3C1098", "#8429F6", "#6EC1E4", "#FEDD3A", "#E2A929", "#9B9B9B", "#000000"]
    source = ss.sources.segmentation(root / "Tile */images", root / "Tile */masks", palette=colours)
    assert len({sample.key for sample in source}) == len(list(root.glob("Tile */images/*.jpg"))) > 3
    for sample in source.decode():
        mask = Image.open(sample.path.replace("/images/", "/masks/").replace(".jpg", ".png")).convert("RGB")
        assert (np.array(source.palette)[sample.semantic] == np.asarray(mask)).all()
