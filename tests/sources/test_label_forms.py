"""Labels as .npy files, with colours in hex, and as one mask for each class."""

import tarfile

import numpy as np
import pytest
from PIL import Image
from support import noise, save

import streamseg as ss

IDS = noise(6, 8, high=3)
MASKS = {"*_car.png": 1, "road/*.tif": 2}


def folders(root, **options):
    return ss.sources.segmentation(root / "images", root / "labels", **options)


def maps(source):
    return [sample.semantic.tolist() for sample in source.decode()]


@pytest.fixture
def root(tmp_path):
    save(tmp_path / "images/a.jpg", noise(6, 8, 3))
    (tmp_path / "labels").mkdir()
    return tmp_path


@pytest.mark.parametrize("stored", [IDS, IDS.astype(">i4"), np.asfortranarray(IDS, float), IDS[..., None], IDS > 0])
def test_npy_maps_load_from_folders_and_shards(root, stored):
    np.save(root / "labels/a.npy", stored)
    with tarfile.open(root / "other.tar", "w") as tar:
        tar.add(root / "images/a.jpg", "a.jpg")
        tar.add(root / "labels/a.npy", "a.seg.npy")
    ss.pack(source := folders(root, num_classes=3), root / "packed")
    for one in (
        source,
        ss.sources.shards(root / "packed"),
        ss.sources.shards(root / "other.tar", image="jpg", semantic="seg.npy"),
    ):
        assert maps(one) == [stored.reshape(6, 8).astype(int).tolist()]


def test_npy_files_beside_label_pictures_are_not_labels(root):
    np.save(root / "labels/a.npy", IDS + 1)
    save(root / "labels/a.png", IDS)
    assert maps(folders(root)) == [IDS.tolist()]


@pytest.mark.parametrize(
    ("stored", "words"),
    [(np.eye(4)[IDS], "argmax"), (IDS / 4, "fractions"), (IDS - 1.0, "-1"), (IDS.astype(object), "Python objects")],
)
def test_other_npy_files_are_named(root, stored, words):
    np.save(root / "labels/a.npy", stored)
    with pytest.raises(ss.DataError, match=words):
        maps(folders(root, num_classes=4))


@pytest.mark.parametrize("palette", [["#00ff7F", "0a0b0c", (1, 2, 3)], {"#010203": 2, "#00FF7F": 0, "#0A0B0C": 1}])
def test_hex_colours(root, palette):
    save(root / "labels/a.png", np.uint8([(0, 255, 127), (10, 11, 12), (1, 2, 3)])[IDS])
    assert maps(folders(root, palette=palette)) == [IDS.tolist()]
    with pytest.raises(TypeError, match="rrggbb"):
        folders(root, palette=["#12345"])


@pytest.mark.parametrize(
    "label", [np.uint8([(0, 0, 0), (9, 0, 0), (0, 9, 0)])[IDS], IDS * 40, (IDS > 0) * np.uint8(255)]
)
def test_a_named_source_advises_none_of_the_arguments_that_it_lacks(tmp_path, label):
    save(tmp_path / "images/training/a.jpg", noise(6, 8, 3))
    save(tmp_path / "annotations/training/a.png", label if label.max() != 80 else label * 3)
    with pytest.raises(ss.DataError, match=r"sources\.segmentation") as caught:
        maps(ss.sources.ade20k(tmp_path))
    assert "=" not in caught.value.fix


def test_packed_shards_advise_no_options_and_other_shards_do(root):
    save(root / "labels/a.png", IDS)
    ss.pack(folders(root, num_classes=2), root / "packed")
    with tarfile.open(root / "other.tar", "w") as tar:
        tar.add(root / "images/a.jpg", "a.jpg")
        tar.add(root / "labels/a.png", "a.png")
    with pytest.raises(ss.DataError, match="read the files with a source"):
        maps(ss.sources.shards(root / "packed"))
    with pytest.raises(ss.DataError, match="raise num_classes"):
        maps(ss.sources.shards(root / "other.tar", num_classes=2))


@pytest.fixture
def masks(root):
    save(root / "images/b.jpg", noise(6, 8, 3))
    save(root / "labels/a_car.png", np.uint8([(0, 0, 0), (0, 200, 0)])[(IDS == 1) * 1])
    save(root / "labels/road/a.tif", IDS == 2)
    swapped = Image.fromarray(np.uint8(IDS != 0))
    swapped.putpalette([255, 255, 255, 0, 0, 0])
    save(root / "labels/B_car.PNG", swapped)
    return root


def test_one_mask_for_each_class(masks):
    source, expected = folders(masks, class_masks=MASKS), [IDS.tolist(), np.uint8(IDS == 0).tolist()]
    ss.pack(source, masks / "packed")
    for one in (source, ss.sources.shards(masks / "packed")):
        assert (one.num_classes, maps(one)) == (3, expected)
        assert one.decode().pad(width=9).batch(2)[0].semantic[:, :, 8].unique().tolist() == [255]
    assert not [finding for finding in ss.check(source).findings if finding.severity == "error"]


def test_overlaps_are_never_guessed(masks):
    save(masks / "labels/road/a.tif", IDS > 0)
    with pytest.raises(ss.DataError, match=rf"{(IDS == 1).sum()} of its pixels.*overlap='last'"):
        maps(folders(masks, class_masks=MASKS))
    assert maps(folders(masks, class_masks=MASKS, overlap="last"))[0] == np.uint8([0, 2, 2])[IDS].tolist()
    assert maps(folders(masks, class_masks=MASKS, overlap="ignore"))[0] == np.uint8([0, 255, 2])[IDS].tolist()
    assert (
        maps(folders(masks, class_masks={"*_car.png": 255, "road/*.tif": 1}))[0] == np.uint8([0, 255, 1])[IDS].tolist()
    )


@pytest.mark.parametrize("stray", ["labels/a_tree.png", "labels/c_car.png", "images/c.jpg"])
def test_no_mask_and_no_image_is_left_out_in_silence(masks, stray):
    save(masks / stray, IDS)
    with pytest.warns(ss.DataWarning, match=stray):
        assert len(folders(masks, class_masks=MASKS)) == 2


@pytest.mark.filterwarnings("error")
def test_masks_beside_their_images_and_a_name_that_ends_another(tmp_path):
    save(tmp_path / "a.png", noise(6, 8, 3))
    save(tmp_path / "a_car.png", IDS == 1)
    save(tmp_path / "a_toy_car.png", IDS == 2)
    source = ss.sources.segmentation(tmp_path, tmp_path, class_masks={"*_car.png": 1, "*_toy_car.png": 2})
    assert maps(source) == [IDS.tolist()]


@pytest.mark.parametrize(("mask", "words"), [(IDS, "found several"), (IDS[:3] > 0, "3×8")])
def test_a_wrong_mask_is_named(masks, mask, words):
    save(masks / "labels/a_car.png", mask)
    with pytest.raises(ss.DataError, match=rf"a_car\.png.*{words}"):
        maps(folders(masks, class_masks=MASKS))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"class_masks": {"_car.png": 1}}, "one \\*"),
        ({"class_masks": MASKS | {"*_bus.png": 3}}, "no file fits"),
        ({"class_masks": MASKS, "class_names": ["car", "road"]}, "names 2"),
        ({"class_masks": MASKS, "label_map": {255: 1}}, "leave out"),
        ({"overlap": "last"}, "only to class_masks"),
    ],
)
def test_wrong_arguments(masks, options, words):
    with pytest.raises(ValueError, match=words):
        folders(masks, **options)
