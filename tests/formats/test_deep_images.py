"""16-bit, float and multi-band files keep their depth and bands from the file to the batch."""

import cv2
import numpy as np
import pytest
import tifffile
import torch
from support import noise, save

import streamseg as ss

REAL = ["tiff/uint16-5channel.tif", "tiff/16bit.MM.cropped.tif", "tiff/tiff_16bit_RGB.tiff", "pngsuite/basi2c16.png"]
MADE = {"one float band": 1, "13 float bands": 13}


@pytest.fixture(params=[*REAL, *MADE])
def deep(request, tmp_path):
    """A decoding pipe with a label, and the pixels as another library reads them."""
    (path := tmp_path / "images/a.tif").parent.mkdir()
    if request.param in MADE:
        pixels = noise(40, 50, bands := MADE[request.param], high=3000, dtype=np.float32) - 999.5
        tifffile.imwrite(path, pixels.squeeze(), photometric="minisblack", planarconfig="contig" if bands > 1 else None)
    else:
        path.symlink_to(real := request.getfixturevalue("data") / "images" / request.param)
        pixels = cv2.imread(real, cv2.IMREAD_UNCHANGED)[..., ::-1] if real.suffix == ".png" else tifffile.imread(real)
    save(tmp_path / "labels/a.png", noise(*pixels.shape[:2], high=3))
    return ss.sources.segmentation(path.parent, tmp_path / "labels").decode(), np.atleast_3d(pixels)


def test_moves_keep_every_value_and_the_type(deep):
    pipe, pixels = deep
    moved = pipe.crop(top=2, left=3, height=20, width=25).flip().pad(height=24, width=30, fill=700)
    expected = np.pad(pixels[2:22, 3:28][:, ::-1], ((0, 4), (0, 5), (0, 0)), constant_values=700)
    assert moved[0].image.dtype == pixels.dtype.newbyteorder("=")
    assert np.array_equal(moved[0].image, expected)
    batch = moved.batch(1)[0]
    assert np.array_equal(batch.images.tensors[0].permute(1, 2, 0).numpy(), expected)
    assert (~batch.images.mask).sum() == 20 * 25
    assert np.array_equal(pipe.rotate(90, expand=True)[0].image, np.rot90(pixels))


def test_resizing_and_normalising_equal_torch_in_the_files_own_units(deep):
    pipe, pixels = deep
    statistics = ss.check(pipe).statistics["channels"][0]
    mean, std = (torch.tensor(statistics[name], dtype=torch.float64)[:, None, None] for name in ("mean", "std"))
    batch = pipe.resize(height=21, width=77).normalize(statistics["mean"], statistics["std"]).batch(1)[0]
    whole = torch.from_numpy(pixels.astype(np.float64)).permute(2, 0, 1)[None]
    resized = torch.nn.functional.interpolate(whole, (21, 77), mode="bilinear", antialias=True)
    assert batch.images.tensors.shape == resized.shape
    assert (batch.images.tensors * std + mean - resized).abs().max() < (0.01 if pixels.dtype.kind == "f" else 0.52)
