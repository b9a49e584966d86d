"""`check` names each planted fault, and raises no alarm on clean sets."""

import io
import json
import re
import shutil
from collections import Counter

import numpy as np
import pytest
import tifffile
from PIL import Image
from support import PROJECT, coco_files, noise, rectangle, save

import streamseg as ss
from streamseg._cli.main import main
from streamseg._inspection.checking import report as reports
from streamseg._inspection.layouts import recognise


@pytest.fixture
def folder(shapes_folder, tmp_path):
    return shutil.copytree(shapes_folder, tmp_path / "set")


@pytest.fixture
def check(capsys):
    """The command's exit status, its findings as (severity, kind, file name), and its JSON."""

    def run(path, *arguments):
        status = main(["check", str(path), "--json", *map(str, arguments)])
        sets = json.loads(capsys.readouterr().out)["sets"]
        found = [finding for one in sets for finding in one["findings"]]
        assert all(finding["problem"] and finding["fix"] for finding in found)
        return status, [(f["severity"], f["kind"], f["path"].rpartition("/")[2]) for f in found], sets

    return run


def rewrite(path, change, **options):
    save(path, change(np.asarray(Image.open(path))), **options)


def turned(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return {"exif": exif}


def through_jpeg(pixels, quality=90):
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=quality)
    return np.asarray(Image.open(file))


