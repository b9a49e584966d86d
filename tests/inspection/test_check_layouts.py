"""The lines that `check` prints load a set with its labels, and a finding names each file that they leave out."""

import json
import os
import shutil
from contextlib import suppress

import numpy as np
import pytest
from PIL import Image
from scenes import box, geotiff, outlines, polygon
from support import coco_files, noise, rectangle, save
from volumes import scans

import streamseg as ss
from streamseg._cli.main import main
from streamseg._inspection.layouts import recognise

pytestmark = pytest.mark.filterwarnings("ignore::streamseg.DataWarning")

IDS = np.repeat(np.uint8([0, 1, 2]), 8)[:, None].repeat(32, 1)
COLORS = np.uint8([(0, 0, 0), (200, 9, 9), (9, 9, 200)])
NAMES = ("ground", "roof", "pond")


def write(root, *names, text="?"):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text, "utf-8")


def photos(root, *names):
    for name in names:
        save(root / name, noise(24, 32, 3))


def pairs(root, image="images/{}.jpg", label="masks/{}.png", keys="ab", pixels=IDS):
    for key in keys:
        photos(root, image.format(key))
        save(root / label.format(key), pixels)
    return root


def clouds(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        np.save(root / name, np.random.default_rng(0).random((50, 4), np.float32))


def has_ids(pipe, expected=IDS):
    return all(np.array_equal(sample.semantic, expected) for sample in pipe.decode())


def yolo_set(root):
    photos(root, "images/train/a.jpg")
    write(root, "labels/train/a.txt", text="0 .5 .5 .5 .5")
    write(root, "data.yaml", text="train: images/train\nnames: [cat]")


def room_set(root):
    for number, split in enumerate(("train", "val")):
        (root / split / "hall").mkdir(parents=True)
        np.save(root / split / "hall/coord.npy", np.random.default_rng(number).random((50, 3), np.float32))
        np.save(root / split / "hall/segment.npy", np.arange(50) % 3)


def voc_set(root):
    pairs(root, "JPEGImages/{}.jpg", "SegmentationClass/{}.png")
    for split, text in {"train": "a", "val": "b", "trainval": "a\nb"}.items():
        write(root, f"ImageSets/Segmentation/{split}.txt", text=text)


def table_set(root):
    photos(root, "x/a.jpg")
    write(root, "rows.csv", text="image,label\nx/a.jpg,cat")


def aerial_set(root, images=("images/{}.tif",), label="labels/{}.geojson", keys=("a1", "a2")):
    for key in keys:
        for image in images:
            geotiff(root / image.format(key), noise(24, 32, high=999, dtype=np.uint16))
        if label.endswith(".tif"):
            geotiff(root / label.format(key), IDS)
        else:
            outlines(root / label.format(key), (polygon(box(0, 8, 32, 16)), "a"), (polygon(box(0, 16, 32, 24)), "b"))


@pytest.mark.parametrize(
    ("images", "label", "bands"),
    [
        (["{}.tif"], "{}.geojson", 1),
        (["images/{}.tif"], "buildings.geojson", 1),
        (["train/images/{}.tif"], "train/labels/{}_buildings.geojson", 1),
        (["images/train/{}.tif"], "labels/train/{}.geojson", 1),
        (["RGB-PanSharpen/RGB_AOI_2_{}.tif"], "geojson/buildings/buildings_AOI_2_{}.geojson", 1),
        (["images/{}_B2.tif", "images/{}_B8A.tif", "images/{}_B11.tif"], "labels/{}.geojson", 3),
        (["images/{}_red.tif", "images/{}_nir.tif"], "labels/{}.tif", 2),
    ],
)
def test_aerial_sets(tmp_path, check, images, label, bands):
    aerial_set(tmp_path, images, label)
    checked = check(tmp_path)
    assert (checked.kinds, len(checked.sets), len(checked.pipe())) == ([], 1, 2)
    assert has_ids(checked.pipe())
    assert checked.pipe().decode()[0].image.shape[2] == bands


CLEAN = {
    "aerial": aerial_set,
    "pairs": pairs,
    "yolo": yolo_set,
    "voc": voc_set,
    "table": table_set,
    "coco": lambda root: coco_files(root, rectangle(1, 1, 8, 8)),
    "classes": lambda root: photos(root, "cat/1.jpg", "dog/1.jpg"),
    "clouds": lambda root: clouds(root, "day/1.npy", "night/1.npy"),
    "rooms": room_set,
    "volumes": scans,
    "shards": lambda root: ss.pack(ss.sources.samples([ss.Sample("a", image=noise(4, 4, 3))]), root),
}


@pytest.mark.parametrize("kind", CLEAN)
def test_documents_pass_and_any_other_file_fails_a_strict_check_until_it_is_allowed(tmp_path, check, kind):
    CLEAN[kind](root := tmp_path / "set")
    write(root, "README.roboflow.txt", "LICENSE", "notes.md", "convert.py", ".DS_Store")
    clean = check(root)
    assert (clean.status, clean.kinds, len(clean.sets) > 0) == (0, [], True)
    write(root, "license_plates.mat")
    assert (check(root).status, list(check(root).unread)) == (1, ["license_plates.mat"])
    assert main(["check", str(root), "--strict", "--allow-unread", "*.json"]) == 1
    assert main(["check", str(root), "--strict", "--allow-unread", "*.mat"]) == main(["check", str(root)]) == 0


@pytest.mark.parametrize("seed", range(12))
def test_a_file_added_anywhere_is_loaded_or_named(tmp_path, check, seed):
    rng = np.random.default_rng(seed)
    CLEAN[list(CLEAN)[seed % 6]](tmp_path)
    folder = rng.choice([tmp_path / "new/er", *sorted(path for path in tmp_path.rglob("*") if path.is_dir())])
    write(folder, name := rng.choice(["a", "stray"]) + rng.choice([".xml", ".json", ".npz", ".geojson", ""]))
    assert list(check(tmp_path).unread) == [str((folder / name).relative_to(tmp_path))]


def test_labels_that_the_source_passes_over_for_others_are_unread(tmp_path, check):
    yolo_set(tmp_path)
    write(tmp_path, "images/train/a.txt", "labels/val/b.txt", text="0 .5 .5 .1 .1")
    assert sorted(check(tmp_path).unread) == ["images/train/a.txt", "labels/val/b.txt"]


def test_files_in_many_folders_are_one_short_finding(tmp_path, check):
    write(pairs(tmp_path), *(f"extra/{n}/{n}.pkl" for n in range(300)), *(f"raw/scan.{n:04}" for n in range(50)))
    assert check(tmp_path).unread == {
        "extra": "no printed line loads 300 .pkl files in it: 0/0.pkl, 1/1.pkl, 10/10.pkl and 297 more",
        "raw": "no printed line loads 50 files in it: scan.0000, scan.0001, scan.0002 and 47 more",
    }
    assert check(tmp_path, "--allow-unread", "extra/*", "--allow-unread", "scan.*").status == 0


def test_other_splits_are_accounted_for_and_so_are_both_named_folders(tmp_path, check):
    for split in ("train", "val"):
        pairs(tmp_path / split)
    assert check(tmp_path, "--split", "val").status == 0
    write(tmp_path, "val/masks/a.json")
    assert list(check(tmp_path, "--split", "val").unread) == ["val/masks/a.json"]
    assert check(tmp_path / "val/images", "--labels", tmp_path / "val/masks").kinds == ["unread"]


def test_archives_and_stores_are_accounted_for(tmp_path, check):
    store = pytest.importorskip("fsspec").filesystem("memory")
    yolo_set(root := tmp_path / "set")
    write(root, "boxes.mat")
    store.put(str(root), "/check-unread", recursive=True)
    for path in ("memory://check-unread", shutil.make_archive(str(root), "zip", root)):
        assert [name.rpartition("/")[2] for name in check(path).unread] == ["boxes.mat"]


@pytest.mark.parametrize(
    ("image", "label"),
    [
        ("{split}/{{}}_sat.jpg", "{split}/{{}}_truth.png"),
        ("data/{split}/{{}}.jpg", "data/{split}/{{}}.png"),
        ("{split}_frames/{{}}.jpg", "{split}_answers/{{}}.png"),
        ("{split}/rgb/{{}}_0000.png", "{split}/Ground Truth/{{}}.png"),
        ("photos/{split}/{{}}.jpg", "painted/{split}/{{}}-L.png"),
    ],
)
def test_label_maps_under_any_names_are_paired_within_their_split(tmp_path, check, image, label):
    for split, keys in (("train", "abc"), ("val", "ab")):
        pairs(tmp_path, image.format(split=split), label.format(split=split), keys)
    checked = check(tmp_path)
    assert (checked.status, checked.sizes) == (0, [("segmentation", "train", 3), ("segmentation", "val", 2)])
    assert has_ids(checked.pipe(0))
    assert has_ids(checked.pipe(1))


def test_plain_splits_stay_apart_and_a_test_split_needs_no_labels(tmp_path, check):
    photos(tmp_path, "a/train/1.jpg", "a/train/2.jpg", "a/val/1.jpg", "b/test/images/1.jpg", "b/val/images/1.jpg")
    assert check(tmp_path / "a").sizes == [("images", "train", 2), ("images", "val", 1)]
    pairs(tmp_path / "b/train")
    checked = check(tmp_path / "b")
    assert checked.sizes == [("segmentation", "train", 2), ("images", "test", 1)]
    assert list(checked.unread) == ["val/images/1.jpg"]


@pytest.mark.parametrize("names", [("train2017", "val2017"), ("seg_train", "seg_test"), ("Train Set", "Eval Set")])
def test_folders_that_differ_only_in_a_splits_word_stay_apart(tmp_path, check, names):
    for name in names:
        pairs(tmp_path / "inner", f"images/{name}/{{}}.jpg", f"masks/{name}/{{}}.png")
        pairs(tmp_path / "outer" / name)
        photos(tmp_path, *(f"classes/{name}/{name}/{kind}/1.jpg" for kind in ("cat", "dog")))
        photos(tmp_path, f"plain/{name}/1.jpg", f"plain/{name}/2.jpg", f"xml/{name}/1.jpg", f"xml/{name}/2.jpg")
        write(tmp_path, f"xml/{name}/1.xml", f"xml/{name}/2.xml", text=xml_of("roof"))
        clouds(tmp_path, f"clouds/points/{name}/1.npy", f"clouds/points/{name}/2.npy")
        (tmp_path / f"clouds/labels/{name}").mkdir(parents=True)
        for key in "12":
            np.save(tmp_path / f"clouds/labels/{name}/{key}.npy", np.zeros(50, np.uint8))
    write(tmp_path, "outer/classes.txt", text="\n".join(NAMES))
    sources = {"inner": "segmentation", "outer": "segmentation", "classes": "classification", "plain": "images"}
    for folder, source in (sources | {"xml": "voc_detection", "clouds": "point_clouds"}).items():
        checked = check(tmp_path / folder)
        assert (checked.kinds, checked.sizes) == ([], [(source, name.lower(), 2) for name in names])
    assert check(tmp_path / "inner", "--split", "train").sizes == [("segmentation", names[0].lower(), 2)]


def test_classes_with_a_splits_word_and_folders_of_labels_are_no_splits(tmp_path, check):
    photos(tmp_path / "a", "bullet_train/1.jpg", "test_tube/1.jpg", "train/1.jpg")
    assert check(tmp_path / "a").sizes == [("classification", "", 3)]
    photos(tmp_path / "b", "train_images/1.jpg", "val_images/1.jpg")
    write(tmp_path / "b", "train_labels/1.txt", "val_labels/1.txt", text="10 20 30 40 50")
    checked = check(tmp_path / "b")
    assert ([size[0] for size in checked.sizes], len(checked.unread)) == (["images"] * 2, 2)


@pytest.mark.parametrize(
    ("name", "head", "line"),
    [
        ("{}.txt", "", "{0}"),
        ("ImageSets/Segmentation/{}.txt", "", "{0}.jpg"),
        ("{}.csv", "image,mask\n", "images/{0}.jpg,masks/{0}.png"),
    ],
)
def test_lists_and_tables_part_one_pair_of_folders_into_splits(tmp_path, check, name, head, line):
    write(pairs(tmp_path, keys="abc"), "classes.txt", text="\n".join(NAMES))
    for split, keys in (("train", "ac"), ("val", "b")):
        write(tmp_path, name.format(split), text=head + "\n".join(map(line.format, keys)))
    checked = check(tmp_path)
    assert (checked.status, [size[1:] for size in checked.sizes]) == (0, [("train", 2), ("val", 1)])
    assert (checked.pipe(1)[0].path, checked.pipe(1).class_names) == (str(tmp_path / "images/b.jpg"), NAMES)


def test_a_list_of_other_things_is_no_split(tmp_path, check):
    write(pairs(tmp_path), "train.txt", text="epoch 1: 0.5")
    checked = check(tmp_path)
    assert (checked.sizes, list(checked.unread)) == ([("segmentation", "", 2)], ["train.txt"])


def test_a_line_that_mixes_splits_is_named(tmp_path, check):
    pairs(tmp_path, "images/city/train/{}.jpg", "masks/city/train/{}.png")
    assert check(tmp_path).kinds == []
    pairs(tmp_path, "images/city/val/{}.jpg", "masks/city/val/{}.png")
    assert check(tmp_path).kinds == ["mixed_splits"]


def test_a_split_without_labels_is_read_also_when_options_describe_the_labels(tmp_path, check):
    pairs(tmp_path / "train")
    write(tmp_path, "test/images/a.jpg")
    assert check(tmp_path, "--num-classes", 3).kinds == ["unreadable"]


def test_a_table_that_is_read_only_for_its_classes_does_not_pass(tmp_path, check):
    photos(tmp_path, "a.jpg")
    write(tmp_path, "val.csv", text="image,label\na.jpg,cat")
    write(tmp_path, "train.csv", text="image,label\ngone.jpg,cat")
    assert check(tmp_path).kinds == ["missing"]


@pytest.mark.parametrize("columns", ["xmin,ymin,xmax,ymax", "X1,Y1,X2,Y2", "bbox_x,bbox_y,bbox_width,bbox_height"])
def test_a_table_of_boxes_gives_no_classes_of_whole_images(tmp_path, check, columns):
    photos(tmp_path, "a.jpg")
    write(tmp_path, "rows.csv", text=f"filename,class,{columns}\na.jpg,cat,1,1,5,5")
    assert (check(tmp_path).sizes, list(check(tmp_path).unread)) == ([("images", "", 1)], ["rows.csv"])


def test_classes_that_share_file_names_or_sound_like_labels_stay_classes(tmp_path, check):
    photos(tmp_path, *(f"{name}/{n}.png" for name in ("bare", "with_mask") for n in range(3)))
    assert (check(tmp_path).status, check(tmp_path).sizes) == (0, [("classification", "", 6)])


def test_label_maps_that_fit_no_image_are_no_class_and_no_samples(tmp_path, check):
    checked = check(pairs(tmp_path / "a", "scenes/scene_{}.jpg", "road_labels/{}.png"))
    assert (checked.sizes, list(checked.unread)) == ([("images", "", 2)], ["road_labels"])
    checked = check(pairs(tmp_path / "b", "scene{}.png", "map{}.png"))
    assert ["mapa.png, mapb.png" in problem for problem in checked.unread.values()] == [True]


def test_numbered_files_are_not_paired_with_their_neighbours(tmp_path, check):
    photos(tmp_path, "images/x_1.jpg")
    save(tmp_path / "masks/x_2.png", IDS)
    assert check(tmp_path).sizes == [("segmentation", "", 0)]


def test_box_files_are_no_clouds(tmp_path, check):
    for run in ("run1", "run2"):
        clouds(tmp_path, f"a/{run}/sweeps/0.npy", f"a/{run}/gt_boxes/0.npy", f"b/{run}.npy")
        write(tmp_path, f"a/{run}/poses/0.txt", f"b/{run}.txt", text="1 2 3 4\n5 6 7 8")
    checked = check(tmp_path / "a")
    assert (checked.sizes, len(checked.unread)) == ([("point_clouds", "", 2)], 4)
    assert [sample.key for sample in checked.pipe()] == ["run1/0.npy", "run2/0.npy"]
    assert ["run1.txt, run2.txt" in problem for problem in check(tmp_path / "b").unread.values()] == [True]


@pytest.mark.parametrize("pattern", ["masks/{key}-{name}.png", "masks/{name}/{key}.png"])
def test_one_mask_for_each_class_is_one_label_map(tmp_path, check, pattern):
    for name in NAMES[1:]:
        pairs(tmp_path, label=pattern.format(key="{}", name=name), pixels=(NAMES.index(name) == IDS) * np.uint8(255))
    checked = check(tmp_path)
    assert (checked.status, checked.pipe().class_names) == (0, ("background", "pond", "roof"))
    assert has_ids(checked.pipe(), np.uint8([0, 2, 1])[IDS])
    write(tmp_path, "classes.txt", text="\n".join(NAMES))
    assert (check(tmp_path).status, has_ids(check(tmp_path).pipe())) == (0, True)


def test_of_two_kinds_of_label_map_one_is_unread(tmp_path, check):
    checked = check(pairs(pairs(tmp_path, label="masks/{}_ids.png"), label="masks/{}_parts.png"))
    assert (checked.kinds, has_ids(checked.pipe())) == (["unread"], True)


def test_arrays_are_label_maps_only_if_they_look_it(tmp_path, check):
    photos(tmp_path, "images/a.jpg", "images/b.jpg")
    clouds(tmp_path, "labels/a.npy")
    assert list(check(tmp_path).unread) == ["labels/a.npy"]
    for key in "ab":
        np.save(tmp_path / f"labels/{key}.npy", IDS.astype(np.int64))
    assert (check(tmp_path).status, has_ids(check(tmp_path).pipe())) == (0, True)


def test_numbers_in_names_are_no_ids(tmp_path, check):
    write(pairs(tmp_path), "classes.txt", text="30 slow\n50 town\n80 fast")
    assert check(tmp_path).pipe().class_names == ("30 slow", "50 town", "80 fast")


def xml_of(name):
    box = "<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>8</xmax><ymax>6</ymax></bndbox>"
    return f"<annotation><object><name>{name}</name>{box}</object></annotation>"


def json_of(name):
    return json.dumps({"shapes": [{"label": name, "points": [[0, 0], [8, 6]], "shape_type": "rectangle"}]})


def txt_of(name):
    return f"{NAMES.index(name)} .125 0.125 .25 2.5e-1\n"


@pytest.mark.parametrize("is_listed", [False, True])
@pytest.mark.parametrize(
    ("image", "label", "text_of"),
    [
        ("{split}/{key}.jpg", "{split}/{key}.xml", xml_of),
        ("img/{split}/{key}.jpg", "outlines/{split}/{key}.xml", xml_of),
        ("set/{split}/images/{key}.jpg", "set/{split}/xmls/{key}.xml", xml_of),
        ("{split}/{key}/1.jpg", "{split}/{key}/1.json", json_of),
        ("images/{split}/{key}.jpg", "drawn/{split}/{key}.json", json_of),
        ("{split}/{key}.jpg", "{split}/{key}.txt", txt_of),
        ("obj_{split}_data/{key}.jpg", "obj_{split}_data/{key}.txt", txt_of),
    ],
)
def test_a_file_of_objects_for_each_image_loads_with_the_same_ids_in_all_splits(
    tmp_path, check, image, label, text_of, is_listed
):
    for split, name in (("train", "roof"), ("train", "ground"), ("val", "pond")):
        photos(tmp_path, image.format(split=split, key=name))
        write(tmp_path, label.format(split=split, key=name), text=text_of(name))
    write(tmp_path, *["classes.txt"] * (is_listed or text_of is txt_of), text="\n".join(NAMES))
    checked = check(tmp_path)
    assert (checked.kinds, [size[1:] for size in checked.sizes]) == ([], [("train", 2), ("val", 1)])
    names, instances = checked.pipe(0).class_names, checked.pipe(1).decode()[0].instances
    assert (names[instances.labels[0]], instances.boxes.tolist()) == ("pond", [[0, 0, 8, 6]])
    assert names == checked.pipe(1).class_names
    assert names == NAMES or not is_listed


@pytest.mark.parametrize(("suffix", "text"), [("txt", "2 dogs on a lawn"), ("txt", "1 20 30 40 50"), ("json", "{}")])
def test_other_files_beside_images_are_unread(tmp_path, check, suffix, text):
    photos(tmp_path, "x/a.jpg", "x/b.jpg")
    write(tmp_path, f"x/a.{suffix}", f"x/b.{suffix}", text=text)
    assert (check(tmp_path).sizes, list(check(tmp_path).unread)) == ([("images", "", 2)], ["x"])


def test_run_lengths_in_a_table_need_their_order(tmp_path, check):
    photos(tmp_path, "train_images/a.jpg")
    write(tmp_path, "train.csv", text="ImageId,ClassId,EncodedPixels\na.jpg,1,257 256\na.jpg,2,513 256")
    assert "run_lengths=" in check(tmp_path).sets[0]["findings"][0]["fix"]
    checked = check(tmp_path, "--run-lengths", "rows")
    assert (checked.status, has_ids(checked.pipe())) == (0, True)


ROWS = [(n, name, *COLORS[n].tolist()) for n, name in enumerate(NAMES)]
LISTS = {
    "labels.txt": "".join(f"{n}: {name}\n" for n, name, *_ in reversed(ROWS)),
    "obj.names": "\n".join(NAMES),
    "label_colors.txt": "".join(f"{r} {g} {b}\t{name}\n" for _, name, r, g, b in ROWS),
    "class_dict.csv": "\ufeffname, r, g, b\r\n" + "".join(f"{name}, {r}, {g}, {b}\r\n" for _, name, r, g, b in ROWS),
    "classes.csv": "Class ID;Name;Hex\n" + "".join(f"{n};{m};#{bytes(rgb).hex()}\n" for n, m, *rgb in reversed(ROWS)),
    "label_map.csv": "id,name\r" + "".join(f"{n}.0,{name}\r" for n, name, *_ in reversed(ROWS)),
    "meta.json": json.dumps({"classes": [{"title": name, "color": f"#{bytes(rgb).hex()}"} for _, name, *rgb in ROWS]}),
    "dataset.json": json.dumps({"name": "x", "labels": {str(n): name for n, name, *_ in reversed(ROWS)}}),
    "class_map.json": json.dumps({name: rgb for _, name, *rgb in ROWS}),
}
WITH_COLORS = [name for name, text in LISTS.items() if "200" in text or "#" in text]


@pytest.mark.parametrize(("name", "is_colored"), [*((n, False) for n in LISTS), *((n, True) for n in WITH_COLORS)])
def test_a_sets_own_class_list_gives_names_ids_and_colours(tmp_path, check, name, is_colored):
    write(tmp_path, name, text=LISTS[name])
    pairs(tmp_path / "train", pixels=COLORS[IDS] if is_colored else IDS)
    checked = check(tmp_path)
    assert (checked.kinds, checked.pipe().class_names) == ([], NAMES)
    assert has_ids(checked.pipe())


@pytest.mark.parametrize(
    ("name", "above", "below"),
    [
        ("class_dict.csv", "", "Total,,,"),
        ("class_dict.csv", "", "\r\nTOTAL:,209,18,209\r\nExported in May"),
        ("class_dict.csv", "Survey 3; classes\n\n", "Grand total"),
        ("classes.csv", "Class\n", "3;Total;"),
        ("classes.csv", "sep=;\n", "Total;;"),
        ("label_map.csv", "", "3,Sum"),
        ("labels.txt", "Roof survey\n", ""),
        ("labels.txt", "", "Total: 3"),
        ("label_colors.txt", "R G B name\n", ""),
        *(("obj.names", title, "") for title in ("Classes\n", "Roofs:\n\n", "Roofs\n=====\n", "List of roof types\n")),
    ],
)
def test_titles_and_totals_are_no_classes(tmp_path, name, above, below):
    write(tmp_path, name, text=above + LISTS[name].lstrip("\ufeff") + below)
    pipe = recognise(pairs(tmp_path, keys="a", pixels=COLORS[IDS] if name in WITH_COLORS else IDS)).pipe
    assert (pipe.class_names, has_ids(pipe)) == (NAMES, True)


@pytest.mark.parametrize(
    ("name", "text", "names"),
    [
        ("classes.csv", "name,r,g,b\nShell,1,1,1\nEsso,2,2,2\nTotal,9,0,0", ("Shell", "Esso", "Total")),
        ("classes.csv", "name\nShell\nTotal\nEsso", ("Shell", "Total", "Esso")),
        ("classes.csv", "label,name\n2,pond\n1,roof\n0,ground", NAMES),
        ("classes.txt", "other\n1 cent\n5 euro", ("other", "1 cent", "5 euro")),
        ("classes.txt", "background\n\nroof\npond", ("background", "roof", "pond")),
        ("classes.txt", "Roof survey\n\nground\nroof\npond", None),
        ("classes.txt", "name\nground\nroof\npond", None),
    ],
)
def test_a_list_keeps_its_classes_and_is_not_used_in_doubt(tmp_path, name, text, names):
    write(tmp_path, name, text=text)
    assert recognise(pairs(tmp_path, keys="a")).pipe.class_names == names


@pytest.mark.parametrize(
    ("listed", "stored", "names", "ids"),
    [
        ({"sea": 0, "ship": 255}, [0, 255, 0], ("sea", "ship"), [0, 1, 0]),
        ({"sea": 0, "ship": 1, "void": 255}, [0, 1, 255], ("sea", "ship"), [0, 1, 255]),
        ({"sea": 1, "ship": 3}, [0, 1, 3], ("", "sea", "", "ship"), [0, 1, 3]),
    ],
)
def test_a_lists_ids_may_have_gaps(tmp_path, check, listed, stored, names, ids):
    write(pairs(tmp_path, pixels=np.uint8(stored)[IDS]), "classes.json", text=json.dumps(listed))
    checked = check(tmp_path)
    assert (checked.kinds, checked.pipe().class_names) == ([], names)
    assert has_ids(checked.pipe(), np.uint8(ids)[IDS])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("class_dict.csv", "name,r,g,b\nground,1,2,3\nroof,4,5,6\npond,7,8,9"),
        ("labels.csv", "id,label\n1,cat\n2,cat\n3,cat\n4,dog"),
        ("labels.txt", "a.jpg 0\nb.jpg 1"),
        ("classes.json", '{"a": 1e99}'),
        ("classes.json", '{"ground": [0.0, 0.0, 0.0], "roof": [0.8, 0.0, 0.0]}'),
        ("classes.json", "[" * 5000),
        ("dataset.json", '{"labels": {"whole": [1, 2], "core": 2}}'),
    ],
)
def test_a_file_that_is_no_list_of_these_classes_is_unread(tmp_path, check, name, text):
    write(pairs(tmp_path, pixels=COLORS[IDS]), name, text=text)
    checked = check(tmp_path)
    assert (list(checked.unread), checked.pipe().class_names) == ([name], None)


