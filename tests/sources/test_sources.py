import os
import shutil
import unicodedata

import numpy as np
import pytest
from PIL import Image
from support import noise, save

import streamseg as ss


def write(folder, *names):
    """Give each file a pixel value of its own, so that wrong pairs show."""
    for value, name in enumerate(names):
        save(folder / name, np.full((2, 2), value, np.uint8), format="PNG")


def pairs(pipe):
    return {sample.key: (int(sample.image[0, 0, 0]), int(sample.semantic[0, 0])) for sample in pipe.decode()}


def test_a_single_scene_is_given_as_its_files(tmp_path):
    pixels, mask = noise(6, 8, 3), noise(6, 8, high=2)
    image, label = save(tmp_path / "scene.v1.tif", pixels), save(tmp_path / "drawn/mask.png", mask * 255)
    (alone,), (sample,) = (
        ss.sources.images(image).decode(),
        ss.sources.segmentation(image, label, label_map={255: 1}).decode(),
    )
    assert (alone.key, sample.key) == ("scene.v1.tif", "scene.v1")
    assert np.array_equal(alone.image, pixels)
    assert np.array_equal(sample.image, pixels)
    assert np.array_equal(sample.semantic, mask)
    with pytest.raises(ss.DataError, match="no value but 0 and 255"):
        ss.sources.segmentation(image, label).decode()[0]
    with pytest.raises(ValueError, match="take no suffixes"):
        ss.sources.segmentation(image, label, label_suffix=".png")


def source(folder, **options):
    return ss.sources.segmentation(folder / "images", folder / "labels", **options)


def keys(pipe):
    return [sample.key for sample in pipe]


def test_dotted_names_pair_rightly_junk_is_skipped_and_orphans_are_reported(tmp_path):
    write(
        tmp_path / "images", "a.v1.jpg", "a.v2.jpg", "b.JPG", "deep/b.jpeg", "lonely.jpg", "._a.jpg", "__MACOSX/c.jpg"
    )
    write(tmp_path / "labels", "a.v1.png", "a.v2.png", "b.png", "deep/b.PNG", "unused.png", ".DS_Store", "Thumbs.db")
    with pytest.warns(ss.DataWarning) as caught:
        pipe = source(tmp_path)
    assert pairs(pipe) == {"a.v1": (0, 0), "a.v2": (1, 1), "b": (2, 2), "deep/b": (3, 3)}
    assert ["lonely.jpg" in str(caught[0].message), "unused.png" in str(caught[1].message)] == [True, True]
    assert caught[0].filename == __file__
    assert len(source(tmp_path, orphans="ignore")) == 4
    with pytest.raises(ss.DataError, match=r"lonely\.jpg"):
        source(tmp_path, orphans="error")


def test_names_pair_across_case_and_unicode_form_but_never_share_a_label(tmp_path):
    write(tmp_path / "images", "IMG_1.jpg", unicodedata.normalize("NFD", "é.jpg"), "x.jpg", "X.jpg")
    write(tmp_path / "labels", "img_1.png", "é.png", "x.png")
    assert sorted(pairs(source(tmp_path, orphans="ignore")).values()) == [(0, 0), (1, 1), (2, 2)]
    write(tmp_path / "images", "Img_1.jpg")
    with pytest.raises(ss.DataError, match="both"):
        source(tmp_path, orphans="ignore")


def test_two_candidates_for_one_name_are_an_error(tmp_path):
    write(tmp_path, "images/a.jpg", "labels/a.png", "labels/a.bmp")
    with pytest.raises(ss.DataError, match="label_suffix="):
        source(tmp_path)
    assert pairs(source(tmp_path, label_suffix="bmp")) == {"a": (0, 2)}


@pytest.mark.parametrize(
    ("image", "label", "options"),
    [
        ("a.png", "a_mask.png", {"label_suffix": "_mask.png"}),
        ("a_rgb.png", "a.png", {"image_suffix": "_rgb.png"}),
        ("a.jpg", "a.png", {"label_suffix": ".png"}),
        ("a.jpg", "a.png", {"image_suffix": ".jpg"}),
    ],
)
def test_images_and_labels_may_share_a_folder(tmp_path, image, label, options):
    write(tmp_path, image, label)
    assert pairs(ss.sources.segmentation(tmp_path, tmp_path, **options)) == {"a": (0, 1)}


