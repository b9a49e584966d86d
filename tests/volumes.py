"""Small volumes for tests."""

import nibabel as nib
import numpy as np
from support import noise

AFFINE = np.array([[2, 0, 0, -10], [0, 2, 0, 20], [0, 0, 2, 5], [0, 0, 0, 1.0]])


def nifti(path, voxels, affine=AFFINE, kind=nib.Nifti1Image, **fields):
    """`fields` are set in the header as they are, after nibabel has written it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    nib.save(kind(voxels, affine, dtype=voxels.dtype), path)
    if fields:
        with nib.openers.Opener(path) as file:
            data = file.read()
        header = kind.header_class(data[: kind.header_class.sizeof_hdr])
        for name, value in fields.items():
            header[name] = value
        with nib.openers.Opener(path, "wb") as file:
            file.write(header.binaryblock + data[header.sizeof_hdr :])
    return path


def scans(folder, count=3, shape=(9, 11, 7), affine=AFFINE):
    """The folders of images and labels. A voxel's class is its value's remainder by 4."""
    for number in range(count):
        voxels = noise(*shape, seed=number, high=2000, dtype=np.int16) - 1000
        nifti(folder / f"images/case{number}.nii.gz", voxels, affine)
        nifti(folder / f"labels/case{number}.nii.gz", (voxels % 4).astype(np.uint8), affine)
    return folder / "images", folder / "labels"


def content(path):
    """All bytes of a file, header and extensions included, after inflating."""
    with nib.openers.Opener(path) as file:
        return file.read()
