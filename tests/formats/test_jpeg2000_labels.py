"""A JPEG 2000 label loads if it has all its values, and is refused if it was cut to a rate."""

import io

import cv2
import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image
from support import noise, save

import streamseg as ss
from streamseg._formats.jpeg2000 import is_lossy

IDS = noise(9, 13, high=20).repeat(9, 0).repeat(11, 1)


def encoded(pixels=IDS, **options):
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG2000", **options)
    return file.getvalue()


def loaded(root, name, data):
    save(root / "images/a.png", noise(*IDS.shape, 3))
    (root / "labels").mkdir(exist_ok=True)
    (root / "labels" / name).write_bytes(data)
    return ss.sources.segmentation(root / "images", root / "labels").decode()[0].semantic


@pytest.mark.parametrize("progression", ["LRCP", "RLCP", "RPCL", "PCRL", "CPRL"])
@pytest.mark.parametrize(
    "layout",
    [
        {},
        {"precinct_size": (32, 64), "codeblock_size": (8, 16), "num_resolutions": 3, "plt": True},
        {"tile_size": (64, 48), "tile_offset": (3, 1), "offset": (7, 5), "num_resolutions": 3, "no_jp2": True},
    ],
)
def test_only_a_stream_with_all_its_layers_is_lossless(progression, layout):
    for pixels in (IDS, np.dstack([IDS, 9 * IDS, IDS[::-1]]), IDS * np.uint16(999)):
        # Pillow's writer scrambles deep tiles, so `pixels` is not what a whole stream holds.
        whole = np.asarray(Image.open(io.BytesIO(encoded(pixels, **layout))))
        for rates in ([0], [60, 20, 0], [60, 20], [30]):
            data = encoded(pixels, progression=progression, quality_layers=rates, **layout)
            has_changed = not np.array_equal(np.asarray(Image.open(io.BytesIO(data))), whole)
            assert is_lossy(data) == has_changed == (rates[-1] > 0)


def in_a_tiff(**options):
    tiles = (encoded(np.pad(IDS, ((0, 15), (0, 1)))[:, x : x + 48], no_jp2=True, **options) for x in (0, 48, 96))
    tifffile.imwrite(file := io.BytesIO(), tiles, shape=IDS.shape, dtype="u1", tile=(96, 48), compression="jpeg2000")
    return file.getvalue()


@pytest.mark.parametrize(
    ("name", "whole", "cut"),
    [
        ("a.jp2", encoded, lambda: encoded(quality_layers=[IDS.size / len(encoded()) * 1.02])),
        ("a.jp2", lambda: imagecodecs.jpeg2k_encode(IDS), lambda: cv2.imencode(".jp2", IDS)[1].tobytes()),
        ("a.tif", in_a_tiff, lambda: in_a_tiff(quality_layers=[10])),
    ],
)
def test_a_cut_label_is_refused(tmp_path, name, whole, cut):
    assert np.array_equal(loaded(tmp_path, name, whole()), IDS)
    with pytest.raises(ss.DataError, match="lossless label"):
        loaded(tmp_path, name, cut())


def test_damage_gives_a_verdict():
    rng, sound = np.random.default_rng(0), encoded(IDS[:40, :40], quality_layers=[9, 0], no_jp2=True)
    assert all(is_lossy(sound[:end]) for end in range(4, len(sound) - 2, 7))
    verdicts = set()
    for at in rng.integers(4, 200, 400):
        verdicts.add(is_lossy(sound[:at] + rng.bytes(1) + sound[at + 1 :]))
    assert verdicts == {False, True}