def test_labels_may_lie_in_a_subfolder_of_the_images(tmp_path):
    write(tmp_path, "a.png", "masks/a.png")
    assert pairs(ss.sources.segmentation(tmp_path, tmp_path / "masks")) == {"a": (0, 1)}


@pytest.mark.parametrize(
    "text",
    [
        b"sub/my b\na\n",
        b"\xef\xbb\xbfsub/my b\r\n\r\n a \r\n",
        b"sub\\my b.JPG\r./a.jpg",
        b'# training\n"SUB/MY B"\n/data/images/a.jpg\n',
        "sub/my b\r\na".encode("utf-16"),
    ],
)
def test_split_files_as_people_save_them(tmp_path, text):
    write(tmp_path, "images/a.jpg", "images/sub/my b.jpg", "images/c.jpg", "labels/a.png", "labels/sub/my b.png")
    (tmp_path / "split.txt").write_bytes(text)
    assert keys(source(tmp_path, split=tmp_path / "split.txt")) == ["sub/my b", "a"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"a\nb\n", "line 2 names 'b'.*no such image"),
        (b"c", "no such label"),
        (b"\n", "found none"),
        (b"a\n\xe9", "UTF-8"),
    ],
)
def test_bad_split_files(tmp_path, text, message):
    write(tmp_path, "images/a.jpg", "images/c.jpg", "labels/a.png")
    (tmp_path / "split.txt").write_bytes(text)
    with pytest.raises(ss.DataError, match=rf"split\.txt.*{message}"):
        source(tmp_path, split=tmp_path / "split.txt")


def test_missing_empty_and_mismatched_folders_are_named(tmp_path):
    for make in (ss.sources.images, ss.sources.files, ss.sources.ade20k, ss.sources.cityscapes, ss.sources.voc):
        with pytest.raises(ss.DataError, match="nowhere: expected a folder"):
            make(tmp_path / "nowhere")
        with pytest.raises(ss.DataError, match="expected") as caught:
            make(tmp_path)
        assert caught.value.path == str(tmp_path)
    write(tmp_path, "images/a.jpg", "labels/a_gt.png")
    with pytest.raises(ss.DataError, match=r"a_gt\.png.*label_suffix="):
        source(tmp_path)


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [("*.png", ["a.PNG", "x/b.png", "x/y/c.png"]), ("x/*.png", ["x/b.png"]), ("x/**/*.png", ["x/b.png", "x/y/c.png"])],
)
def test_file_patterns(tmp_path, pattern, expected):
    write(tmp_path, "a.PNG", "x/b.png", "x/y/c.png", "x/d.txt")
    assert keys(ss.sources.files(tmp_path, pattern)) == expected


def test_links_are_followed_but_not_in_circles_and_odd_files_cannot_hang(tmp_path):
    write(tmp_path, "real/a.png", "root/b.png")
    (tmp_path / "root/link").symlink_to(tmp_path / "real")
    (tmp_path / "root/loop").symlink_to(tmp_path / "root")
    (tmp_path / "root/gone.png").symlink_to(tmp_path / "nothing")
    os.mkfifo(tmp_path / "root/pipe.png")
    pipe = ss.sources.images(tmp_path / "root")
    assert keys(pipe) == ["b.png", "gone.png", "link/a.png", "pipe.png"]
    for index, message in ((1, "link to a missing file"), (3, "expected a file")):
        with pytest.raises(ss.DataError, match=message):
            pipe.decode()[index]


def test_a_file_name_cannot_steer_the_terminal(tmp_path):
    (tmp_path / "\x1b[2Ja.png").write_bytes(b"")
    with pytest.raises(ss.DataError, match=r"\\x1b\[2Ja\.png") as caught:
        ss.sources.images(tmp_path).decode()[0]
    assert os.path.exists(caught.value.path)


def test_keys_draws_and_state_do_not_depend_on_where_the_set_is(shapes, shapes_folder, tmp_path):
    moved = source(shutil.copytree(shapes_folder, tmp_path / "moved"))
    here, there = (pipe.shuffle().decode().random_crop(height=9, width=9) for pipe in (shapes, moved))
    assert np.array_equal(here[3].image, there[3].image)
    assert here.loader().state_dict() == there.loader().state_dict()


def test_samples_checks_its_items():
    with pytest.raises(ValueError, match="2 samples are named 'a'"):
        ss.sources.samples([ss.Sample("a"), ss.Sample("a")])
    with pytest.raises(TypeError, match="item 0 is a ndarray"):
        ss.sources.samples([noise(2, 2)])


