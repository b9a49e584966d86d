"""Each text format, saved as people save it, gives the samples of its clean form."""

import json
import re
import unicodedata

import pytest
from text_sets import NAMES, POINTS, STEMS, TEXT_SETS, contents

import streamseg as ss

pytestmark = pytest.mark.filterwarnings("ignore:.*no usable outline")  # the YOLO text mixes boxes and a polygon

NAME_LISTS = ("split", "yolo_list")
NUMBER_ROWS = ("yolo_text", "yolo_pose", "kitti_calibration", "kitti_objects", "cloud_xyz", "dota")
JSON = ("coco", "panoptic", "labelme", "labelme_embedded", "geojson")


def each_number(change):
    def convert(value):
        if isinstance(value, dict):
            return {key: convert(item) for key, item in value.items()}
        return (
            list(map(convert, value)) if isinstance(value, list) else value if isinstance(value, str) else change(value)
        )

    return lambda text: json.dumps(convert(json.loads(text)))


def replaced(pattern, new):
    return lambda text: re.sub(pattern, new, text, flags=re.MULTILINE)


EVERY = tuple(TEXT_SETS)
VARIANTS = {
    "byte-order mark": (EVERY, lambda text: "\ufeff" + text),
    "UTF-16": ([name for name in EVERY if name not in ("cloud_ply", "cloud_pcd")], lambda text: text.encode("utf-16")),
    "CRLF": (EVERY, replaced("\n", "\r\n")),
    "blank lines": (EVERY, replaced("\n", "\n\n  \n")),
    "trailing spaces": (EVERY, replaced("\n", " \n")),
    "no last line end": (EVERY, str.rstrip),
    "tabs and runs of spaces": (NUMBER_ROWS, replaced(" ", " \t ")),
    "leading spaces": ((*NAME_LISTS, *NUMBER_ROWS, "classes"), replaced("^", "  ")),
    "comments": (
        ("split", "classes", "yolo_text", "yolo_yaml", "cloud_xyz", "dota"),
        lambda text: "# made today\n" + text,
    ),
    "quotes": ((*NAME_LISTS, "classes"), replaced("^(.+)$", r'"\1"')),
    "capitals": (
        (*NAME_LISTS, "kitti_calibration", "kitti_objects", "voc_xml", "cloud_csv", "dota"),
        replaced(r"^(?!<\?).+", lambda m: m[0].upper()),
    ),
    "capital folders": (("yolo_yaml",), replaced("images/train", "Images/Train")),
    "capital keys": (("yolo_yaml",), replaced(r"^\w+:", lambda m: m[0].upper())),
    "capital file names": (JSON, replaced(r"a\.png", "A.PNG")),
    "decomposed accents": ((*NAME_LISTS, "voc_xml"), lambda text: unicodedata.normalize("NFD", text)),
    "no-break spaces": (("voc_xml",), replaced("traffic light", "traffic\xa0light")),
    "backslashes": ((*NAME_LISTS, "yolo_yaml"), replaced("/", r"\\")),
    "another machine's paths": (JSON, replaced(r'(?<="file_name": ")', r"C:\\\\data\\\\")),
    "numbers as strings": (JSON, each_number(str)),
    "numbers as floats": (JSON, each_number(float)),
    "floats as strings": (JSON, each_number(lambda number: str(float(number)))),
    "whole numbers with a point": (
        ("yolo_text", "yolo_yaml", "voc_xml"),
        replaced(r'(?<![\w."-])\d+(?![\w.])', r"\g<0>.0"),
    ),
    "numbers in quotes": (("yolo_yaml", "yolo_pose_yaml"), replaced(r"\d", r'"\g<0>"')),
    "exponents": (NUMBER_ROWS, replaced(r"\d+\.\d+", lambda m: f"{float(m[0]):e}")),
}


def written(name, folder):
    if name == "cloud_pcd":
        pytest.importorskip("pypcd4")
    TEXT_SETS[name].write(folder)
    return TEXT_SETS[name]


def test_the_clean_forms_hold_what_they_say(tmp_path):
    read = {name: contents(written(name, tmp_path / name).source(tmp_path / name)) for name in TEXT_SETS}
    assert tuple(sample["key"] for sample in read["split"][1]) == STEMS
    assert read["classes"][0] == read["yolo_yaml"][0] == NAMES
    assert read["yolo_text"][1][1]["instances.boxes"][0] == [11.25, 7.5, 18.75, 12.5]
    assert read["coco"][1][0]["instances.boxes"] == [[1.5, 2, 11.5, 10], [0, 5, 1, 15]]
    assert read["voc_xml"][1][0]["instances.boxes"] == [[1, 2, 12.5, 14], [4, 0, 22, 9]]
    assert read["kitti_objects"][1][0]["instances3d.labels"] == [2, 1]
    assert all(read[name][1][0]["points"] == POINTS.tolist() for name in TEXT_SETS if name.startswith("cloud"))


@pytest.mark.parametrize(
    ("variant", "name"), [(variant, name) for variant in VARIANTS for name in VARIANTS[variant][0]]
)
def test_a_variant_reads_like_the_clean_file(tmp_path, variant, name):
    tiny = written(name, tmp_path)
    clean, varied = contents(tiny.source(tmp_path)), VARIANTS[variant][1](tiny.content.decode())
    varied = varied.encode() if isinstance(varied, str) else varied
    assert varied != tiny.content or name in JSON
    (tmp_path / tiny.name).write_bytes(varied)
    assert contents(tiny.source(tmp_path)) == clean


@pytest.mark.parametrize("name", ["split", "classes", "yolo_yaml", "yolo_list", "coco", "voc_xml"])
def test_another_encoding_is_named_and_not_guessed(tmp_path, name):
    tiny = written(name, tmp_path)
    (tmp_path / tiny.name).write_bytes(tiny.content.decode().encode("cp1252"))
    with pytest.raises(ss.DataError, match="UTF-8") as caught:
        tiny.source(tmp_path)
    assert caught.value.path == str(tmp_path / tiny.name)


@pytest.mark.parametrize("name", ["classes", "yolo_text", "yolo_yaml", "voc_xml"])
def test_an_extension_in_capitals(tmp_path, name):
    tiny = written(name, tmp_path)
    clean, path = contents(tiny.source(tmp_path)), tmp_path / tiny.name
    path.rename(path.with_suffix(path.suffix.upper()))
    assert contents(tiny.source(tmp_path)) == clean


@pytest.mark.parametrize("name", TEXT_SETS)
@pytest.mark.parametrize("pattern", ["*", "**/*.*"], ids=["folders", "files"])
def test_a_set_made_of_links(tmp_path, name, pattern):
    real, linked = tmp_path / "real", tmp_path / "données (copy 2)"
    tiny = written(name, real)
    for path in (path for path in real.glob(pattern) if pattern == "*" or path.is_file()):
        (link := linked / path.relative_to(real)).parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(path)
    assert contents(tiny.source(linked)) == contents(tiny.source(real))


@pytest.mark.parametrize("ending", ["\x1a", "\r\n\x1a", "\x1a\r\n"])
def test_a_closing_ctrl_z_becomes_no_class(tmp_path, ending):
    (tmp_path / "rows.csv").write_text(f"image,label\na.png,cat{ending}")
    with pytest.raises(ss.DataError, match="Ctrl-Z"):
        ss.sources.table(tmp_path / "rows.csv")
