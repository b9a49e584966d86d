"""From label files to class ids."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support import labelled, noise, save

import streamseg as ss
from streamseg._formats.labels import LabelCoding
from streamseg._formats.picture import Picture

RED, GREEN, BLUE = (255, 0, 0), (0, 255, 0), (0, 0, 255)


def row(*values, dtype=np.uint8):
    return np.array([values], dtype)


def test_a_value_out_of_range_names_file_value_and_count(tmp_path):
    pipe = labelled(tmp_path, row(0, 1, 7), num_classes=3).crop(top=0, left=0, height=1, width=1).batch(1)
    with pytest.raises(ss.DataError, match=r"labels/a\.png.*value 7 \(1 pixel\).*0 to 2.*num_classes") as caught:
        list(pipe.loader(workers=2))
    assert caught.value.path == str(tmp_path / "labels/a.png")


@pytest.mark.parametrize("options", [{}, {"num_classes": 512}])
@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_sixteen_bit_labels_keep_their_values(tmp_path, options, name):
    batch = labelled(tmp_path, row(1, 256, 300, 511, dtype=np.uint16), name, **options).batch(1)[0]
    assert batch.semantic.tolist() == [[[1, 256, 300, 511]]]


def test_with_many_classes_255_is_a_class_and_padding_is_not(tmp_path):
    batch = labelled(tmp_path, row(255, dtype=np.uint16), num_classes=300).pad(width=2).batch(1)[0]
    assert batch.semantic.tolist() == [[[255, 65535]]]
    assert batch.ignore_index == 65535


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"reduce_zero_label": True}, [255, 0, 1, 255]),
        ({"reduce_zero_label": True, "label_map": {0: 1, 1: 0}}, [255, 1, 0, 255]),
        ({"label_map": {0: 1, 1: 2, 2: 0}}, [1, 2, 0, 255]),
        ({"label_map": {255: -100}, "ignore_index": -100, "num_classes": 3}, [0, 1, 2, -100]),
        ({"label_map": {2: 1000}}, [0, 1, 1000, 255]),
    ],
)
def test_reduce_then_map(tmp_path, options, expected):
    assert labelled(tmp_path, row(0, 1, 2, 255), **options)[0].semantic.tolist() == [expected]


@given(
    st.sampled_from([np.uint8, np.uint16, np.int32]), st.integers(1, 60), st.booleans(), st.sampled_from([255, -1, 999])
)
def test_the_table_equals_a_plain_loop(dtype, width, reduce, ignore):
    stored = np.repeat(noise(3, width, high=9, seed=width, dtype=dtype), 1 + width % 19, axis=1)
    label_map = {3: 0, 4: ignore}

    def plain(value):
        value = (ignore if value == 0 else value - 1) if reduce else value
        return label_map.get(value, value)

    ids = LabelCoding(9, ignore, reduce, label_map).class_ids(Picture(stored[..., None]), "a")
    assert ids.tolist() == [[plain(value) for value in line] for line in stored.tolist()]
    stored[width % 3, width * 7 % stored.shape[1]] = 77
    with pytest.raises(ss.DataError, match="77"):
        LabelCoding(9, ignore, reduce, label_map).class_ids(Picture(stored[..., None]), "a")


def test_masks_of_0_and_255_are_never_guessed_and_padding_stays_ignored(tmp_path):
    with pytest.raises(ss.DataError, match="label_map"):
        labelled(tmp_path, row(0, 255), num_classes=2)
    mapped = labelled(tmp_path, row(0, 255), num_classes=2, label_map={255: 1})
    assert mapped.pad(width=3)[0].semantic.tolist() == [[0, 1, 255]]


def test_a_jpeg_mask_is_an_error_that_says_so(tmp_path):
    mask = np.tril(np.full((20, 20), 255, np.uint8))
    with pytest.raises(ss.DataError, match=r"JPEG.*PNG"):
        labelled(tmp_path, mask, "a.jpg", num_classes=2, label_map={255: 1})[0]


@pytest.mark.parametrize("colors", [3, 256])
def test_a_palette_png_gives_indices_or_with_a_table_its_colours(tmp_path, colors):
    label = Image.fromarray(row(0, 1, 2))
    label.putpalette([*RED, *GREEN, *BLUE] + [0] * 3 * (colors - 3))
    assert labelled(tmp_path, label, num_classes=3)[0].semantic.tolist() == [[0, 1, 2]]
    assert labelled(tmp_path, label, palette=[BLUE, RED, GREEN])[0].semantic.tolist() == [[1, 2, 0]]


def test_colour_coded_labels_need_a_table_that_knows_every_colour(tmp_path):
    label = row(RED, GREEN, GREEN, BLUE)
    with pytest.raises(ss.DataError, match="palette="):
        labelled(tmp_path, label)[0]
    with pytest.raises(ss.DataError, match=r"\(0, 255, 0\) \(2 pixels\)"):
        labelled(tmp_path, label, palette=[RED, BLUE])[0]
    pipe = labelled(tmp_path, label, palette={GREEN: 0, RED: 1, BLUE: 255})
    assert pipe[0].semantic.tolist() == [[1, 0, 0, 255]]
    assert (pipe.num_classes, pipe.palette) == (2, (GREEN, RED))


@pytest.mark.parametrize("mode", ["1", "LA", "RGB", "RGBA"])
def test_ids_saved_in_another_mode_read_the_same(tmp_path, mode):
    label = Image.fromarray(row(0, 1, 1, dtype=bool if mode == "1" else np.uint8)).convert(mode)
    assert labelled(tmp_path, label, num_classes=2)[0].semantic.tolist() == [[0, 1, 1]]


def test_float_labels_must_be_whole(tmp_path):
    assert labelled(tmp_path, row(0, 2, dtype=np.float32), "a.tif")[0].semantic.tolist() == [[0, 2]]
    with pytest.raises(ss.DataError, match="fractions"):
        labelled(tmp_path, row(0, 0.5, dtype=np.float32), "a.tif")[0]


def turned_photo(folder, orientation, label_is_upright=True):
    upright = np.zeros((32, 48), np.uint8)
    upright[:16, :16] = 1
    stored = np.rot90(upright, {3: 2, 6: 1}[orientation])
    exif = Image.Exif()
    exif[0x0112] = orientation
    save(folder / "images/a.jpg", stored * 255, exif=exif)
    save(folder / "labels/a.png", upright if label_is_upright else stored)
    return ss.sources.segmentation(folder / "images", folder / "labels")


@pytest.mark.parametrize("orientation", [3, 6])
def test_a_turned_photo_and_its_label_share_a_frame(tmp_path, orientation):
    for is_upright, policy in ((True, "apply"), (False, "ignore")):
        sample = turned_photo(tmp_path, orientation, is_upright).decode(exif=policy)[0]
        assert np.array_equal(sample.image[..., 0] > 127, sample.semantic)


def test_the_wrong_exif_policy_is_named(tmp_path):
    with pytest.raises(ss.DataError, match=r"orientation 6.*exif='ignore'"):
        turned_photo(tmp_path, 6, label_is_upright=False).decode()[0]


def test_a_size_mismatch_names_both_files_and_sizes(tmp_path):
    save(tmp_path / "images/a.jpg", noise(4, 6, 3))
    save(tmp_path / "labels/a.png", noise(5, 6))
    with pytest.raises(ss.DataError, match=r"labels/a\.png.*5×6.*images/a\.jpg is 4×6"):
        ss.sources.segmentation(tmp_path / "images", tmp_path / "labels").decode()[0]


def test_real_colour_coded_masks(data):
    colors = [
        (60, 16, 152),
        (132, 41, 246),
        (110, 193, 228),
        (254, 221, 58),
        (226, 169, 41),
        (155, 155, 155),
        (0, 0, 0),
    ]
    for tile in sorted((data / "dubai_aerial").glob("Tile*")):
        for sample in ss.sources.segmentation(tile / "images", tile / "masks", palette=colors).decode():
            painted = Image.open(tile / "masks" / f"{sample.key}.png").convert("RGB")
            assert np.array_equal(np.array(colors)[sample.semantic], painted)


@pytest.mark.parametrize("name", ["a.jpg", "a.webp"])
def test_a_lossy_label_is_refused_even_in_range_unless_every_value_is_mapped(tmp_path, name):
    mask = np.tril(np.full((20, 20), 15, np.uint8))
    with pytest.raises(ss.DataError, match="lossless"):
        labelled(tmp_path, mask, name, num_classes=100)[0]
    threshold = {value: int(value > 127) for value in range(256)}
    assert np.array_equal(labelled(tmp_path / "b", mask * 17, "a.jpg", label_map=threshold)[0].semantic, mask > 0)


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_a_mask_in_the_alpha_channel_is_refused(tmp_path, name):
    with pytest.raises(ss.DataError, match="alpha"):
        labelled(tmp_path, row((0, 0, 0, 0), (0, 0, 0, 255)), name)[0]


def test_reducing_never_ignores_a_real_class(tmp_path):
    with pytest.raises(ValueError, match="real class"):
        labelled(tmp_path, row(0), reduce_zero_label=True, ignore_index=0)
    sample = labelled(tmp_path, row(0, 1, 255), reduce_zero_label=True, ignore_index=-100)[0]
    assert sample.semantic.tolist() == [[-100, 0, -100]]