def test_ade20k(data):
    pipe = ss.sources.ade20k(data / "ade20k", "val")
    assert (len(pipe), len(ss.sources.ade20k(data / "ade20k")), pipe.num_classes) == (24, 6, 150)
    official = [line.split("\t")[4] for line in (data / "ade20k/objectInfo150.txt").read_text().splitlines()[1:]]
    assert all(name in synonyms for name, synonyms in zip(pipe.class_names, official, strict=True))
    for sample in pipe.decode():
        stored = np.asarray(Image.open(data / "ade20k/annotations/validation" / f"{sample.key}.png"))
        assert np.array_equal(sample.semantic, np.where(stored == 0, 255, stored - 1))
    with pytest.raises(ss.DataError, match="found training, validation"):
        ss.sources.ade20k(data / "ade20k", "tain")


def test_cityscapes_ids_become_the_official_train_ids(data, tmp_path):
    (official,) = (data / "cityscapes_small").rglob("*_labelTrainIds.png")
    pipe = ss.sources.cityscapes(data / "cityscapes_small", "val").decode()
    # The two files were scaled down separately, so a few edge pixels differ.
    assert (pipe[0].semantic == np.asarray(Image.open(official))).mean() > 0.997
    shutil.copytree(data / "cityscapes_small", tmp_path / "converted", ignore=shutil.ignore_patterns("*_labelIds.png"))
    assert np.array_equal(
        ss.sources.cityscapes(tmp_path / "converted", "val").decode()[0].semantic, Image.open(official)
    )


def test_cityscapes_table_and_test_split(tmp_path):
    for split in ("train", "test"):
        save(tmp_path / f"leftImg8bit/{split}/ulm/a_leftImg8bit.png", noise(1, 34, 3))
    save(tmp_path / "gtFine/train/ulm/a_gtFine_labelIds.png", np.arange(34, dtype=np.uint8)[None])
    ids = ss.sources.cityscapes(tmp_path).decode()[0].semantic[0]
    assert np.flatnonzero(ids != 255).tolist() == [7, 8, 11, 12, 13, 17, *range(19, 29), 31, 32, 33]
    assert ids[ids != 255].tolist() == list(range(19))
    assert ss.sources.cityscapes(tmp_path, "test").decode()[0].semantic is None


@pytest.mark.parametrize(
    ("name", "split", "crop"),
    [("ade20k", "training", (512, 512)), ("cityscapes", "train", (512, 1024)), ("voc", "trainval", (512, 512))],
)
def test_recipes_on_real_files(data, name, split, crop):
    pipe = getattr(ss.sources, name)(data / name, split)
    train, test = (getattr(ss.recipes, f"{name}_{kind}") for kind in ("train", "test"))
    for batch in train(pipe).batch(2):
        assert batch.images.tensors.shape == (2, 3, *crop)
        assert batch.semantic[batch.semantic != 255].max() < pipe.num_classes
    batch = test(pipe.decode()).batch(1)[0]
    assert min(batch.meta[0].img_shape) == (1024 if name == "cityscapes" else 512)
    assert np.array_equal(batch.original_semantic[0], pipe.decode()[0].semantic)


def test_a_split_line_that_names_another_folders_file_is_refused(tmp_path):
    write(tmp_path, "images/a.png", "labels/a.png", "val/images/a.png")
    (tmp_path / "val.txt").write_text(str(tmp_path / "val/images/a.png"))
    with pytest.raises(ss.DataError, match="which is not in"):
        source(tmp_path, split=tmp_path / "val.txt")


@pytest.mark.parametrize("names", [{"x", "y", "z"}, {"x": 2, "y": 1, "z": 0}, "xyz", ["x", "y", 3]])
@pytest.mark.parametrize(
    "source",
    [
        lambda folder, names: ss.sources.segmentation(folder, folder, class_names=names),
        lambda folder, names: ss.sources.voc_detection(folder, class_names=names),
        lambda folder, names: ss.sources.kitti(folder, class_names=names),
        lambda folder, names: ss.sources.point_clouds(folder, columns=names),
    ],
)
def test_names_whose_order_could_not_be_trusted_are_refused(tmp_path, source, names):
    with pytest.raises(TypeError, match="must be a list of names"):
        source(tmp_path, names)
