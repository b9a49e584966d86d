"""512×512 crops of a tiled GeoTIFF and its label, beside TorchGeo; or with --predict, a 20,000² scene's memory."""

import argparse
import json
import multiprocessing
import os
import tempfile
import time
import warnings
from pathlib import Path

os.environ["PROJ_NETWORK"] = "OFF"
from timing import drain, machine, report, time_in_turns

# isort: split
import numpy as np
import rasterio
import rasterio.features
import torch
from large_tiff import peak_megabytes

import streamseg as ss

CROP, TILE, CROPS, BATCH = 512, 256, 64, 4


def write_scene(spacenet, side, folder, bands):
    """SpaceNet's sample, repeated: an image of 16 bits, its buildings as a raster, and the same as GeoJSON."""
    with rasterio.open(spacenet / "sample_geotiff.tif") as file:
        pixels, profile, step = file.read(1), file.profile, file.height
    document = json.loads((spacenet / "geotiff_labels.geojson").read_text())
    shapes = [feature["geometry"] for feature in document["features"]]
    mask = rasterio.features.rasterize(shapes, pixels.shape, transform=profile["transform"], dtype="uint8")
    profile |= {"height": side, "width": side, "tiled": True, "blockxsize": TILE, "blockysize": TILE}
    profile |= {"compress": "deflate", "zlevel": 1, "interleave": "pixel"}
    image = np.stack([np.rot90(pixels, turn) for turn in range(bands)])
    for name, values, nodata in (("images", image, 0), ("labels", mask[None], None)):
        (folder / name).mkdir()
        own = profile | {"count": len(values), "dtype": values.dtype, "nodata": nodata}
        with rasterio.Env(GDAL_CACHEMAX=64 << 20), rasterio.open(folder / name / "scene.tif", "w", **own) as file:
            for top in range(0, side, TILE):
                rows = np.arange(top, min(top + TILE, side))
                file.write(values[:, rows % step][..., np.arange(side) % step], window=((top, rows[-1] + 1), (0, side)))
    shifts = [(x * profile["transform"].a, y * profile["transform"].e) for y, x in np.ndindex(2 * (side // step + 1,))]
    rings = (np.array(shape["coordinates"][0]) + np.multiply(shift, step) for shift in shifts for shape in shapes)
    polygons = ({"type": "Polygon", "coordinates": [ring.tolist()]} for ring in rings)
    document["features"] = [{"type": "Feature", "properties": {}, "geometry": polygon} for polygon in polygons]
    (folder / "scene.geojson").write_text(json.dumps(document))


def our_crops(source):
    """Float32 images and int64 labels, as TorchGeo gives them."""
    crops = source.repeat(CROPS).decode().random_crop(height=CROP, width=CROP)
    loader = crops.batch(BATCH, dtype=torch.float32).loader(workers=0)
    return lambda: drain(loader)


def torchgeo_crops(folder, from_outlines):
    from torchgeo.datasets import RasterDataset, VectorDataset, stack_samples
    from torchgeo.samplers import RandomBatchGeoSampler

    class Labels(RasterDataset):
        is_image = False

    images = RasterDataset(folder / "images")
    outlines = {"paths": folder / "scene.geojson", "crs": images.crs, "res": images.res}
    both = images & (VectorDataset(**outlines) if from_outlines else Labels(folder / "labels"))
    count = BATCH if from_outlines else CROPS  # it reads the whole GeoJSON for each crop
    sampler = RandomBatchGeoSampler(both, CROP, BATCH, count)
    loader = torch.utils.data.DataLoader(both, batch_sampler=sampler, collate_fn=stack_samples)
    return lambda: sum(len(batch["mask"]) for batch in loader)


def predict(folder):
    """The truth as two scores for each pixel, from tiles that overlap. It returns CPU seconds and megabytes."""
    torch.set_num_threads(1)
    before, start = peak_megabytes(), time.process_time()
    source = ss.sources.geojson(folder / "images", folder / "scene.geojson")
    pipe = source.decode(nodata="mask").tiles(height=CROP, width=CROP, stride=448).random_flip().batch(BATCH)
    with ss.writers.GeoTiffs(pipe, folder / "predicted") as writer, pipe.loader(workers=1) as loader:
        for batch in loader:
            writer.add(batch, torch.stack([batch.semantic == 0, batch.semantic == 1], 1).float())
    return time.process_time() - start, before, peak_megabytes()


def differing_pixels(one, other):
    with rasterio.Env(GDAL_CACHEMAX=64 << 20), rasterio.open(one) as own, rasterio.open(other) as its:
        assert (own.transform, own.crs, own.shape) == (its.transform, its.crs, its.shape)
        strips = (((top, min(top + TILE, own.height)), (0, own.width)) for top in range(0, own.height, TILE))
        return sum(np.count_nonzero(own.read(window=strip) != its.read(window=strip)) for strip in strips)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("spacenet", type=Path, help="a folder with sample_geotiff.tif and geotiff_labels.geojson")
    parser.add_argument("--predict", action="store_true")
    parser.add_argument("--side", type=int, help="of the scene: 6,000, or with --predict 20,000")
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    print(machine())
    warnings.simplefilter("ignore", PendingDeprecationWarning)
    with tempfile.TemporaryDirectory() as name:
        folder, side = Path(name), arguments.side or (20_000 if arguments.predict else 6000)
        write_scene(arguments.spacenet, side, folder, 1 if arguments.predict else 4)
        if arguments.predict:
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                seconds, before, peak = pool.apply(predict, (folder,))
            wrong = differing_pixels(folder / "predicted/scene.tif", folder / "labels/scene.tif")
            print(f"{side:,}²: {seconds:.0f} s, {peak:.0f} MB at the peak ({before:.0f} MB after the imports)")
            print(f"{wrong} pixels differ from the label")
            return
        rasters = ss.sources.segmentation(folder / "images", folder / "labels", num_classes=2)
        outlines = ss.sources.geojson(folder / "images", folder / "scene.geojson")
        for title, source in (("a label raster", rasters), ("GeoJSON", outlines)):
            passes = {"streamseg": our_crops(source), "TorchGeo": torchgeo_crops(folder, source is outlines)}
            report(f"Crops of a {side:,}² scene with {title}", time_in_turns(passes, arguments.rounds))


if __name__ == "__main__":
    main()
