"""GeoTIFFs and GeoJSON files for tests, written by GDAL."""

import json

import numpy as np
import pytest
import rasterio

UTM, GRID = "EPSG:32616", rasterio.Affine(0.5, 0, 733_601, 0, -0.5, 3_725_139)


def geotiff(path, pixels, transform=GRID, crs=UTM, mask=None, **options):
    """`pixels` are (H, W) or (H, W, C), and are returned."""
    path.parent.mkdir(parents=True, exist_ok=True)
    bands = np.atleast_3d(pixels).transpose(2, 0, 1)
    options = {"tiled": True, "blockxsize": 32, "blockysize": 32, "transform": transform, "crs": crs} | options
    with (
        rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True),
        rasterio.open(path, "w", "GTiff", *bands.shape[::-1], dtype=bands.dtype, **options) as file,
    ):
        file.write(bands)
        if mask is not None:
            file.write_mask(mask)
    return pixels


def polygon(*rings, grid=GRID):
    """Its rings are given in pixels."""
    closed = ([*map(tuple, ring), tuple(ring[0])] for ring in rings)
    return {"type": "Polygon", "coordinates": [[list(map(float, grid @ point)) for point in ring] for ring in closed]}


def box(left, top, right, bottom):
    return [(left, top), (right, top), (right, bottom), (left, bottom)]


def outlines(path, *features, crs="urn:ogc:def:crs:EPSG::32616"):
    """Each feature is a geometry, or that and its class."""
    pairs = (one if isinstance(one, tuple) else (one, None) for one in features)
    records = [{"type": "Feature", "properties": {"class": kind}, "geometry": shape} for shape, kind in pairs]
    member = {"crs": {"type": "name", "properties": {"name": crs}}} if crs else {}
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"type": "FeatureCollection", **member, "features": records}))
    return path


@pytest.fixture(params=["whole", "by windows"])
def reading(request, monkeypatch):
    """Small files stand in for large ones."""
    if request.param == "by windows":
        monkeypatch.setattr("streamseg._formats.tiff_windows._FEWEST_PIXELS", 0)
        monkeypatch.setattr("streamseg._formats.footprints._SIDE", 32)