@pytest.mark.parametrize("name", LISTS)
def test_a_damaged_list_gives_a_line_that_can_be_called(tmp_path, name):
    rng, sound = np.random.default_rng(0), LISTS[name].encode()
    pieces = [b"", b"-1", b"255", b"9" * 5000, b"\n", b",", b'"', b"\0", b"\xff", b"null", b"[]", b"{}", b"#", b"1.5"]
    pairs(tmp_path, keys="a", pixels=COLORS[IDS] if name in WITH_COLORS else IDS)
    for _ in range(int(os.environ.get("CLASS_LIST_CASES", "40"))):
        at = rng.integers(len(sound))
        (tmp_path / name).write_bytes(sound[:at] + pieces[rng.integers(len(pieces))] + sound[at + rng.integers(4) :])
        layout = recognise(tmp_path)
        with suppress(ss.DataError):
            assert layout.pipe.class_names == (tuple(layout.options["class_names"]) if layout.class_list else None)


def test_the_users_number_of_classes_goes_before_the_list(tmp_path, check):
    write(pairs(tmp_path), "labels.txt", text=LISTS["labels.txt"])
    assert [check(tmp_path, "--num-classes", n).pipe().class_names for n in (3, 4)] == [NAMES, None]


def test_a_list_orders_class_folders(tmp_path, check):
    photos(tmp_path, "ant/1.jpg", "bee/1.jpg")
    write(tmp_path, "classes.txt", text="bee\nwasp\nant")
    assert [sample.label for sample in check(tmp_path).pipe()] == [2, 0]


