import nibabel as nib
import numpy as np
import pytest
import torch
from support import noise
from volumes import AFFINE, content, nifti, scans

import streamseg as ss

REAL = {"ct": ("example_ct_sm", "example_seg"), "spinal_cord": ("t2", "t2_seg-manual")}


def write(pipe, folder, predict=lambda batch: batch.semantic, **options):
    with ss.writers.Volumes(pipe, folder, **options) as writer:
        for batch in pipe:
            writer.add(batch, predict(batch))


def tiled(source, side):
    tiles = source.decode().tiles(height=side, width=side, stride=side - 3)
    return tiles.random_flip().random_flip(direction="vertical").batch(16, stride=8)


@pytest.mark.parametrize("axis", ["axial", "coronal", "sagittal"])
@pytest.mark.parametrize("name", REAL)
def test_the_truth_through_tiles_and_flips_is_the_real_label_byte_for_byte(data, tmp_path, name, axis):
    image, label = (data / "nifti" / name / f"{stem}.nii.gz" for stem in REAL[name])
    write(tiled(ss.sources.slices(image, label, axis=axis), 48), tmp_path)
    assert content(tmp_path / image.name) == content(label)


@pytest.mark.parametrize("axis", ["axial", "coronal", "sagittal", 1])
def test_oblong_voxels_any_order_and_recoded_labels(tmp_path, axis):
    affine = np.array([[0, 0, -2.3, 1], [0.7, 0, 0, 2], [0, -1, 0, 3], [0, 0, 0, 1]])
    images, labels = scans(tmp_path, 2, affine=affine)
    source = ss.sources.slices(images, labels, axis=axis, reduce_zero_label=True, label_map={0: 5}, num_classes=6)
    write(tiled(source.shuffle(), 12), tmp_path / "out")
    for name in ("case0.nii.gz", "case1.nii.gz"):
        assert content(tmp_path / "out" / name) == content(labels / name)


def test_scores_without_labels_get_the_images_header(tmp_path):
    voxels = noise(6, 7, 8, 2, high=300, dtype=np.int16)
    path = nifti(tmp_path / "in/a.nii", voxels, scl_slope=2, scl_inter=-300, descrip=b"a scan", cal_max=80)
    write(ss.sources.slices(path.parent).decode().batch(3), tmp_path / "out", lambda batch: batch.images.tensors)
    written, original = nib.load(tmp_path / "out/a.nii"), nib.load(path)
    assert np.array_equal(written.dataobj, voxels.argmax(3))
    assert written.get_data_dtype() == np.uint8
    changed = {name for name, value in original.header.items() if value.tobytes() != written.header[name].tobytes()}
    assert changed == {"dim", "datatype", "bitpix", "cal_max"}


def test_a_class_that_the_labels_type_cannot_hold_widens_it(tmp_path):
    pipe = ss.sources.slices(*scans(tmp_path, 1), num_classes=400).decode().batch(4)
    write(pipe, tmp_path / "out", lambda batch: batch.semantic + 300)
    stored = nib.load(tmp_path / "labels/case0.nii.gz").get_fdata()
    assert np.array_equal(nib.load(tmp_path / "out/case0.nii.gz").dataobj, stored + 300)


def test_a_label_with_an_ignored_affine_does_not_misplace_the_prediction(tmp_path):
    ids = noise(4, 5, 6, high=3)
    image, label = nifti(tmp_path / "a.nii", ids), nifti(tmp_path / "b.nii", ids, np.eye(4))
    write(ss.sources.slices(image, label, affines="ignore").decode().batch(4), tmp_path / "out")
    assert np.array_equal(nib.load(tmp_path / "out/a.nii").affine, AFFINE)


def test_npy_volumes_and_joined_pipes(tmp_path):
    np.save(path := tmp_path / "a.npy", noise(4, 5, 6, high=3, dtype=np.int64))
    parts = {f"along{axis}": ss.sources.slices(path, path, axis=axis) for axis in range(3)}
    write(ss.concat(parts).shuffle().decode().batch(4), tmp_path / "out")
    assert [(tmp_path / "out" / part / "a.npy").read_bytes() for part in parts] == [path.read_bytes()] * 3


def test_missing_and_repeated_slices_and_existing_files_are_errors(tmp_path, shapes):
    images, labels = scans(tmp_path, 2)
    source = ss.sources.slices(images, labels)
    with pytest.raises(ValueError, match="'case1' lacks 4"):
        write(source.take(10).decode().batch(4), tmp_path / "out")
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["case0.nii.gz"]
    with pytest.raises(FileExistsError):
        write(source.decode().batch(4), labels, lambda batch: torch.zeros_like(batch.semantic))
    with pytest.raises(ValueError, match="came twice"):
        write(source.repeat(2).decode().batch(4), tmp_path / "out", overwrite=True)
    with pytest.raises(ValueError, match="does not come from sources"):
        ss.writers.Volumes(shapes.decode().batch(2), tmp_path)
