"""GeoJSON outlines on GeoTIFFs, against GDAL's own way from the map to a mask."""

import json
import shutil

import numpy as np
import pytest
import tifffile
from scenes import GRID, UTM, box, geotiff, outlines, polygon, rasterio, reading  # noqa: F401
from support import noise, save

import streamseg as ss
from streamseg._formats import gdal

SHAPE = 90, 120


def scene(folder, *features, grid=GRID, **options):
    geotiff(folder / "images/a.tif", noise(*SHAPE, 2, dtype=np.uint16), grid)
    return folder / "images", outlines(folder / "labels/a.geojson", *features, **options).parent


def by_gdal(features, grid=GRID):
    return gdal.library().features.rasterize(features, SHAPE, transform=grid)


def drawn(seed, grid=GRID):
    rng = np.random.default_rng(seed)
    rings = (rng.uniform(-10, 120, 2) + rng.uniform(-25, 25, (5, 2)) for _ in range(12))
    ringed = polygon(box(10.2, 10.3, 50, 60), box(20, 20, 30.7, 41), grid=grid)
    return [(polygon(ring, grid=grid), int(rng.integers(1, 4))) for ring in rings] + [(ringed, 2)]


def test_spacenets_outlines_give_the_mask_beside_them(data, reading):  # noqa: F811
    folder = data / "spacenet"
    source = ss.sources.geojson(folder / "sample_geotiff.tif", folder / "geotiff_labels.geojson", masks=True)
    sample, mask = source.decode()[0], tifffile.imread(folder / "sample_fp_mask_from_geojson.tif")
    assert np.array_equal(sample.semantic * 255, mask)
    assert len(sample.instances) == 43
    assert np.array_equal(sample.instances.masks.any(0), mask > 0)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("grid", [GRID, GRID @ rasterio.Affine.rotation(30)], ids=["north up", "turned"])
def test_labels_and_objects_are_gdals(tmp_path, reading, seed, grid):  # noqa: F811
    features = drawn(seed, grid)
    source = ss.sources.geojson(*scene(tmp_path, *features, grid=grid), class_property="class", masks=True)
    sample, each = source.decode()[0], [(by_gdal([shape], grid) > 0, label) for shape, label in features]
    assert np.array_equal(sample.semantic, expected := by_gdal(features, grid))
    assert np.array_equal(sample.instances.masks, [mask for mask, _ in each if mask.any()])
    assert sample.instances.labels.tolist() == [label for mask, label in each if mask.any()]
    assert np.allclose(sample.instances.boxes[-1], (10.2, 10.3, 50, 60), atol=1e-4)
    assert np.array_equal(source[0].instances.boxes, sample.instances.boxes)
    cut = source.decode().crop(top=30, left=17, height=50, width=70)[0]
    assert np.array_equal(cut.semantic, expected[30:80, 17:87])
    assert (source.decode().random_crop(height=4, width=4, containing=2)[0].semantic == 2).any()


@pytest.mark.parametrize(
    ("system", "stated", "given"),
    [
        ("EPSG:4326", None, None),
        ("EPSG:4326", "urn:ogc:def:crs:OGC:1.3:CRS84", None),
        ("EPSG:4326", "EPSG:4326", None),
        ("EPSG:3857", "http://www.opengis.net/def/crs/EPSG/0/3857", None),
        ("EPSG:32617", "EPSG:32616", "epsg:32617"),
        (UTM, None, None),
        (UTM, "EPSG:4326", "image"),
    ],
)
def test_outlines_in_another_coordinate_system(tmp_path, system, stated, given):
    features = drawn(0)
    moved = [(gdal.library().warp.transform_geom(UTM, system, shape), label) for shape, label in features]
    source = ss.sources.geojson(*scene(tmp_path, *moved, crs=stated), class_property="class", crs=given)
    assert np.array_equal(source.decode()[0].semantic, by_gdal(features))


def test_outlines_in_pixels_need_no_georeference(tmp_path):
    image = save(tmp_path / "a.png", noise(*SHAPE, 3))
    path = outlines(tmp_path / "a.geojson", polygon(box(3, 4, 9, 6), grid=rasterio.Affine.identity()), crs=None)
    with pytest.raises(ss.DataError, match="crs='pixels'"):
        ss.sources.geojson(image, path).decode()[0]
    label = ss.sources.geojson(image, path, crs="pixels").decode()[0].semantic
    assert label.sum() == label[4:6, 3:9].sum() == 12


@pytest.mark.parametrize("name", ["EPSG:999999", "Mars 2000", "projection.prj", "+init=x"])
def test_an_unknown_coordinate_system_is_named(tmp_path, name):
    folders = scene(tmp_path, polygon(box(1, 1, 9, 9)), crs=name)
    with pytest.raises(ss.DataError, match="unknown") as caught:
        ss.sources.geojson(*folders).decode()[0]
    assert (name in str(caught.value), caught.value.kind, caught.value.path[-9:]) == (True, "georeference", "a.geojson")
    with pytest.raises(ValueError, match="unknown"):
        ss.sources.geojson(*folders, crs=name)


@pytest.mark.parametrize("system", [None, 'LOCAL_CS["site",UNIT["metre",1]]'])
def test_an_image_without_a_known_system_is_named(tmp_path, system):
    folders = scene(tmp_path, polygon(box(1, 1, 9, 9)))
    geotiff(tmp_path / "images/a.tif", noise(*SHAPE), crs=system)
    with pytest.raises(ss.DataError, match=r"a\.tif: .*coordinate system"):
        ss.sources.geojson(*folders).decode()[0]
    assert ss.sources.geojson(*folders, crs="image").decode()[0].semantic.sum() == 64