@pytest.mark.parametrize("cell", ["roof", "1"])
def test_a_list_orders_a_tables_names_and_names_its_numbers(tmp_path, check, cell):
    photos(tmp_path, "a.jpg")
    write(tmp_path, "rows.csv", text=f"image,label\na.jpg,{cell}")
    write(tmp_path, "classes.txt", text="\n".join(NAMES))
    checked = check(tmp_path)
    assert (checked.status, checked.pipe().class_names, checked.pipe()[0].label) == (0, NAMES, 1)


def test_a_list_names_the_classes_of_points(tmp_path, check):
    clouds(tmp_path, "points/a.npy")
    write(tmp_path, "labels/classes.txt", text="\n".join(NAMES))
    np.save(tmp_path / "labels/a.npy", np.arange(50) % 3)
    assert (check(tmp_path).status, check(tmp_path).pipe().class_names) == (0, NAMES)
    np.save(tmp_path / "labels/a.npy", np.arange(50) % 4)
    assert check(tmp_path).kinds == ["label_range"]


def test_an_export_in_vocs_layout_keeps_its_lists_and_its_own_classes(tmp_path, check):
    voc_set(tmp_path)
    write(tmp_path, "labelmap.txt", text="".join(f"{name}:{r},{g},{b}::\n" for _, name, r, g, b in ROWS))
    checked = check(tmp_path)
    assert (checked.status, checked.sizes) == (0, [("segmentation", "train", 1), ("segmentation", "val", 1)])
    assert ([sample.key for sample in checked.pipe(1)], checked.pipe(1).class_names) == (["b"], NAMES)


