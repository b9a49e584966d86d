"""The ways in which sets of volumes and of .npy images are published."""

import json

import numpy as np
import pytest
from support import noise, save
from volumes import AFFINE, nifti, scans

from streamseg._cli.main import main

VOXELS = noise(6, 5, 4, high=900, dtype=np.int16)
IDS = (VOXELS % 3).astype(np.uint8)

SETS = {
    "decathlon": (["imagesTr/liver_{}.nii.gz"], "labelsTr/liver_{}.nii.gz"),
    "nnunet": (["imagesTr/a_00{}_0000.nii.gz", "imagesTr/a_00{}_0001.nii.gz"], "labelsTr/a_00{}.nii.gz"),
    "nnunet_one_channel": (["imagesTr/a_00{}_0000.nii.gz"], "labelsTr/a_00{}.nii.gz"),
    "kits": (["case_{}/imaging.nii.gz"], "case_{}/segmentation.nii.gz"),
    "brats": (["B_{0}/B_{0}_flair.nii", "B_{0}/B_{0}_t1.nii", "B_{0}/B_{0}_t1ce.nii"], "B_{0}/B_{0}_seg.nii"),
    "side_by_side": (["p{}.nii.gz"], "p{}_gt.nii.gz"),
    "other_endings": (["images/p{}.nii"], "masks/p{}_mask.nii.gz"),
}


@pytest.mark.parametrize("name", SETS)
def test_usual_layouts_load_in_one_line(tmp_path, check, name):
    images, label = SETS[name]
    for case in range(3):
        nifti(tmp_path / label.format(case), IDS)
        for channel, image in enumerate(images):
            nifti(tmp_path / image.format(case), VOXELS + channel)
    checked = check(tmp_path)
    assert (checked.status, checked.kinds, [size for _, _, size in checked.sizes]) == (0, [], [12])
    sample = checked.pipe().decode()[5]
    assert checked.pipe().num_classes == 3
    assert np.array_equal(sample.image, VOXELS[::-1, ::-1, 1].T[..., None] + np.arange(len(images)))
    assert np.array_equal(sample.semantic, IDS[::-1, ::-1, 1].T)


def test_splits_class_names_and_single_files(tmp_path, check):
    for name, voxels in {"imagesTr/a": VOXELS, "labelsTr/a": IDS, "imagesTs/b": VOXELS}.items():
        nifti(tmp_path / f"msd/{name}.nii.gz", voxels)
    (tmp_path / "msd/dataset.json").write_text(json.dumps({"labels": {"0": "background", "1": "liver", "2": "tumour"}}))
    checked = check(tmp_path / "msd")
    assert (checked.status, checked.sizes) == (0, [("slices", "train", 4), ("slices", "test", 4)])
    assert checked.pipe().class_names == ("background", "liver", "tumour")
    for ending in ("", "/a.nii.gz"):
        assert check(f"{tmp_path}/msd/imagesTr{ending}").sizes == [("slices", "", 4)]
        pair = check(f"{tmp_path}/msd/imagesTr{ending}", "--labels", f"{tmp_path}/msd/labelsTr{ending}")
        assert pair.pipe().decode()[0].semantic.max() == 2
    scans(tmp_path / "own/train"), scans(tmp_path / "own/val", 1), nifti(tmp_path / "own/test/a.nii", VOXELS, None)
    assert check(tmp_path / "own").sizes == [("slices", "train", 21), ("slices", "val", 7), ("slices", "test", 4)]
    assert main(["show", str(tmp_path / "msd"), "-o", str(tmp_path / "a.png")]) == 0


def test_each_bad_volume_is_named_once(tmp_path, check):
    images, labels = scans(tmp_path, 4, (40, 40, 10))
    (images / "case0.nii.gz").write_bytes((images / "case0.nii.gz").read_bytes()[:-50])
    nifti(labels / "case1.nii.gz", np.zeros((40, 40, 10), np.uint8), AFFINE * [[-1], [1], [1], [1]])
    (labels / "case2.nii.gz").unlink()
    checked = check(tmp_path)
    assert sorted(checked.kinds) == ["affine", "orphan", "unread", "unreadable"]
    assert (list(checked.unread), checked.sizes) == (["images/case1.nii.gz"], [("slices", "", 10)])


def test_masks_of_0_and_255_get_their_label_map(tmp_path, check):
    nifti(tmp_path / "a.nii", VOXELS), nifti(tmp_path / "a_mask.nii", (IDS > 1) * np.uint8(255))
    assert check(tmp_path).pipe().decode()[0].semantic.max() == 1


@pytest.mark.parametrize("labels", ["npy", "png", "volumes", None])
def test_npy_images_and_volumes(tmp_path, check, labels):
    (tmp_path / "images").mkdir()
    np.save(tmp_path / "images/a.npy", VOXELS)
    if labels == "png":
        save(tmp_path / "labels/a.png", IDS[..., 0])
    elif labels:
        (tmp_path / "labels").mkdir()
        np.save(tmp_path / "labels/a.npy", IDS if labels == "volumes" else IDS[..., 0])
    checked = check(tmp_path)
    expected = {"volumes": ("slices", "", 6), None: ("images", "", 1)}.get(labels, ("segmentation", "", 1))
    assert (checked.kinds, checked.sizes) == ([], [expected])
    assert np.array_equal(checked.pipe().decode()[0].image, VOXELS[0, ..., None] if labels == "volumes" else VOXELS)


def test_the_real_volumes_keep_their_own_classes(data, check):
    checked = check(data / "nifti")
    assert [checked.pipe(at).num_classes for at in range(2)] == [118, 2]
