"""Shuffled slices of gzipped CT volumes, beside MONAI with its cache.

python benchmarks/slices.py IMAGE.nii.gz LABEL.nii.gz
"""

import argparse
import tempfile
from collections import Counter
from pathlib import Path
from unittest import mock

import monai
import nibabel as nib
import numpy as np
import torch
from monai import transforms
from timing import drain, machine, report, time_in_turns

import streamseg as ss
from streamseg._decoders import slices as decoder

KEYS, WINDOW, BATCH_SIZE = ("image", "label"), (-160, 240), 16


def write_set(image, label, folder, volumes, zoom):
    """Copies whose slices are `zoom` times as large. Noise keeps the enlarged images from compressing too well."""
    for kind, path in (("images", image), ("labels", label)):
        original = nib.as_closest_canonical(nib.load(path))
        voxels = np.asarray(original.dataobj).repeat(zoom, 0).repeat(zoom, 1)
        if kind == "images" and zoom > 1:
            voxels += np.random.default_rng(0).integers(-10, 10, voxels.shape).astype(voxels.dtype)
        (folder / kind).mkdir()
        first = folder / kind / "0.nii.gz"
        nib.save(nib.Nifti1Image(voxels, original.affine @ np.diag([1 / zoom, 1 / zoom, 1, 1])), first)
        for number in range(1, volumes):
            first.with_name(f"{number}.nii.gz").write_bytes(first.read_bytes())
    return voxels.size * 3 / 1e6


def ours(folder, side, **options):
    source = ss.sources.slices(folder / "images", folder / "labels", num_classes=118, **options)
    pipe = source.shuffle().decode().random_crop(height=side, width=side).random_flip().intensity_window(*WINDOW)
    loader = pipe.batch(BATCH_SIZE).loader(workers=0)
    return lambda: drain(loader)


def theirs(folder, side):
    """Both ways hold the windowed volumes in memory, so that only crops, flips and batching are timed."""
    files = [{"image": path, "label": folder / "labels" / path.name} for path in sorted((folder / "images").iterdir())]
    fixed = [
        transforms.LoadImaged(KEYS, ensure_channel_first=True),
        transforms.Orientationd(KEYS, "LPS", labels=None),
        transforms.ScaleIntensityRanged("image", *WINDOW, 0.0, 1.0, clip=True),
        transforms.EnsureTyped(KEYS, dtype=(torch.float32, torch.int64), track_meta=False),
    ]
    monai.data.set_track_meta(True)
    volumes = monai.data.CacheDataset(files, transforms.Compose(fixed), copy_cache=False, progress=False)
    monai.data.set_track_meta(False)  # its own advice for speed
    drawn = [transforms.RandSpatialCropd(KEYS, (side, side)), transforms.RandFlipd(KEYS, 0.5, 1)]
    patches = monai.data.GridPatchDataset(
        volumes,
        monai.data.PatchIterd(KEYS, (None, None, 1)),
        transforms.Compose([transforms.SqueezeDimd(KEYS, -1), *drawn]),
        with_coordinates=False,
    )
    cut = [
        {key: volume[key][..., number].contiguous() for key in KEYS}
        for volume in volumes
        for number in range(volume["image"].shape[-1])
    ]
    slices = monai.data.CacheDataset(cut, transforms.Compose(drawn), copy_cache=False, progress=False)
    loaders = {
        "MONAI, volumes": monai.data.DataLoader(
            monai.data.ShuffleBuffer(patches, None, len(cut)), batch_size=BATCH_SIZE
        ),
        "MONAI, slices": monai.data.DataLoader(slices, batch_size=BATCH_SIZE, shuffle=True),
    }
    return {name: lambda own=own: sum(len(batch["image"]) for batch in own) for name, own in loaders.items()}


def inflations(run, epochs=3):
    """For each file and epoch."""
    with mock.patch.object(decoder, "parse_voxels", wraps=decoder.parse_voxels) as parse:
        for _ in range(epochs):
            run()
    counts = Counter(call.args[1].path for call in parse.call_args_list)
    return counts.total() / len(counts) / epochs


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image", type=Path, help="a CT volume with axial slices of at least 96 × 96")
    parser.add_argument("label", type=Path)
    parser.add_argument("--volumes", type=int, default=10)
    parser.add_argument("--rounds", type=int, default=5)
    given = parser.parse_args()
    print(machine(), f"MONAI {monai.__version__}", sep=", ")
    for zoom in (1, 4):
        with tempfile.TemporaryDirectory() as scratch:
            folder, side = Path(scratch), 96 * zoom
            third = write_set(given.image, given.label, folder, given.volumes, zoom) * max(given.volumes / 3, 3.1)
            passes = {"streamseg": ours(folder, side), "a third kept": ours(folder, side, memory_mb=third)}
            report(f"Crops of {side} × {side}", time_in_turns(passes | theirs(folder, side), given.rounds))
            print(f"  with a third kept, a file is inflated {inflations(passes['a third kept']):.2f} times an epoch")
