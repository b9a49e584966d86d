"""Files that GDAL writes mean what they mean to GDAL: whole, by the window, and without imagecodecs."""

import numpy as np
import pytest
from support import noise

import streamseg as ss
from streamseg._formats import tiff, tiff_windows

rasterio = pytest.importorskip("rasterio")
pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
GRID = rasterio.Affine(10, 0, 500_000, 0, -10, 4_000_000)
TILED = {"tiled": True, "blockxsize": 16, "blockysize": 16}


def write(path, pixels, driver="GTiff", part=None, then=None, **options):
    """Returns what GDAL reads back, (H, W, C). Only the window `part` is written."""
    path.parent.mkdir(parents=True, exist_ok=True)
    bands = np.atleast_3d(pixels).transpose(2, 0, 1)
    options = {"transform": GRID, "crs": "EPSG:32633"} | options
    with rasterio.open(path, "w", driver, *bands.shape[::-1], dtype=bands.dtype, **options) as file:
        if part is None:
            file.write(bands)
        elif part:
            file.write(bands[:, slice(*part[0]), slice(*part[1])], window=part)
        if then:
            then(file)
    with rasterio.open(path) as file:
        return file.read().transpose(1, 2, 0)


def image(path, **options):
    return ss.sources.table([{"image": path}]).decode(**options)[0].image


def pair(root, decoding=None, **options):
    if not (root / "images").exists():
        write(root / "images/a.tif", noise(40, 50, 3))
    return ss.sources.segmentation(root / "images", root / "labels", **options).decode(**decoding or {})[0].semantic


def same(ours, expected):
    return np.array_equal(ours[..., : expected.shape[2]], expected, equal_nan=True) and ours.dtype == expected.dtype


@pytest.fixture(params=["whole", "windows"])
def way(request, monkeypatch):
    if request.param == "windows":
        monkeypatch.setattr(tiff_windows, "_FEWEST_PIXELS", 1)


@pytest.mark.parametrize("compress", ["none", "lzw", "zstd"])
@pytest.mark.parametrize("bands", [1, 3])
@pytest.mark.parametrize("bits", [2, 3, 4, 7, 8, 10, 12, 16])
def test_every_depth(tmp_path, way, bits, bands, compress):
    pixels = noise(40, 50, bands, high=2**bits, dtype=np.uint8 if bits <= 8 else np.uint16)
    assert same(write(tmp_path / "a.tif", pixels, nbits=bits, compress=compress, **TILED), pixels)
    assert same(image(tmp_path / "a.tif"), pixels)


@pytest.mark.parametrize("options", [{}, {"endianness": "big"}, {"photometric": "miniswhite"}, TILED])
@pytest.mark.parametrize("compress", ["none", "lzw", "zstd", "packbits"])
@pytest.mark.parametrize("bits", [1, 2, 4, 8, 16])
def test_labels_without_imagecodecs_are_right_or_ask_for_it(tmp_path, monkeypatch, bits, compress, options):
    ids = noise(40, 50, high=min(2**bits, 999), dtype=np.uint8 if bits <= 8 else np.uint16)
    write(tmp_path / "labels/a.tif", ids, nbits=bits, compress=compress, **options)
    assert np.array_equal(pair(tmp_path, ignore_index=255), ids)
    monkeypatch.setattr(tiff, "_has_imagecodecs", lambda: False)
    if bits == 16 and "photometric" in options and compress in ("lzw", "zstd"):
        with pytest.raises(ss.DataError, match="needs imagecodecs"):
            pair(tmp_path, ignore_index=255)
    else:
        assert np.array_equal(pair(tmp_path, ignore_index=255), ids)


@pytest.mark.parametrize("layout", [TILED, TILED | {"interleave": "band"}, {"blockysize": 8}, {"blockysize": 40}])
@pytest.mark.parametrize("part", [(), ((16, 32), (0, 50))])
@pytest.mark.parametrize("compress", ["none", "lzw"])
@pytest.mark.parametrize(
    ("dtype", "nodata"), [("u1", None), ("u1", 7), ("i2", -9999), ("f4", np.nan), ("f4", -3.4028234663852886e38)]
)
def test_sparse_files(tmp_path, way, dtype, nodata, compress, part, layout):
    options = {"sparse_ok": True, "nodata": nodata, "compress": compress, **layout}
    expected = write(tmp_path / "a.tif", noise(40, 50, 3, dtype=dtype), part=part, **options)
    assert same(image(tmp_path / "a.tif"), expected)


