"""Predictions as GeoTIFFs, read back by GDAL."""

import os

import numpy as np
import pytest
import tifffile
import torch
from scenes import GRID, UTM, geotiff, rasterio, reading  # noqa: F401
from support import noise, save

import streamseg as ss
from streamseg._formats.geotiff_draft import GeoTiffDraft

SHAPE = 300, 530


def scene(folder, transform=GRID, crs=UTM, **options):
    pixels = noise(*SHAPE, 3, high=200) + 1
    pixels[100:180, 250:270] = 0
    geotiff(folder / "images/a.tif", pixels, transform, crs, nodata=0)
    label = geotiff(folder / "labels/a.tif", noise(*SHAPE, high=3), transform, crs)
    return ss.sources.segmentation(folder / "images", folder / "labels", **({"num_classes": 3} | options)), label


def truth(batch):
    if hasattr(batch, "views"):
        return [truth(view) for view in batch.views]
    return torch.stack([batch.semantic == label for label in range(3)], 1).float()


def written(pipe, folder, predict=truth, **options):
    with ss.writers.GeoTiffs(pipe, folder, **options) as writer:
        keys = [whole.key for batch in pipe for whole in writer.add(batch, predict(batch))]
    assert os.listdir(folder) == [f"{key}.tif" for key in keys]
    return rasterio.open(folder / f"{keys[0]}.tif")


def flipped_tiles(source, **options):
    return source.tiles(height=128, width=160, **options).views(lambda v: v, lambda v: v.flip("diagonal"))


def test_spacenets_truth_comes_back_exactly_on_its_scene(data, tmp_path, reading):  # noqa: F811
    image = data / "spacenet/sample_geotiff.tif"
    source = ss.sources.geojson(image, data / "spacenet/geotiff_labels.geojson").decode(nodata="mask")
    pipe = source.tiles(height=256, width=256, stride=200).random_flip().batch(4)
    with written(pipe, tmp_path, lambda batch: truth(batch)[:, :2]) as file, rasterio.open(image) as original:
        assert np.array_equal(file.read(1) * 255, tifffile.imread(data / "spacenet/sample_fp_mask_from_geojson.tif"))
        assert (file.transform, file.crs.to_wkt()) == (original.transform, original.crs.to_wkt())
        assert file.block_shapes == [(256, 256)]


@pytest.mark.parametrize(
    ("steps", "predict"),
    [
        (lambda p: flipped_tiles(p, stride=(100, 50)), truth),
        (lambda p: p.tiles(height=128, width=128, stride=99).shuffle().random_symmetry(), lambda b: b.semantic),
        (lambda p: p.flip().pad(divisor=64).tiles(height=128, width=160), truth),
        (lambda p: p.quarter_turn().pad(divisor=32), lambda batch: batch.semantic),
    ],
)
def test_truth_comes_back_with_nodata_where_the_image_has_none(tmp_path, reading, steps, predict):  # noqa: F811
    grid, system = GRID @ rasterio.Affine.rotation(7), rasterio.CRS.from_proj4("+proj=laea +lat_0=33 +lon_0=-84")
    source, label = scene(tmp_path, grid, system)
    label[100:180, 250:270] = 255
    with written(steps(source.decode(nodata="mask")).batch(5), tmp_path / "out", predict) as file:
        assert np.array_equal(file.read(1), label)
        assert (file.transform, file.crs, file.nodata, file.dtypes) == (grid, system, 255, ("uint8",))


@pytest.mark.parametrize("held", [0, 100_000, 1 << 30])
def test_scores_are_the_stitchers(tmp_path, monkeypatch, held):
    monkeypatch.setattr("streamseg._structures.piecewise._MOST_HELD_BYTES", held)
    pipe = scene(tmp_path)[0].decode().tiles(height=128, width=160, stride=(50, 110)).batch(7)
    stitcher, scores = ss.Stitcher(pipe), lambda batch: torch.from_numpy(noise(len(batch), 3, 32, 40) / 9).float()
    (whole,) = [whole for batch in pipe for whole in stitcher.add(batch, scores(batch))]
    with written(pipe, tmp_path / "scores", scores, dtype="float32") as file:
        assert np.array_equal(file.read(), whole.prediction)
    with ss.writers.GeoTiffs(pipe, tmp_path / "own") as writer:
        writer.write(whole)
    with written(pipe, tmp_path / "ids", scores) as file, rasterio.open(tmp_path / "own/a.tif") as own:
        assert np.array_equal(file.read(1), whole.prediction.argmax(0))
        assert (own.profile, own.read().tobytes()) == (file.profile, file.read().tobytes())


def test_parts_are_written_while_tiles_still_come(tmp_path, monkeypatch):
    pipe, done, put = flipped_tiles(scene(tmp_path)[0].decode(), stride=100).batch(1), [], GeoTiffDraft.put
    monkeypatch.setattr(GeoTiffDraft, "put", lambda *given: done.append(given[-1].size) or put(*given))
    with pytest.raises(ValueError, match="never came"), ss.writers.GeoTiffs(pipe, tmp_path / "out") as writer:
        writer.add(pipe[0], truth(pipe[0]))
    assert sum(done) == 100 * 100
    assert os.listdir(tmp_path / "out") == []


@pytest.mark.parametrize(
    ("stored", "options"),
    [
        (np.uint8([0, 255, 255]), {"label_map": {255: 1}}),
        (np.uint8([1, 2, 3]), {"reduce_zero_label": True}),
        (np.uint16([0, 1, 999]), {"label_map": {999: 2}, "ignore_index": -100}),
        (np.uint8([(9, 9, 9), (200, 0, 0), (0, 0, 200)]), {"palette": [(9, 9, 9), (200, 0, 0), (0, 0, 200)]}),
    ],
)
def test_the_source_reads_what_was_written(tmp_path, stored, options):
    geotiff(tmp_path / "labels/a.tif", stored[scene(tmp_path)[1]])
    first, again = (
        lambda own=own: ss.sources.segmentation(tmp_path / "images", tmp_path / own, num_classes=3, **options)
        for own in ("labels", "out")
    )
    pipe = first().decode(nodata="mask")
    written(pipe.tiles(height=200, width=300).batch(2), tmp_path / "out").close()
    assert np.array_equal(again().decode()[0].semantic, pipe[0].semantic)


def test_no_file_is_lost(tmp_path):
    pipe = scene(tmp_path)[0].decode().tiles(height=200, width=300).batch(2)
    with pytest.raises(FileExistsError):
        written(pipe, tmp_path / "labels")
    with pytest.raises(ValueError, match="its own image"):
        written(pipe, tmp_path / "images", overwrite=True)
    before = (tmp_path / "labels/a.tif").read_bytes()
    with pytest.raises(ValueError, match="class 9"):
        written(pipe, tmp_path / "labels", lambda b: b.semantic + 9 * (b.keys[0] != "a@0,0"), overwrite=True)
    assert (os.listdir(tmp_path / "labels"), (tmp_path / "labels/a.tif").read_bytes()) == (["a.tif"], before)


def test_an_image_that_lies_nowhere(tmp_path):
    pipe = ss.sources.images(save(tmp_path / "in/a.png", noise(9, 9, 3)).parent).decode().batch(1)
    with pytest.warns(ss.DataWarning, match="no GeoTIFF tags"), ss.writers.GeoTiffs(pipe, tmp_path) as writer:
        writer.add(pipe[0], pipe[0].images.tensors[:, 0] > 99)
    assert np.array_equal(tifffile.imread(tmp_path / "a.tif"), noise(9, 9, 3)[..., 0] > 99)