def test_projs_downloads_are_switched_off():
    gdal._c_interface().OSRSetPROJEnableNetwork(1)
    with gdal.offline():
        assert gdal._c_interface().OSRGetPROJEnableNetwork() == 0


def test_outlines_that_all_lie_elsewhere_are_no_empty_label(tmp_path):
    images, labels = scene(tmp_path, polygon(box(1, 1, 9, 9)), crs="EPSG:32617")
    for place in (labels, labels / "a.geojson"):
        with pytest.raises(ss.DataError, match="read as EPSG:32617, none of its outlines"):
            ss.sources.geojson(images, place).decode()[0]
    assert not ss.sources.geojson(*scene(tmp_path), masks=True).decode()[0].semantic.any()


def classes(folder, values, **options):
    features = [(polygon(box(at, 0, at + 1, 1)), value) for at, value in enumerate(values)]
    source = ss.sources.geojson(*scene(folder, *features), class_property="class", instances=True, **options)
    sample = source.decode()[0]
    return sample.semantic[0, : len(values)].tolist(), sample.instances.labels.tolist(), source.class_names


def test_class_ids(tmp_path):
    assert classes(tmp_path, ["road", "pond"]) == ([2, 1], [2, 1], ("background", "pond", "road"))
    assert classes(tmp_path, [10, 2.0, "2"]) == ([10, 2, 2], [10, 2, 2], None)
    assert classes(tmp_path, ["road", 2], class_names=["land", "road", "pond"])[0] == [1, 2]
    assert classes(tmp_path, [0, "cloud", 7], label_map={0: 1, "cloud": 255, 7: 0})[:2] == ([1, 255, 0], [1])
    assert classes(tmp_path / "train", ["road", "pond"])[0] == [2, 1]
    assert classes(tmp_path / "val", ["road"])[0] == [2]


@pytest.mark.parametrize(
    ("values", "options", "words"),
    [
        ([0, 1], {}, "label_map="),
        (["road"], {"class_names": ["road", "pond"]}, "class 0 is for"),
        (["lake"], {"class_names": ["background", "pond"]}, "'lake' is not one of"),
        (["road", None], {}, r"features\[1\] has no text or number"),
    ],
)
def test_classes_in_doubt_are_refused(tmp_path, values, options, words):
    with pytest.raises(ss.DataError, match=words):
        classes(tmp_path, values, **options)


def test_other_geometries(tmp_path):
    one, two = polygon(box(0, 0, 2, 2)), polygon(box(5, 5, 8, 8))
    two["coordinates"] = [[[*point, 12.5] for point in two["coordinates"][0][:-1]]]  # with heights, and not closed
    both = {"type": "MultiPolygon", "coordinates": [one["coordinates"], two["coordinates"]]}
    line = {"type": "LineString", "coordinates": one["coordinates"][0]}
    flat = polygon([(1, 1), (2, 2)])
    folders = scene(tmp_path, None, {"type": "GeometryCollection", "geometries": [both, line]}, flat)
    with pytest.raises(ss.DataError, match=r"features\[1\] is a LineString"):
        ss.sources.geojson(*folders).decode()[0]
    sample = ss.sources.geojson(*folders, masks=True, other_shapes="drop").decode()[0]
    assert (sample.instances.areas.tolist(), sample.meta.dropped) == ([13], {"other_shapes": 1, "bad_rings": 1})


def test_one_file_for_many_images_packs_caches_and_runs_in_processes(tmp_path, reading):  # noqa: F811
    features, grids = drawn(1), [GRID @ rasterio.Affine.translation(x, 0) for x in (0, 60, 5000)]
    for number, grid in enumerate(grids):
        geotiff(tmp_path / f"images/{number}.tif", noise(*SHAPE, 2, dtype=np.uint16) + 1, grid, nodata=0)
    moved = [(gdal.library().warp.transform_geom(UTM, "EPSG:4326", shape), label) for shape, label in features]
    path = outlines(tmp_path / "all.geojson", *moved, crs=None)
    source = ss.sources.geojson(tmp_path / "images", path, class_property="class", masks=True)
    ss.pack(source, tmp_path / "shards")
    ss.pack(ss.sources.shards(tmp_path / "shards"), tmp_path / "again")
    cached = source.decode(nodata="mask").cache(tmp_path / "cache")
    with cached.batch(3).loader(1, executor="processes", start_method="fork") as loader:
        (first,) = loader
    for batch in (first, cached.batch(3)[0], ss.sources.shards(tmp_path / "again").decode().batch(3)[0]):
        assert np.array_equal(batch.semantic, [by_gdal(features, grid) for grid in grids])
        assert [meta.georeference.transform for meta in batch.meta] == [grid[:6] for grid in grids]
        assert len(batch.instances[0]) > len(batch.instances[2]) == 0


def test_an_archive_and_a_changed_file(tmp_path):
    images, labels = scene(tmp_path / "set", polygon(box(0, 0, 2, 2)))
    archive = shutil.make_archive(tmp_path / "set", "zip", tmp_path / "set")
    assert ss.sources.geojson(f"{archive}/images", f"{archive}/labels").decode()[0].semantic.sum() == 4
    source = ss.sources.geojson(images, labels).decode()
    assert source[0].semantic.sum() == 4
    (labels / "a.geojson").write_text(json.dumps(polygon(box(0, 0, 3, 3))))  # a lone geometry
    assert source[0].semantic.sum() == 9
