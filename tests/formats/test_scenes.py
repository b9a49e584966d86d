"""Nodata, bands in several files, labels on other grids, and a sample's place on the ground."""

import numpy as np
import pytest
from scenes import GRID, UTM, box, geotiff, outlines, polygon, rasterio, reading  # noqa: F401
from support import noise, save

import streamseg as ss
from streamseg._formats import gdal

pytestmark = pytest.mark.usefixtures("reading")
Affine, SHAPE = rasterio.Affine, (70, 90)


def pairs(folder, **options):
    return ss.sources.segmentation(folder / "images", folder / "labels", num_classes=3, **options)


def holed(folder, form):
    """The image as it is stored, its label, and where it has no data."""
    is_void = noise(14, 18, high=4).repeat(5, 0).repeat(5, 1) == 0
    dtype, value = {"value": (np.int16, -9999), "NaN": (np.float32, np.nan)}.get(form, (np.uint8, 0))
    pixels = noise(*SHAPE, 3, high=200, dtype=dtype) + 1
    pixels[0, :, 1] = 0  # which is a part of a colour
    pixels[is_void, : 1 if form == "NaN" else 3] = 7 if form in ("mask", "alpha") else value
    options = {"value": {"nodata": value}, "black": {"nodata": 0}, "mask": {"mask": ~is_void}}.get(form, {})
    if form == "alpha":
        geotiff(folder / "images/a.tif", np.dstack([pixels, ~is_void * np.uint8(255)]), photometric="RGB", alpha="YES")
    else:
        geotiff(folder / "images/a.tif", pixels, **options)
    return pixels, geotiff(folder / "labels/a.tif", noise(*SHAPE, high=3)), is_void


@pytest.mark.parametrize("form", ["value", "black", "NaN", "mask", "alpha", "stated"])
def test_nodata_becomes_padding(tmp_path, form):
    pixels, label, is_void = holed(tmp_path, form)
    kept = pairs(tmp_path).decode().batch(1)[0]
    assert np.array_equal(kept.images.tensors[0].permute(1, 2, 0), pixels, equal_nan=True)
    assert not kept.images.mask.any()
    source, cut = pairs(tmp_path).decode(nodata=0 if form == "stated" else "mask"), np.s_[9:60, 84:20:-1]
    batch = source.crop(top=9, left=21, height=51, width=64).flip().batch(1)[0]
    assert np.array_equal(batch.images.mask[0], is_void[cut])
    assert np.array_equal(batch.semantic[0], np.where(is_void, 255, label)[cut])
    assert np.array_equal(batch.images.tensors[0].permute(1, 2, 0), np.where(is_void[..., None], 0, pixels)[cut])


def test_that_padding_follows_warps_caches_and_processes(tmp_path):
    holed(tmp_path, "black")
    tiles = pairs(tmp_path).decode(nodata="mask").tiles(height=48, width=48)
    plain, cached = (own.random_rotate(40).pad(width=60).batch(4) for own in (tiles, tiles.cache(tmp_path / "cache")))
    with plain.loader(1, executor="processes", start_method="fork") as loader:
        (remote,) = loader
    for batch in (plain[0], cached[0], cached[0], remote):
        assert np.array_equal(batch.images.mask, batch.semantic == 255)
        assert np.array_equal(batch.images.mask, plain[0].images.mask)
        assert batch.meta == plain[0].meta


def warped_by_gdal(values, transform, system, fill):
    out, warp = np.full(SHAPE, fill, values.dtype), gdal.library().warp
    places = {"src_transform": transform, "src_crs": system, "dst_transform": GRID, "dst_crs": UTM}
    warp.reproject(values, out, **places, init_dest_nodata=False, tolerance=0)
    return out


@pytest.mark.parametrize(
    "change", [Affine.translation(-7, 12), Affine.scale(3), Affine.scale(0.6), Affine.rotation(20), Affine.scale(1, -1)]
)
def test_a_label_on_another_grid_is_refused_or_aligned(tmp_path, change):
    grid = GRID @ Affine.translation(0, 40) @ change
    geotiff(tmp_path / "images/a.tif", noise(*SHAPE, 3))
    label = geotiff(tmp_path / "labels/a.tif", noise(50, 60, high=3), grid)
    with pytest.raises(ss.DataError, match="georeference='align'"):
        pairs(tmp_path).decode()[0]
    aligned, expected = pairs(tmp_path).decode(georeference="align"), warped_by_gdal(label, grid, UTM, 255)
    assert np.array_equal(aligned[0].semantic, expected)
    assert np.array_equal(aligned.crop(top=33, left=5, height=20, width=30)[0].semantic, expected[33:53, 5:35])