def cut(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def kinds(report):
    return [finding.kind for finding in report.findings]


def test_statistics_equal_a_plain_count_on_any_number_of_workers(shapes, shapes_folder):
    report = ss.check(shapes, workers=0)
    assert (report.ok, report.findings) == (True, ())
    images = [np.asarray(Image.open(path)) for path in sorted((shapes_folder / "images").iterdir())]
    labels = [np.asarray(Image.open(path)) for path in sorted((shapes_folder / "labels").iterdir())]
    pixels, statistics = np.concatenate([image.reshape(-1, 3) for image in images]), report.statistics
    assert np.allclose(statistics["channels"][0]["mean"], pixels.mean(0))
    assert np.allclose(statistics["channels"][0]["std"], pixels.std(0))
    assert statistics["sizes"]["height"] == [min(map(len, images)), max(map(len, images))]
    assert [(row["count"], row["samples"]) for row in statistics["classes"]["pixels"]] == [
        (sum((label == n).sum() for label in labels), sum(n in label for label in labels)) for n in range(4)
    ]
    whole = shapes.shuffle().repeat().shard(0, 2).decode().random_crop(height=9, width=9).normalize().batch(4)
    assert ss.check(whole, workers=3).to_dict() == report.to_dict()
    assert ss.check(shapes.take(5)).statistics["samples"] == 5


def test_each_fault_in_a_segmentation_set_is_named_in_one_run(folder, check):
    images, labels = folder / "images", folder / "labels"
    cut(images / "0000.jpg")
    cut(labels / "0001.png")
    (images / "0002.jpg").write_bytes(b"")
    rewrite(labels / "0003.png", lambda label: label[1:])
    rewrite(images / "0004.jpg", lambda image: image, **turned(6))
    rewrite(images / "0005.jpg", lambda image: image, **turned(3))
    rewrite(labels / "0006.png", lambda label: label + 4)
    rewrite(labels / "0007.png", lambda label: label, format="JPEG")
    rewrite(labels / "0008.png", lambda label: (label > 0) * np.uint8(255))
    rewrite(labels / "0009.png", lambda label: np.dstack([label * 80, label * 0, label * 9]))
    rewrite(labels / "0010.png", lambda label: label | 255)
    rewrite(images / "0011.jpg", lambda image: image[..., 0].astype(np.uint16), format="PNG")
    status, found, _ = check(folder, "--num-classes", 4)
    assert status == 1
    assert sorted(found, key=lambda finding: finding[2]) == [
        ("error", "unreadable", "0000.jpg"),
        ("error", "unreadable", "0001.png"),
        ("error", "unreadable", "0002.jpg"),
        ("error", "size_mismatch", "0003.png"),
        ("error", "exif", "0004.png"),
        ("warning", "exif", "0005.jpg"),
        ("error", "label_range", "0006.png"),
        ("error", "lossy_label", "0007.png"),
        ("warning", "binary_label", "0008.png"),
        ("error", "color_label", "0009.png"),
        ("warning", "empty_label", "0010.png"),
        ("warning", "mixed_images", "0011.jpg"),
    ]


def test_orphans_warn_and_fail_only_a_strict_check(folder, check):
    (folder / "labels/0003.png").unlink()
    (folder / "images/0004.jpg").unlink()
    status, found, sets = check(folder)
    assert (status, found) == (0, [("warning", "orphan", "0003.jpg"), ("warning", "orphan", "0004.png")])
    with pytest.warns(ss.DataWarning):
        assert kinds(ss.check(eval(sets[0]["code"]))) == ["orphan"] * 2
    assert kinds(ss.check(ss.sources.segmentation(folder / "images", folder / "labels", orphans="ignore"))) == []
    assert check(folder, "--strict")[0] == 1


def test_masks_of_0_and_255_fail_and_the_printed_line_mends_them(folder, check):
    for path in (folder / "labels").iterdir():
        rewrite(path, lambda label: (label > 0) * np.uint8(255))
    status, found, sets = check(folder)
    assert (status, Counter(finding[:2] for finding in found)) == (1, {("error", "binary_label"): 23})
    source = eval(sets[0]["code"])
    assert source.num_classes == 2
    assert np.unique(source.decode()[0].semantic).tolist() == [0, 1]
    assert ss.check(source).findings == ()


def test_0_and_255_is_no_alarm_where_255_marks_void():
    maps = [[[0, 255]], [[1, 255]]]
    samples = [ss.Sample(semantic=np.array(one, np.uint8)) for one in maps]
    assert kinds(ss.check(ss.sources.samples(samples))) == []
    assert kinds(ss.check(ss.sources.samples(samples[:1]))) == ["binary_label"]


@pytest.mark.parametrize(
    "damage", [through_jpeg, lambda label: Image.fromarray(label).rotate(3, Image.Resampling.BILINEAR)]
)
def test_a_label_damaged_before_it_was_saved_as_png_is_found(folder, check, damage):
    rewrite(folder / "labels/0002.png", lambda label: damage(label * 60))
    assert check(folder)[:2] == (1, [("error", "lossy_label", "0002.png")])


def test_colour_coded_splits_get_one_palette(tmp_path, check):
    for split, colors in (("train", [(9, 0, 0), (0, 0, 9)]), ("val", [(9, 0, 0), (0, 9, 0)])):
        save(tmp_path / "images" / split / "a.png", noise(1, 2, 3))
        save(tmp_path / "masks" / split / "a_mask.png", np.array([colors], np.uint8))
    status, found, sets = check(tmp_path)
    assert (status, [finding[:2] for finding in found]) == (0, [("warning", "color_label")] * 2)
    assert [eval(one["code"]).decode()[0].semantic.tolist() for one in sets] == [[[2, 0]], [[2, 1]]]


@pytest.mark.parametrize(
    ("options", "kind", "words"),
    [
        ({"num_classes": 4, "label_map": {2: 1}}, "impossible_class", "class 2,"),
        ({"num_classes": 258}, "impossible_class", "class 256, 257,"),
        ({"num_classes": 4, "ignore_index": 2}, "impossible_class", "class 2,"),
        ({"num_classes": 5}, "absent_class", "class 4 "),
        ({"num_classes": 4, "reduce_zero_label": True}, "absent_class", "reduce_zero_label"),
    ],
)
def test_a_class_that_never_appears(shapes_folder, options, kind, words):
    report = ss.check(ss.sources.segmentation(shapes_folder / "images", shapes_folder / "labels", **options))
    assert kinds(report) == [kind]
    assert words in str(report.findings[0])


def test_degenerate_objects_are_named_by_id(tmp_path):
    boxes = [[5, 5, 0, 9], [200, 5, 9, 9], [0.1, 0.2, 0.3, 0.3], [90, 90, 95, 95]]
    ring = rectangle(1, 1, 8, 8) | {"segmentation": [[1, 1, 3, 3], *rectangle(1, 1, 8, 8)["segmentation"]]}
    with pytest.warns(ss.DataWarning, match="no usable outline"):
        source = coco_files(tmp_path, *({"bbox": box} for box in boxes), ring, rectangle(1, 1, 8, 8), masks=True)
    report = ss.check(source)
    assert kinds(report) == ["degenerate_box"] * 3 + ["degenerate_polygon", "duplicate_box"]
    for finding, names in zip(report.findings, (["id 10", "id 11"], ["id 13"], ["id 12"]), strict=False):
        assert all(name in finding.problem for name in names)


def test_two_outlines_in_one_box_are_no_duplicates(tmp_path):
    one, other = ({"bbox": [1, 1, 8, 8], "segmentation": [[1, 1, 9, 9, *corner]]} for corner in ([1, 9], [9, 1]))
    assert kinds(ss.check(coco_files(tmp_path / "a", one, other, masks=True))) == []
    assert kinds(ss.check(coco_files(tmp_path / "b", one, one, masks=True))) == ["duplicate_box"]


@pytest.mark.parametrize("name", ["masks", "keypoints"])
def test_objects_from_arrays_that_differ_within_one_box_are_no_duplicates(name):
    differing = {"masks": noise(2, 9, 9, high=2) > 0, "keypoints": np.float32([[[2, 2, 2]], [[3, 3, 2]]])}[name]
    for rows, found in (([0, 1], []), ([1, 1], ["duplicate_box"])):
        instances = ss.Instances(boxes=[[0, 0, 9, 9]] * 2, labels=[0, 0], **{name: differing[rows]})
        assert kinds(ss.check(ss.sources.samples([ss.Sample(image=noise(9, 9, 3), instances=instances)]))) == found


def test_two_poses_in_one_yolo_box_are_no_duplicates(tmp_path):
    save(tmp_path / "images/a.png", noise(20, 20, 3))
    (tmp_path / "images/a.txt").write_text("0 .5 .5 .8 .8 .3 .3 2\n0 .5 .5 .8 .8 .6 .6 2\n")
    (tmp_path / "data.yaml").write_text("train: images\nnames: [cat]\nkpt_shape: [1, 3]")
    report = ss.check(ss.sources.yolo(tmp_path / "data.yaml"))
    assert (kinds(report), report.statistics["sizes"]["objects"]) == ([], [2, 2])


def test_every_bad_coco_record_is_named_and_the_rest_is_still_checked(tmp_path, check):
    coco_files(tmp_path, *[rectangle(n, 1, 8, 8) for n in range(9)])
    document = json.loads((tmp_path / "a.json").read_text())
    document["annotations"][2]["category_id"], document["annotations"][7]["bbox"] = 99, [1]
    (tmp_path / "a.json").write_text(json.dumps(document))
    status, found, sets = check(tmp_path)
    assert (status, found) == (1, [("error", "annotation", "a.json"), ("error", "label_range", "a.json")])
    assert sets[0]["statistics"]["sizes"]["objects"] == [7, 7]
    cut(tmp_path / "a.json")
    assert check(tmp_path / "a.json")[:2] == (1, [("error", "unreadable", "a.json")])


def test_every_bad_yolo_and_voc_file_is_named(tmp_path, check):
    box = "<object><name>cat</name><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>{}</xmax><ymax>4</ymax></bndbox></object>"
    lines = ["0 .5 .5 .5 .5", "2 .5 .5 .5 .5", "0 50 50 9 9", "1 .5 .5 0 .5"]
    for name, line, right in zip("abcd", lines, [4, "four", "", 0], strict=True):
        for images, labels, text in (
            ("yolo/images", f"yolo/labels/{name}.txt", line),
            ("voc/JPEGImages", f"voc/Annotations/{name}.xml", f"<annotation>{box.format(right)}</annotation>"),
        ):
            save(tmp_path / images / f"{name}.jpg", noise(8, 8, 3))
            (tmp_path / labels).parent.mkdir(exist_ok=True)
            (tmp_path / labels).write_text(text)
    (tmp_path / "yolo/classes.txt").write_text("cat\ndog\n")
    empty = ("warning", "degenerate_box", "d.jpg")
    assert check(tmp_path / "yolo")[1] == [("error", "annotation", "c.txt"), ("error", "label_range", "b.txt"), empty]
    assert check(tmp_path / "voc")[1] == [("error", "annotation", "b.xml"), ("error", "annotation", "c.xml"), empty]


def test_missing_files_and_unknown_names_do_not_end_the_check(tmp_path, check):
    coco_files(tmp_path / "coco", rectangle(1, 1, 8, 8) | {"image_id": 5})
    document = json.loads((tmp_path / "coco/a.json").read_text())
    document["images"] += [{"id": n, "file_name": name} for n, name in ((1, "b.png"), (2, "c.png"), (9, "A.png"))]
    document["annotations"] += [document["annotations"][0] | {"image_id": 1}] * 2
    document["categories"][0]["name"] = "caption"
    (tmp_path / "coco/a.json").write_text(json.dumps(document))
    _, found, sets = check(tmp_path / "coco")
    assert [kind for _, kind, _ in found] == ["ambiguous_name", "missing", "missing"]
    assert (sets[0]["statistics"]["samples"], sets[0]["statistics"]["sizes"]["objects"]) == (1, [1, 1])

    voc, box = tmp_path / "voc", "<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>4</xmax><ymax>4</ymax></bndbox>"
    for part in ("Annotations", "ImageSets/Main"):
        (voc / part).mkdir(parents=True)
    for name, kind in zip("abc", ("cat", "cta", "dgo"), strict=True):
        save(voc / f"JPEGImages/{name}.jpg", noise(8, 8, 3))
        objects = "".join(
            f"<object><name>{one}</name>{box}</object>"
            for one in [kind, "bus", "car", "cow", "dog", "boat", "bird", "sofa"]
        )
        (voc / f"Annotations/{name}.xml").write_text(f"<annotation>{objects}</annotation>")
    (voc / "ImageSets/Main/train.txt").write_text("a\nx\nb\ny\nc\n")
    _, found, sets = check(voc)
    assert [finding[1:] for finding in found] == [
        ("label_range", "b.xml"),
        ("label_range", "c.xml"),
        *[("missing", "train.txt")] * 2,
    ]
    assert sets[0]["statistics"]["decoded"] == 3


def test_faults_in_clouds(tmp_path, check):
    points = np.random.default_rng(0).random((2000, 5), np.float32) * (40, 40, 2, 0.1, 900)
    holed = np.where(np.arange(2000)[:, None] < 3, np.nan, points)[:100]
    clouds = {"a": points[:100, :4], "b": points, "c": holed[:, :4], "d": points[:, :4], "e": points[:100, :4] - 99}
    for name, cloud in clouds.items():
        cloud.astype("<f4").tofile(tmp_path / f"{name}.bin")
    grid = ["--voxel-size", 1, 1, 2, "--point-cloud-range", 0, 0, 0, 40, 40, 2, "--max-num-points", 2]
    status, found, sets = check(tmp_path, *grid, "--max-voxels", 500)
    assert status == 1
    assert found == [
        ("error", "point_width", "b.bin"),
        ("warning", "empty_cloud", "e.bin"),
        ("warning", "not_finite", "c.bin"),
        ("warning", "voxel_overflow", "d.bin"),
    ]
    assert sets[0]["findings"][3]["fix"].startswith(
        f"raise max_voxels to {len(np.unique(points[:, :2] // 1, axis=0))},"
    )


def test_deep_images_have_statistics_in_their_own_units(tmp_path):
    pixels = noise(300, 300, 5, high=60000, dtype=np.float32)
    pixels[0, 0, 2] = np.nan
    tifffile.imwrite(tmp_path / "a.tif", pixels, photometric="minisblack", planarconfig="contig")
    report, finite = ss.check(ss.sources.images(tmp_path)), pixels.reshape(-1, 5)[1:].astype(float)
    assert kinds(report) == ["not_finite"]
    assert np.allclose(report.statistics["channels"][0]["std"], finite.std(0))


def test_pixels_without_data_are_in_no_statistics(tmp_path):
    pixels, label = noise(9, 8, 2, dtype=np.float32), np.zeros((9, 8), np.uint8)
    pixels[:4], label[:4] = -1e30, 255
    for name, array, nodata in (("a.tif", pixels, str(np.float32(-1e30))), ("a_ids.tif", label, "255")):
        tags = [(42113, "s", 0, nodata, True)]
        tifffile.imwrite(tmp_path / name, array, photometric="minisblack", planarconfig="contig", extratags=tags)
    report = ss.check(ss.sources.segmentation(tmp_path, tmp_path, label_suffix="_ids.tif"))
    assert (kinds(report), report.statistics["ignored"]) == ([], {"pixels": 32})
    assert np.allclose(report.statistics["channels"][0]["mean"], pixels[4:].mean((0, 1)))


def test_the_command_takes_the_options_that_its_findings_advise(tmp_path, check):
    pages = [Image.fromarray(noise(4, 4, 3, seed=seed)) for seed in range(2)]
    pages[0].save(tmp_path / "a.tif", save_all=True, append_images=pages[1:])
    assert check(tmp_path)[1] == [("error", "frames", "a.tif")]
    status, _, (one,) = check(tmp_path, "--frames", "first", "--bands", 2, 0, "--georeference", "ignore")
    assert (status, one["statistics"]["channels"][0]["kind"]) == (0, "2 channels of uint8")


def test_streams_and_failing_steps(folder):
    cut(folder / "images/0003.jpg")
    source = ss.sources.segmentation(folder / "images", folder / "labels").take(6)
    for pipe in (source.decode().filter(lambda _: True), ss.sources.stream(lambda: iter(source))):
        report = ss.check(pipe)
        assert [(f.kind, f.path) for f in report.findings] == [("unreadable", str(folder / "images/0003.jpg"))]
        assert report.statistics["samples"] == 6
    report = ss.check(source.take(2).decode().map(lambda sample: 1 / int(sample.key)))
    assert [(f.kind, "ZeroDivisionError" in f.problem) for f in report.findings] == [("failure", True)]
    with pytest.raises(ValueError, match="no end"):
        ss.check(ss.sources.stream(lambda: iter(source), endless=True))
    with pytest.raises(TypeError, match="yields a int"):
        ss.check(ss.sources.stream([1]))


def test_a_flood_of_findings_is_counted_but_not_kept(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(reports, "_MOST_KEPT", 7)
    for number in range(40):
        (tmp_path / f"[red]\x1b{number}.jpg").touch()
    report = ss.check(ss.sources.images(tmp_path))
    assert (len(report.findings), report.counts["error"]) == (7, {"unreadable": 40})
    assert main(["check", str(tmp_path)]) == 1
    printed = capsys.readouterr().out
    assert "[red]\\x1b0.jpg" in printed
    assert printed.endswith("  and 35 more\n40 samples: 40 errors, 0 warnings\n")


def test_a_terminal_gets_a_progress_bar(shapes, monkeypatch, capsys):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    ss.check(shapes.take(3), progress=False)
    assert capsys.readouterr().err == ""
    ss.check(shapes.take(3))
    assert "3/3" in capsys.readouterr().err


def test_several_sets_are_not_taken_for_one(folder, tmp_path):
    assert recognise(tmp_path).code == f"ss.sources.segmentation('{folder}/images', '{folder}/labels')"
    shutil.copytree(folder, tmp_path / "other")
    with pytest.raises(ss.DataError, match="expected one data set, found 2"):
        recognise(tmp_path)
    folder.rename(tmp_path / "valid")
    (tmp_path / "other").rename(tmp_path / "train")
    assert [recognise(tmp_path).split, recognise(tmp_path, split="val").split] == ["train", "valid"]


def test_a_mask_that_shows_0_as_white_is_read_as_stored_and_named(tmp_path):
    mask = noise(4, 6, high=2) > 0
    save(tmp_path / "images/a.png", noise(4, 6, 3))
    (tmp_path / "labels").mkdir()
    tifffile.imwrite(tmp_path / "labels/a.tif", mask, photometric="miniswhite")
    stored, shown = (
        ss.sources.segmentation(tmp_path / "images", tmp_path / "labels", palette=palette)
        for palette in (None, [(0, 0, 0), (255, 255, 255)])
    )
    assert np.array_equal(stored.decode()[0].semantic, mask)
    assert np.array_equal(shown.decode()[0].semantic, ~mask)
    assert (kinds(ss.check(stored)), kinds(ss.check(shown))) == (["inverted_label"], [])
    for pixels in (mask, noise(4, 6)):
        tifffile.imwrite(path := tmp_path / "labels/a.tif", pixels, photometric="miniswhite")
        assert np.array_equal(ss.sources.images(path.parent).decode()[0].image, Image.open(path).convert("RGB"))


def test_joined_tiled_and_cached_pipes_name_each_fault_once(folder, tmp_path):
    (folder / "labels/0000.png").unlink()
    cut(folder / "labels/0001.png")
    rewrite(folder / "images/0002.jpg", lambda image: image, **turned(6))
    with pytest.warns(ss.DataWarning):
        source = ss.sources.segmentation(folder / "images", folder / "labels").take(3)
    found = ["exif", "unreadable", "orphan"]
    assert kinds(ss.check(source.decode().cache(tmp_path / "cache"))) == found
    assert not list(tmp_path.glob("cache/??"))
    assert kinds(ss.check(source.tiles(height=64, width=64))) == found
    joined = ss.concat([source.decode(exif="ignore").flip(), source.decode()])
    assert kinds(ss.check(joined)) == ["exif", "unreadable", "unreadable", "orphan", "orphan"]
    boxes = coco_files(tmp_path / "coco", rectangle(10, 10, 40.2, 80), {"bbox": [5, 5, 0, 9]})
    assert kinds(ss.check(boxes.tiles(height=50, width=50))) == ["degenerate_box"]


def test_archives_and_shards(folder, tmp_path, check):
    cut(folder / "images/0003.jpg")
    ss.pack(ss.sources.segmentation(folder / "images", folder / "labels"), tmp_path / "shards")
    archives = [shutil.make_archive(str(tmp_path / "a"), kind, tmp_path, "set") for kind in ("zip", "tar")]
    for path, source in zip([*archives, tmp_path / "shards"], ["segmentation"] * 2 + ["shards"], strict=True):
        status, ((_, kind, name),), (one,) = check(path)
        assert (status, kind, name[:4], one["source"], one["statistics"]["decoded"]) == (
            1,
            "unreadable",
            "0003",
            source,
            22,
        )


def test_class_folders_share_their_ids_between_splits(tmp_path, check):
    for name in ("train/cat/a", "train/cow/a", "train/dog/a", "val/cat/a", "val/dog/a", "test/a"):
        save(tmp_path / f"{name}.png", noise(2, 2, 3))
    status, found, sets = check(tmp_path)
    labels = [[sample.label for sample in eval(one["code"])] for one in sets]
    assert (status, found, labels) == (0, [], [[0, 1, 2], [0, 2], [None]])


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("image,label\nx/a.png,y/a.png\n", ", num_classes=2"),
        ("\ufeffid;Mask;Photo\r\n1;y\\a.png;x\\a.png\r\n", ", image='Photo', label='Mask', num_classes=2"),
        ("file,class\nb.png,1\n", ", image='file', label='class', root='{}/x', num_classes=2"),
    ],
)
def test_tables(tmp_path, check, text, options):
    for name in ("x/a", "x/b", "y/a"):
        save(tmp_path / f"{name}.png", np.uint8([[0, 1]]))
    (table := tmp_path / "train.csv").write_text(text, "utf-8")
    for path in (tmp_path, table):
        status, _, (one,) = check(path)
        assert (status, one["split"]) == (0, "train")
        assert one["code"] == f"ss.sources.table('{table}'{options.format(tmp_path)})"


