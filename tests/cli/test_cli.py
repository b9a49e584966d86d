import json
import re
import shutil

import numpy as np
import pytest
from PIL import Image
from support import noise, python, save

import streamseg as ss
from streamseg._cli.main import main


def test_the_demo_trains_and_draws(tmp_path):
    printed = python("-m", "streamseg", "demo", "--seconds", 0.5, cwd=tmp_path)
    assert re.search(r"Loss: \S+ at first, \S+ at last\nTraining: \d+ steps at \d+ samples per second", printed)
    with Image.open(tmp_path / "streamseg-demo.png") as picture:
        assert picture.width * picture.height > 16 * 128 * 128
        assert len(picture.getcolors(10**6)) > 1000


def demo(tmp_path, *arguments):
    return main(["demo", *map(str, arguments), "--seconds", "0.05", "--output", str(tmp_path / "batch.png")])


def test_the_demo_on_a_users_folder_prints_its_name_as_text(shapes_folder, tmp_path, capsys):
    folder = shutil.copytree(shapes_folder, tmp_path / "[red]:smile:")
    assert demo(tmp_path, folder) == demo(tmp_path, folder / "images", "--labels", folder / "labels") == 0
    assert "[red]:smile:" in capsys.readouterr().out
    assert demo(tmp_path, folder, "--num-classes", 2) == 1
    assert "expected class ids 0 to 1" in capsys.readouterr().err


def from_a_table(folder):
    save(folder / "a.png", noise(8, 8, 3))
    save(folder / "drawn.png", noise(8, 8, high=3))
    (folder / "rows.csv").write_text("image,label\na.png,drawn.png\n")
    return [folder / "rows.csv"]


def from_labelme(folder):
    save(folder / "a.png", noise(8, 8, 3))
    shapes = [{"label": "cat", "points": [[1, 1], [6, 1], [6, 6]], "shape_type": "polygon"}]
    (folder / "a.json").write_text(json.dumps({"shapes": shapes, "imagePath": "a.png"}))
    return [folder]


def from_one_deep_scene(folder):
    image, label = (
        save(folder / "a.png", noise(8, 8, dtype=np.uint16)),
        save(folder / "b.png", noise(8, 8, high=2) * 255),
    )
    return [image, "--labels", label, "--label-map", "255:1"]


@pytest.mark.parametrize(
    ("written", "source"), [(from_a_table, "table"), (from_labelme, "labelme"), (from_one_deep_scene, "segmentation")]
)
def test_the_demo_takes_label_maps_from_any_source(tmp_path, capsys, written, source):
    assert demo(tmp_path, *written(tmp_path / "set")) == 0
    assert re.match(rf"(?s){source}\(.*Loss: \d", capsys.readouterr().out)


def test_the_demo_trains_on_real_outlines_and_scans_and_refuses_boxes(data, tmp_path, capsys):
    (tmp_path / "town").mkdir()
    for name in ("sample_geotiff.tif", "geotiff_labels.geojson"):
        shutil.copy(data / "spacenet" / name, tmp_path / "town")
    for folder, source in ((tmp_path / "town", "geojson"), (data / "nifti/ct", "slices")):
        assert demo(tmp_path, folder) == 0
        assert re.match(rf"(?s){source}\(.*Loss: \d", capsys.readouterr().out)
    assert demo(tmp_path, data / "yolo_det") == 1
    assert "the demo needs label maps" in capsys.readouterr().err


def test_a_wrong_folder_is_one_line(tmp_path, capsys):
    assert demo(tmp_path, tmp_path / "none") == demo(tmp_path, tmp_path) == 1
    assert [line.startswith(f"error: {tmp_path}") for line in capsys.readouterr().err.splitlines()] == [True, True]


@pytest.mark.parametrize(
    ("folder", "source"), [("ade20k",) * 2, ("voc",) * 2, ("cityscapes",) * 2, ("camvid", "segmentation")]
)
def test_the_demo_recognises_real_layouts(data, tmp_path, capsys, folder, source):
    assert demo(tmp_path, data / folder) == 0
    assert capsys.readouterr().out.startswith(f"{source}(")


@pytest.mark.parametrize("colors", ["palette=[(9, 9, 200), (255, 0, 0)]", "#0909c8,FF0000"])
def test_colour_labels_are_packed_with_the_palette_that_the_error_asks_for(tmp_path, capsys, colors):
    ids = noise(8, 8, high=2)
    save(tmp_path / "set/images/a.png", noise(8, 8, 3))
    save(tmp_path / "set/labels/a.png", np.array([(9, 9, 200), (255, 0, 0)], np.uint8)[ids])
    assert main(["show", str(tmp_path / "set"), "-o", str(tmp_path / "a.png")]) == 1
    assert "--palette" in capsys.readouterr().err
    assert main(["check", str(tmp_path / "set"), "--strict", "--palette", colors]) == 0
    assert main(["pack", str(tmp_path / "set"), str(tmp_path / "out"), "--palette", colors]) == 0
    assert (ss.sources.shards(tmp_path / "out").decode()[0].semantic == ids).all()


@pytest.mark.parametrize("colors", ["red", "(0, 0, 0), (1, 2)", "{(0, 0, 0): 1}", "#000000,#fff"])
def test_a_palette_is_read_whole_or_refused(colors, capsys):
    with pytest.raises(SystemExit):
        main(["show", "set", "--palette", colors])
    assert "#000000,#ff0000" in capsys.readouterr().err


def test_the_commands_take_globs(tmp_path, capsys):
    for site in "ab":
        save(tmp_path / site / "images/0.png", noise(8, 8, 3))
        save(tmp_path / site / "masks/0.png", noise(8, 8, high=3))
    assert main(["check", f"{tmp_path}/*/images", "--labels", f"{tmp_path}/*/masks"]) == 0
    assert "*/masks', num_classes=3)" in capsys.readouterr().out
    assert main(["check", f"{tmp_path}/*/images"]) == 1
    assert "--labels" in capsys.readouterr().err


def test_check_finds_lists_of_classes_in_a_table(tmp_path, capsys):
    for name in "abc":
        save(tmp_path / f"{name}.png", noise(8, 8, 3, seed=ord(name)))
    (tmp_path / "tags.csv").write_text("image,label\na.png,cat\nb.png,cat|dog\nc.png,dog\n")
    assert main(["check", str(tmp_path)]) == 0
    assert "multi_label=True" in capsys.readouterr().out
    (tmp_path / "tags.csv").write_text("image,label\na.png,sea\nb.png,sea lion\nc.png,lion\n")
    assert (main(["check", str(tmp_path)]), "multi_label=' '" in capsys.readouterr().out) == (0, True)
    (tmp_path / "classes.txt").write_text("sea lion\nsea\nlion")
    assert main(["check", str(tmp_path)]) == 0
    assert "tags.csv', class_names=['sea lion', 'sea', 'lion'])" in capsys.readouterr().out