def masked_by_gdal(path):
    with rasterio.open(path) as file:
        return np.where(file.read_masks(1), file.read(1).astype(float), 255)


@pytest.mark.parametrize(("dtype", "nodata"), [("u1", 99), ("u2", 65535), ("i1", -128), ("i4", -1), ("f4", np.nan)])
def test_nodata_in_a_label_is_ignored(tmp_path, way, dtype, nodata):
    ids = noise(40, 50, high=3, dtype=dtype)
    ids[5:9, 7:30] = nodata
    write(tmp_path / "labels/a.tif", ids, part=((0, 32), (0, 32)), nodata=nodata, sparse_ok=True, **TILED)
    assert np.array_equal(pair(tmp_path, num_classes=3), masked_by_gdal(tmp_path / "labels/a.tif"))


@pytest.mark.parametrize("form", ["mask", "alpha"])
def test_a_labels_mask_is_ignored(tmp_path, way, form):
    ids, mask = noise(40, 50, high=3), noise(40, 50, high=2, seed=1) * 255
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True):
        if form == "mask":
            write(tmp_path / "labels/a.tif", ids, then=lambda file: file.write_mask(mask), **TILED)
        else:
            write(tmp_path / "labels/a.tif", np.dstack([ids, mask]), alpha="yes", **TILED)
    assert (expected := masked_by_gdal(tmp_path / "labels/a.tif")).max() == 255
    assert np.array_equal(pair(tmp_path), expected)


def test_nodata_that_is_also_a_class_is_never_guessed(tmp_path, way):
    ids = write(tmp_path / "labels/a.tif", noise(40, 50, high=3), nodata=0, **TILED)[..., 0]
    with pytest.raises(ss.DataError, match="add 0: 0 to label_map") as caught:
        pair(tmp_path)
    assert caught.value.kind == "nodata"
    assert np.array_equal(pair(tmp_path, label_map={0: 0}), ids)
    assert np.array_equal(pair(tmp_path, label_map={0: 255}), masked_by_gdal(tmp_path / "labels/a.tif"))
    assert np.array_equal(pair(tmp_path, reduce_zero_label=True), ids - 1)


def test_nodata_in_coloured_labels(tmp_path, way):
    ids, colors = noise(40, 50, high=3), np.uint8([(0, 0, 0), (9, 0, 0), (0, 9, 9)])
    write(tmp_path / "labels/a.tif", colors[ids], nodata=0, **TILED)
    assert np.array_equal(pair(tmp_path, palette=colors), ids)
    assert np.array_equal(pair(tmp_path, palette=colors[1:]), ids - 1)


def test_a_mask_whose_255_is_nodata_is_in_no_doubt(tmp_path, way):
    ids = write(tmp_path / "labels/a.tif", noise(40, 50, high=2) * 255, nodata=255, **TILED)[..., 0]
    assert np.array_equal(pair(tmp_path), ids)


@pytest.mark.parametrize(
    ("change", "is_elsewhere"),
    [
        (rasterio.Affine.translation(0.01, 0), False),
        (rasterio.Affine.translation(0, 1), True),
        (rasterio.Affine.scale(1.1), True),
        (rasterio.Affine.rotation(5), True),
        (rasterio.Affine.translation(0, 40) @ rasterio.Affine.scale(1, -1), True),
    ],
)
def test_a_label_of_another_place_is_refused(tmp_path, way, change, is_elsewhere):
    ids = write(tmp_path / "labels/a.tif", noise(40, 50, high=3), transform=GRID @ change, **TILED)[..., 0]
    if is_elsewhere:
        with pytest.raises(ss.DataError, match="pixels away"):
            pair(tmp_path)
    assert np.array_equal(pair(tmp_path, {"georeference": "ignore"} if is_elsewhere else {}), ids)


@pytest.mark.parametrize("kind", ["Area", "Point"])
@pytest.mark.parametrize("grid", [GRID, GRID @ rasterio.Affine.rotation(30)])
def test_the_place_is_gdals(tmp_path, grid, kind):
    write(tmp_path / "a.tif", noise(4, 5), transform=grid, then=lambda file: file.update_tags(AREA_OR_POINT=kind))
    assert np.allclose(tiff.decode_tiff((tmp_path / "a.tif").read_bytes(), "a", 99).place, grid[:6], rtol=0, atol=1e-6)


