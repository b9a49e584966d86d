"""Pictures are checked by where their colours lie."""

import io

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw
from support import noise, numbered, one, save

import streamseg as ss
from streamseg._cli.main import main
from streamseg._drawing.colors import Legend
from streamseg._structures.classes import Classes
from streamseg._watching import showing

RED, BLUE = (250, 0, 0), (0, 0, 250)
CLASSES = Classes(3, ("road", "car", "sky"), ((0, 0, 0), RED, BLUE))


def drawn(value, size=64):
    """The first card's panels as arrays, its facts, and the legend's words."""
    legend = Legend(CLASSES.names, CLASSES.palette)
    card = showing._cards(value, 1, size, legend)[0]
    return [np.asarray(panel.picture) for panel in card.panels], card.facts, [text for _, text in legend.entries()]


def extent(panel, color):
    rows, columns = np.nonzero((panel == color).all(2))
    return columns.min(), rows.min(), columns.max() + 1, rows.max() + 1


@pytest.fixture
def written(monkeypatch):
    """All text that gets drawn."""
    texts, text = [], ImageDraw.ImageDraw.text
    monkeypatch.setattr(ImageDraw.ImageDraw, "text", lambda *given: texts.append(given[2]) or text(*given))
    return texts


@pytest.mark.parametrize("options", [None, {}, {"dtype": torch.bfloat16}, {"normalize_on_device": True}])
def test_image_labels_and_padding(options):
    image, label = noise(40, 48, 3), np.zeros((40, 48), np.uint8)
    label[:10], label[30:] = 1, 255
    pipe = one(image=image, semantic=label).normalize().pad(height=64, width=64)
    (plain, overlay), facts, words = drawn((pipe if options is None else pipe.batch(1, **options))[0])
    assert np.abs(plain[:40, :48] - image.astype(int)).max() <= 1
    assert np.abs(overlay[:10, :48] - (0.3 * image[:10] + 0.7 * np.array(RED))).max() <= 1
    assert set(plain[40:].flat) == set(overlay[:, 48:].flat) == {200, 240}
    assert (facts, sorted(words)) == ("40 x 48", ["0 road", "1 car", "ignored", "padding"])


def test_boxes_masks_and_keypoints_of_a_large_image_shrink_with_it():
    masks = np.zeros((1, 640, 640), bool)
    masks[0, 300:400, 200:300] = True
    instances = ss.Instances([[160, 240, 320, 480]], [2], masks=masks, keypoints=[[(500, 100, 1), (9, 9, 0)]])
    pipe = one(image=np.zeros((640, 640, 3), np.uint8), instances=instances)
    for value in (pipe[0], pipe.batch(1)[0]):
        (panel,), facts, words = drawn(value)
        assert extent(panel[24:], BLUE) == (16, 0, 32, 24)
        assert extent(panel[24:], (0, 0, 125)) == (20, 6, 30, 16)
        assert (tuple(panel[10, 50]), panel[:4, :4].max()) == (BLUE, 0)
        assert (facts, words) == ("640 x 640, objects: 1", ["2 sky"])


def test_views_share_a_scale_and_patch_masks_hide_their_patches():
    white = one(image=np.full((32, 32, 3), 255, np.uint8), patch_mask=np.array([[1, 0], [0, 0]]), label=1)
    (first, second), facts, words = drawn(white.views(lambda v: v, lambda v: v.resize(scale=0.5).flip()).batch(1)[0])
    assert (extent(first, first[0, 0]), extent(second, first[0, 0])) == ((0, 0, 32, 32), (16, 0, 32, 16))
    assert (facts, words) == ("car, 2 views, 32 x 32, 16 x 16", ["hidden patch"])


def test_deep_images_and_dense_extras_are_stretched():
    ramp = np.tile(np.linspace(1000, 40_000, 64), (64, 1))
    depth = np.where(ramp < 2000, np.nan, ramp)
    extras = {"depth": ss.Dense(depth), "after": ss.Dense(noise(64, 64, 3)), "other": np.zeros((64, 64))}
    pipe = one(image=np.dstack([ramp] * 5).astype(np.uint16), extras=extras)
    for sample in (pipe[0], pipe.normalize(20_000, 9000)[0]):
        (image, field, after), _, _ = drawn(sample)
        assert np.abs(image[0, :, 0] - np.linspace(0, 255, 64)).max() <= 1
        assert field[0, [0, -1]].tolist() == [[128] * 3, [255, 235, 60]]
        assert np.array_equal(after, noise(64, 64, 3))


def test_from_above_forward_is_up_and_left_is_left():
    points = np.repeat(np.array([[40, 0, 0], [0, 20, 0], [0, -20, 0]], np.float32), 5, 0)
    boxes = ss.Instances3d([[20, -10, 0, 12, 4, 2, np.pi / 2]], [2])
    pipe = one(points=points, point_labels=np.repeat([1, 0, 255], 5), instances3d=boxes)
    (cloud, voxels), facts, _ = drawn(pipe.voxelize((2, 2, 2), (-1, -21, -1, 41, 21, 1), 9, 9)[0], size=108)
    place = lambda x, y: ((21.6 - y) * 5, (41.6 - x) * 5)  # noqa: E731
    assert extent(cloud, RED)[:2] == pytest.approx(place(40, 0), abs=1.1)
    assert extent(cloud, (0, 0, 0))[:2] == pytest.approx(place(0, 20), abs=1.1)
    assert extent(cloud, BLUE) == pytest.approx((*place(22, -4), *place(18, -16)), abs=1.1)
    assert (voxels == (255, 235, 60)).all(2).sum() == 3 * 10 * 10
    assert facts == "3D boxes: 1"