def test_a_label_in_another_coordinate_system(tmp_path):
    (east,), (north,) = gdal.library().warp.transform(UTM, "EPSG:4326", [GRID.c + 3], [GRID.f + 2])
    grid = Affine(1e-5, 0, east, 0, -1e-5, north)
    geotiff(tmp_path / "images/a.tif", noise(*SHAPE, 3))
    label = geotiff(tmp_path / "labels/a.tif", noise(50, 60, high=3), grid, "EPSG:4326")
    aligned = pairs(tmp_path).decode(georeference="align")
    xs, ys = GRID @ np.meshgrid(np.arange(SHAPE[1]) + 0.5, np.arange(SHAPE[0]) + 0.5)
    xy = gdal.library().warp.transform(UTM, "EPSG:4326", xs.ravel(), ys.ravel())
    columns, rows = np.floor(~grid @ tuple(np.array(xy))).astype(int).reshape(2, *SHAPE)
    assert np.array_equal(aligned[0].semantic, np.where(columns < 0, 255, label[rows, columns]))
    geotiff(tmp_path / "labels/a.tif", noise(*SHAPE, high=3), crs="EPSG:32617")  # the same numbers in the next zone
    with pytest.raises(ss.DataError, match=r"EPSG:32617, but .* EPSG:32616"):
        pairs(tmp_path).decode()[0]
    with pytest.raises(ss.DataError, match="all of it outside"):
        aligned[0]


@pytest.mark.parametrize("patterns", [["*_R.tif", "*_gb.tif"], ["red/*.tif", "rest/x_*.tif"], ["*/R.tif", "*/GB.TIF"]])
def test_bands_in_separate_files(tmp_path, patterns):
    red, rest = noise(*SHAPE), noise(*SHAPE, 2, seed=1, high=999, dtype=np.uint16)
    for pattern, pixels in zip(patterns, (red, rest), strict=True):
        geotiff(tmp_path / "images" / pattern.replace("*", "a").replace("TIF", "tif"), pixels)
    label = geotiff(tmp_path / "labels/a.tif", noise(*SHAPE, high=3))
    path = outlines(tmp_path / "a.geojson", polygon(box(0, 0, 3, 3)))
    ss.pack(source := pairs(tmp_path, band_files=patterns), tmp_path / "shards")
    drawn = ss.sources.geojson(tmp_path / "images", path, band_files=patterns)
    alone, packed = ss.sources.images(tmp_path / "images", band_files=patterns), ss.sources.shards(tmp_path / "shards")
    for own in (source, packed, drawn, alone):
        assert own[0].key == "a"
        assert np.array_equal(own.decode()[0].image, np.dstack([red, rest]))
    assert np.array_equal(packed.decode()[0].semantic, label)
    tile = source.tiles(height=40, width=40).decode(bands=(2, 0))[1]
    assert np.array_equal(tile.image, np.dstack([rest[..., 1], red])[:40, 40:80])


def test_bands_that_are_missing_coarser_or_void(tmp_path):
    fine, patterns = geotiff(tmp_path / "a_10m.tif", noise(*SHAPE, dtype=np.uint16)), ["*_10m.tif", "*_20m.tif"]
    with pytest.raises(ss.DataError, match=r"a_20m\.tif: this band's file does not exist"):
        ss.sources.images(tmp_path, band_files=patterns)
    coarse = geotiff(tmp_path / "a_20m.tif", noise(30, 45, high=9, dtype=np.uint16), GRID @ Affine.scale(2), nodata=0)
    source = ss.sources.images(tmp_path, band_files=patterns)
    with pytest.raises(ss.DataError, match="georeference='align'"):
        source.decode()[0]
    doubled = np.pad(coarse.repeat(2, 0).repeat(2, 1), ((0, 10), (0, 0)))
    assert np.array_equal(source.decode(georeference="align")[0].image, np.dstack([fine, doubled]))
    assert np.array_equal(source.decode(georeference="align", nodata="mask").batch(1)[0].images.mask[0], doubled == 0)


def test_each_pixel_knows_its_place_on_the_ground(tmp_path):
    """The image holds twice each pixel's column and row."""
    grid = GRID @ Affine.rotation(10)
    geotiff(tmp_path / "a.tif", np.dstack([*np.indices(SHAPE, np.uint8)[::-1] * 2, noise(*SHAPE)]), grid)
    source = ss.sources.images(tmp_path).decode()
    pipe = source.tiles(height=40, width=50, stride=30).random_symmetry().random_crop(height=20, width=24)
    larger = source.resize(height=140, width=180).crop(top=9, left=5, height=20, width=24)[0]
    for sample in [*pipe, larger]:
        xs, ys, _ = sample.image.transpose(2, 0, 1) / 2 + 0.5
        place, centres = sample.meta.georeference, np.dstack(np.meshgrid(np.arange(24), np.arange(20))) + 0.5
        assert np.allclose(
            place.to_map(centres), np.dstack(grid @ (xs, ys)), rtol=0, atol=0.2 * (sample is larger) + 1e-6
        )
        assert place.crs == UTM
    assert source.repeat(4).mosaic(height=64, width=64)[0].meta.georeference is None
    assert ss.sources.images(save(tmp_path / "plain/a.png", noise(4, 4)).parent).decode()[0].meta.georeference is None