@pytest.mark.parametrize(
    ("parts", "listed"),
    [
        (["'{1}\\\x1b", "'{22}\\\x1b"], False),
        (["train/bonn", "train/ulm"], False),
        (["north", "south"], True),
    ],
)
def test_like_folders_are_one_line(tmp_path, check, parts, listed):
    for part, keys in zip(parts, ("ab", "abc"), strict=True):
        pairs(tmp_path / part, keys=keys)
    write(tmp_path, *["classes.txt"] * listed, text="\n".join(NAMES))
    checked = check(tmp_path)
    assert (checked.status, len(checked.sets), checked.pipe().num_classes) == (0, 1, 3)
    assert checked.sets[0]["code"].isprintable()
    assert len({sample.path for sample in checked.pipe()}) == len(recognise(tmp_path).pipe) == 5
    assert has_ids(checked.pipe())


def test_like_folders_with_a_palette_each_get_the_same_ids(tmp_path, check):
    for part, order in (("flight1", [0, 1, 2]), ("flight2", [0, 2, 1])):
        label = Image.fromarray(np.uint8(order)[IDS])
        label.putpalette(COLORS[order].tobytes())
        pairs(tmp_path / part, pixels=label)
    assert has_ids(check(tmp_path).pipe(), np.uint8([0, 2, 1])[IDS])


