import re
import shutil

import pytest
from PIL import Image
from support import python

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


def test_a_wrong_folder_is_one_line(tmp_path, capsys):
    assert demo(tmp_path, tmp_path / "none") == demo(tmp_path, tmp_path) == 1
    assert [line.startswith(f"error: {tmp_path}") for line in capsys.readouterr().err.splitlines()] == [True, True]


@pytest.mark.parametrize(
    ("folder", "source"), [("ade20k",) * 2, ("voc",) * 2, ("cityscapes",) * 2, ("camvid", "segmentation")]
)
def test_the_demo_recognises_real_layouts(data, tmp_path, capsys, folder, source):
    assert demo(tmp_path, data / folder) == 0
    assert capsys.readouterr().out.startswith(f"{source}(")