@pytest.mark.parametrize(("name", "pattern"), [("ade20k", "annotations/validation/*"), ("cityscapes", "**/*labelIds*")])
def test_real_labels_that_went_through_jpeg_are_found(data, tmp_path, name, pattern):
    paths = sorted((data / name).glob(pattern))[:2]
    for path in paths:
        save(tmp_path / "labels" / path.name, through_jpeg(np.asarray(Image.open(path))))
    report = ss.check(
        ss.sources.segmentation(shutil.copytree(tmp_path / "labels", tmp_path / "i"), tmp_path / "labels")
    )
    assert kinds(report) == ["lossy_label"] * 2


def test_the_docs_list_every_kind():
    code = "".join(path.read_text() for path in (PROJECT / "streamseg/_inspection/checking").glob("*.py"))
    named = re.findall(r'(?:"error", |"warning", |severity, |warn\(|yield )"([a-z_]+)",', code)
    package = "".join(path.read_text("utf-8") for path in (PROJECT / "streamseg").rglob("*.py"))
    named += [*re.findall(r'kind(?:=| = )"(?!stable|image)([a-z_]+)"', package), "mixed_images", "mixed_clouds"]
    table = (PROJECT / "docs/checking.md").read_text().partition("## Findings")[2].partition("## JSON")[0]
    assert set(re.findall(r"`(\w+)`", "".join(re.findall(r"(?m)^\|[^|]*", table)))) == set(named)


def test_a_file_past_a_limit_has_that_kind(shapes):
    assert kinds(ss.check(shapes.take(1).decode(max_pixels=9))) == ["limit"]


def test_a_file_that_is_gone_is_missing_in_a_folder_and_in_a_store(shapes_folder, tmp_path):
    fsspec = pytest.importorskip("fsspec")
    image = (shapes_folder / "images/0000.jpg").read_bytes()
    for root in (str(tmp_path), "memory://check-missing"):
        store = fsspec.url_to_fs(root)[0]
        store.pipe_file(f"{root}/a.jpg", image)
        rows = [{"image": "a.jpg"}, {"image": "b.jpg"}]
        assert kinds(ss.check(ss.sources.table(rows, root=root))) == ["missing"]


def test_every_sample_that_sampling_may_draw_is_checked(shapes):
    mixed, weighted = (
        ss.mix([shapes.take(3)] * 2, [1, 1], num_samples=2),
        shapes.take(4).weighted([1, 1, 0, 1], num_samples=1),
    )
    pipes = mixed, weighted.repeat(2), shapes.shuffle().take(2)
    assert [ss.check(pipe).statistics["samples"] for pipe in pipes] == [6, 3, 2]