def test_like_folders_keep_their_splits_and_unlike_class_lists_stay_apart(tmp_path, check):
    for part in ("site1/train", "site1/val", "site2/train", "site2/val"):
        pairs(tmp_path / part)
    assert check(tmp_path).sizes == [("segmentation", "train", 4), ("segmentation", "val", 4)]
    for site, names in (("site1", NAMES), ("site2", NAMES[::-1])):
        write(tmp_path / site, "classes.txt", text="\n".join(names))
    assert len(check(tmp_path).sets) == 4


@pytest.mark.parametrize("decodes", [False, True])
def test_what_a_map_loads_is_examined(tmp_path, decodes):
    photos(tmp_path, "a.png")
    source = ss.sources.images(tmp_path)

    def load(sample):
        image = sample.image if decodes else np.full((24, 32, 1), 7, np.uint16)
        return ss.Sample(sample.key, image=image, semantic=(IDS > 0) * np.uint8(255))

    report = ss.check((source.decode() if decodes else source).map(load).resize(height=4, width=4))
    assert [finding.kind for finding in report.findings] == ["binary_label"]
    assert (report.statistics["ignored"], report.statistics["sizes"]["height"]) == ({"pixels": 512}, [24, 24])
    assert (report.statistics["channels"][0]["mean"] == [7]) != decodes