@pytest.mark.parametrize(
    "fields",
    [
        {"points": np.empty((0, 4), np.float32)},
        {"points": np.ones((1, 3), np.float32)},
        {"semantic": np.array([[2**31 - 1, -1]])},
        {"image": np.full((1, 900), np.nan, np.float32)},
        {"instances": ss.Instances([[1, 2, 30, 40]], [0])},
        {"image": noise(5, 5, 2), "instances": ss.Instances([], [])},
    ],
)
def test_odd_samples_show_themselves_in_jupyter(fields):
    for value in (one(**fields)[0], one(**fields).batch(1)[0]):
        assert max(Image.open(io.BytesIO(value._repr_png_())).size) > 256


def test_what_has_nothing_to_draw_stays_text_in_jupyter(shapes):
    assert [value._repr_png_() for value in (shapes[0], numbered(1)[0], numbered(1).batch(1)[0])] == [None] * 3
    assert shapes[0].show().tobytes() == shapes.decode()[0].show().tobytes()


def test_the_sources_class_names_reach_every_picture(shapes, written):
    pipe = shapes.take(2).decode().views(lambda view: view)
    with pipe.batch(2).loader(1, executor="processes") as loader:
        batch = next(iter(loader))
    for value in (shapes, pipe[0].views[0], pipe.replay("0001"), batch.to("cpu"), batch.views[0].replace()):
        written.clear()
        value.show(size=32)
        assert "0 background" in written
    pipe.show(class_names=["sea"])
    assert {"0 sea", "class 2"} <= set(written)


def test_a_grid_of_samples_and_one_of_steps(shapes, written):
    pipe = shapes.shuffle().decode().resize(short=32).flip().batch(2).map(len)
    pipe.show(3, epoch=2)
    assert [text for text in written if text.isdecimal()] == [sample.key for sample in shapes.shuffle().at_epoch(2)][:3]
    written.clear()
    pipe.show_steps("0007")
    assert [text for text in written if "(" in text or text == "0007"] == [
        "decode()",
        "resize(short=32)",
        "flip()",
        "0007",
    ]
    with pytest.raises(TypeError, match="got a str"):
        shapes.map(lambda sample: sample.key).show()


def test_users_text_stays_text(written):
    keys = ["<b>a\n\x1b[31m", "\U000f0001", "\U000f0002", "x" * 100_000 + "1", "x" * 100_000 + "2"]
    pictures = [ss.Sample(key, image=noise(4, 4, 3)).show() for key in keys]
    assert written[0] == "<b>a\\n\\x1b[31m"
    assert len({picture.tobytes() for picture in pictures}) == len(keys)
    assert len({picture.size for picture in pictures}) == 1


def test_the_show_command(shapes_folder, tmp_path, capsys, written):
    output = tmp_path / "[red].png"

    def show(*arguments, path=shapes_folder):
        written.clear()
        return main(["show", str(path), "-o", str(output), "--size", "64", *arguments])

    assert (show("-n", "3"), sum(text.isdecimal() for text in written)) == (0, 3)
    assert (show("--key", "0009"), written[0]) == (0, "0009")
    assert (show("--steps", "--recipe", "ade20k_train"), "random_flip()" in written) == (0, True)
    assert "[red].png" in capsys.readouterr().out
    before = output.read_bytes()
    save(tmp_path / "bad/a.png", noise(4, 4)).write_bytes(b"")
    assert [show("--key", "9"), show("-o", "x.txt"), show("-n", "0"), show(path=tmp_path / "bad")] == [1] * 4
    assert [line[:6] for line in capsys.readouterr().err.splitlines()] == ["error:"] * 4
    assert (output.read_bytes(), Image.open(output).format) == (before, "PNG")


@pytest.mark.parametrize("folder", ["cityscapes_small", "coco_panoptic", "yolo_seg", "kitti", "semantickitti"])
def test_real_sets_are_drawn_with_their_class_names(data, folder, tmp_path, written):
    assert main(["show", str(data / folder), "-n", "1", "-o", str(tmp_path / "a.jpg")]) == 0
    assert any(text.split()[0].isdecimal() and text.split()[-1].isalpha() for text in written if " " in text)


def test_deep_and_multi_band_images_show_their_type_and_range(written):
    deep = noise(300, 300, 5, high=1000, dtype=np.uint16) + 7
    deep[150, 150, 4] = 60000  # one value, in a band that is not shown
    pipe = one(image=deep).pad(height=320, width=320)
    for value in (pipe[0], pipe.batch(1)[0]):
        assert drawn(value)[1] == "300 x 300, uint16 7 to 60000, bands 0-2 of 5"
    floats = np.float32([[-1024.5, np.nan], [0.25, 3]])
    assert drawn(one(image=floats)[0])[1] == "2 x 2, float32 -1024.5 to 3, has NaN or infinity"
    assert drawn(one(image=np.uint8([[[1, 2, 3, 4]]]))[0])[1] == "1 x 1, uint8 1 to 4, bands 0-2 of 4"
    one(image=np.dstack([floats * 1e30] * 2))[0].show(size=16)
    assert " ".join(written[1:]) == "2 x 2, float32 -1.0245e+33 to 3e+30, band 0 of 2, has NaN or infinity"