def test_overviews_and_their_masks_are_no_pages(tmp_path, way):
    def finish(file):
        file.write_mask(True)
        file.build_overviews([2, 4])

    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True):
        assert same(write(tmp_path / "a.tif", noise(40, 50, 3), then=finish, **TILED), image(tmp_path / "a.tif"))


def test_infrared_that_gdal_marks_as_alpha(tmp_path, way):
    pixels = write(path := tmp_path / "a.tif", noise(40, 50, 4), **TILED)
    with pytest.raises(ss.DataError, match=r"decode\(bands=\(0, 1, 2, 3\)\)"):
        image(path)
    assert np.array_equal(image(path, bands=(3, 0)), pixels[..., [3, 0]])
    pixels[..., 3] = noise(40, 50, high=2) * 255
    assert np.array_equal(write(tmp_path / "b.tif", pixels, **TILED)[..., :3], image(tmp_path / "b.tif"))


@pytest.mark.parametrize(
    ("bits", "bands"), [(4, 1), (8, 1), (9, 1), (12, 3), (15, 1), (16, 1), (16, 3), (8, 3), (8, 4), (8, 6)]
)
def test_jpeg_2000(tmp_path, bits, bands):
    pixels = noise(40, 50, bands, high=2**bits, dtype=np.uint8 if bits <= 8 else np.uint16)
    write(tmp_path / "a.jp2", pixels, "JP2OpenJPEG", reversible=True, quality=100, nbits=bits)
    assert same(image(tmp_path / "a.jp2"), pixels)


@pytest.mark.parametrize("bits", [1, 2, 4])
def test_shallow_png_labels(tmp_path, bits):
    ids = write(tmp_path / "labels/a.png", noise(40, 50, high=2**bits), "PNG", nbits=bits)[..., 0]
    assert np.array_equal(pair(tmp_path), ids)
    assert np.array_equal(pair(tmp_path, palette=[(grey,) * 3 for grey in range(0, 256, 255 // (2**bits - 1))]), ids)


WHOLE_JP2 = {"driver": "JP2OpenJPEG", "reversible": True, "quality": "5,30,100", "tileparts": "layers"}


@pytest.mark.parametrize(
    ("name", "options", "is_lossy"),
    [
        ("a.tif", {"compress": "webp"}, True),
        ("a.tif", {"compress": "webp", "webp_lossless": True}, False),
        ("a.tif", {"compress": "jpeg"}, True),
        ("a.tif", {"compress": "lerc", "max_z_error": 2}, True),
        ("a.tif", {"compress": "lerc_deflate", "max_z_error": 2}, True),
        ("a.tif", {"compress": "lerc_zstd", "max_z_error": 2}, True),
        ("a.tif", {"compress": "lerc"}, False),
        ("a.tif", {"compress": "lerc_zstd"}, False),
        ("a.jp2", {"driver": "JP2OpenJPEG"}, True),
        ("a.jp2", {"driver": "JP2OpenJPEG", "reversible": True, "quality": 10}, True),
        ("a.jp2", {"driver": "JP2OpenJPEG", "reversible": True, "quality": 100}, False),
        *(("a.jp2", {**WHOLE_JP2, "codeblock_style": style, "sop": True, "eph": True}, False) for style in (1, 4, 63)),
        ("a.webp", {"driver": "WEBP"}, True),
        ("a.webp", {"driver": "WEBP", "lossless": True}, False),
    ],
)
def test_lossy_labels_of_any_codec_are_refused(tmp_path, name, options, is_lossy):
    ids = noise(40, 50, high=90)
    assert (write(tmp_path / "labels" / name, np.dstack([ids] * 3), **options)[..., 0] != ids).any() == is_lossy
    if is_lossy:
        with pytest.raises(ss.DataError, match="lossless label"):
            pair(tmp_path)
    else:
        assert np.array_equal(pair(tmp_path), ids)


def test_several_bands_of_one_bit_are_black_and_white(tmp_path, way):
    pixels = write(tmp_path / "a.tif", noise(40, 50, 3, high=2), nbits=1, interleave="band", **TILED)
    assert same(image(tmp_path / "a.tif"), pixels * 255)