def test_a_maps_label_map_is_examined_beside_its_objects(tmp_path):
    photos(tmp_path, "a.png")
    labels = {"semantic": (IDS > 0) * np.uint8(255), "instances": ss.Instances(boxes=[[1, 1, 1.5, 9]], labels=[0])}
    report = ss.check(ss.sources.images(tmp_path).decode().map(lambda sample: sample.replace(**labels)))
    assert [finding.kind for finding in report.findings] == ["binary_label", "degenerate_box"]


def test_the_ids_that_the_last_map_leaves_are_held_against_the_classes(tmp_path):
    source = ss.sources.segmentation(pairs(tmp_path, keys="a") / "images", tmp_path / "masks", num_classes=3)
    loaded = source.map(lambda sample: ss.Sample(sample.key, semantic=IDS * 4))
    replaced = source.decode().flip().map(lambda sample: sample.replace(semantic=IDS * 4))
    for pipe in (loaded, replaced):
        (finding,) = ss.check(pipe).findings
        assert (finding.kind, "4, 8 in its label map" in finding.problem) == ("label_range", True)
        assert ss.check(pipe.map(lambda sample: sample.replace(semantic=sample.semantic // 4))).findings == ()


def test_a_map_may_make_the_samples_or_something_else_of_them(tmp_path):
    made = ss.sources.stream([3, 5]).map(lambda side: ss.Sample(image=noise(side, side, 3)))
    assert ss.check(made).statistics["sizes"]["width"] == [3, 5]
    photos(tmp_path, "a.png")
    report = ss.check(ss.sources.images(tmp_path).map(lambda sample: sample.path))
    assert (report.findings, report.statistics["sizes"]["width"]) == ((), [32, 32])


def test_a_mask_of_the_background_is_class_0(tmp_path):
    for number, name in enumerate(("background", "ant", "car")):
        pairs(tmp_path, label=f"masks/{{}}_{name}.png", pixels=np.equal(IDS, number) * np.uint8(255))
    pipe = recognise(tmp_path).pipe
    assert (pipe.class_names, has_ids(pipe)) == (("background", "ant", "car"), True)


def test_class_masks_pair_with_arrays(tmp_path):
    np.save(tmp_path / "a.npy", noise(24, 32, 5))
    save(tmp_path / "masks/a_car.png", IDS // 2)
    assert has_ids(ss.sources.segmentation(tmp_path, tmp_path / "masks", class_masks={"*_car.png": 1}), IDS // 2)


def test_lvis_is_recognised_without_file_names(tmp_path):
    coco_files(tmp_path, {})
    text = (tmp_path / "a.json").read_text().replace('"file_name": "a.png"', '"coco_url": "train2017/a.png"')
    write(tmp_path, "a.json", text=text)
    assert recognise(tmp_path).pipe[0].instances.labels.tolist() == [1]
