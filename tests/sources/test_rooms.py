"""Indoor rooms in both layouts."""

import numpy as np
import pytest

import streamseg as ss
from streamseg._inspection.layouts import find_layouts

ARRAYS = {
    "coord": np.float32([[0, 1, 2], [3, 4, 5], [6, 7, 8]]),
    "color": np.uint8([[9, 8, 7], [6, 5, 4], [255, 2, 1]]),
    "normal": np.eye(3, dtype=np.float32),
    "instance": np.int64([-1, 0, 4]),
}


def write_arrays(root, *rooms, **arrays):
    for room in rooms:
        (root / room).mkdir(parents=True, exist_ok=True)
        for name, values in (ARRAYS | arrays).items():
            np.save(root / room / f"{name}.npy", values)
    return root


def write_raw(root, *rooms, labels=(0, 39, 13)):
    files = {"points": np.hstack([ARRAYS["coord"], ARRAYS["color"]]), "semantic_mask": np.int64(labels)}
    for name, values in (files | {"instance_mask": np.int64([0, 1, 5])}).items():
        (root / name).mkdir(parents=True, exist_ok=True)
        for room in rooms:
            values.tofile(root / name / f"{room}.bin")
    return root


def keys(*arguments):
    return [sample.key for sample in ss.sources.rooms(*arguments)]


def test_both_layouts_give_the_same_room_also_from_shards(tmp_path):
    arrays = write_arrays(
        tmp_path / "a", "train/scene0000_00", segment20=np.int64([-1, 19, -1]), segment200=[7, 199, -1]
    )
    sources = [ss.sources.rooms(arrays), ss.sources.rooms(write_raw(tmp_path / "b", "scene0000_00"), None)]
    for number, source in enumerate(sources):
        ss.pack(source, tmp_path / f"shards{number}")
        for pipe in (source, ss.sources.shards(tmp_path / f"shards{number}")):
            sample = pipe.decode()[0]
            assert np.array_equal(sample.points, np.hstack([*ARRAYS.values()][: 3 - number]))
            assert sample.columns == ("x", "y", "z", "red", "green", "blue", "nx", "ny", "nz")[: 9 - 3 * number]
            assert (sample.point_labels.tolist(), sample.point_instance_ids.tolist()) == ([255, 19, 255], [0, 1, 5])
            assert (pipe.class_names[19], pipe.category_ids[19]) == ("otherfurniture", 39)
    inputs = ss.interop.to_pointcept(sources[0].decode().batch(1)[0])
    assert (inputs["segment"].tolist(), inputs["instance"].tolist()) == ([-1, 19, -1], [-1, 0, 4])
    assert sources[0].decode().mix3d(1)[0].point_instance_ids.tolist() == [0, 1, 5, 0, 6, 10]
    fine = ss.sources.rooms(arrays, labels="segment200", ignore_index=-1)
    assert (fine.num_classes, fine.decode()[0].point_labels.tolist()) == (200, [7, 199, -1])
    assert ss.sources.rooms(tmp_path / "b", None, num_classes=41).decode()[0].point_labels.tolist() == [0, 39, 13]


def test_splits_are_folders_areas_or_lists(tmp_path):
    areas = [f"Area_{number}" for number in range(1, 7)]
    for root in (
        write_arrays(tmp_path / "a", *(f"{area}/office_1" for area in areas), segment=np.int16([[0], [12], [3]])),
        write_raw(tmp_path / "b", *(f"{area}_office_1" for area in areas), labels=[0, 12, 3]),
    ):
        found = [[key[5] for key in keys(root, split)] for split in ("train", "val", ["Area_2", "Area_1"], None)]
        assert list(map("".join, found)) == ["12346", "5", "12", "123456"]
        assert [(layout.split, len(layout.pipe)) for layout in find_layouts(str(root))] == [("train", 5), ("val", 1)]
        source = ss.sources.rooms(root)
        assert (source.class_names[12], source.decode()[0].point_labels.tolist()) == ("clutter", [0, 12, 3])
    root = write_raw(tmp_path / "c", "scene0000_00", "scene0001_00")
    with pytest.raises(ss.DataError, match=r"no split 'train'.*None for all"):
        keys(root)
    (root / "meta_data").mkdir()
    (root / "meta_data/scannetv2_train.txt").write_text("\ufeffscene0001_00\r\n", "utf-8")
    (tmp_path / "own.txt").write_text("scene0000_00\nscene0009_00\n")
    assert keys(root) == ["scene0001_00"] == [sample.key for sample in find_layouts(str(root))[0].pipe]
    with pytest.raises(ss.DataError, match=r"own\.txt.*scene0009_00"):
        keys(root, tmp_path / "own.txt")
    with pytest.warns(ss.DataWarning, match="lacks Area_2"):
        keys(write_raw(tmp_path / "d", "Area_1_hall"))


@pytest.mark.parametrize(
    ("name", "values", "kind"),
    [
        ("color", np.zeros((2, 3)), "size_mismatch"),
        ("normal", np.zeros(3), "invalid"),
        ("segment20", np.int64([0, 20, 1]), "label_range"),
        ("instance", np.int64([0, -7, 1]), "label_range"),
        ("segment20", None, "missing"),
        ("coord", None, "missing"),
    ],
)
def test_a_bad_or_missing_file_is_named(tmp_path, name, values, kind):
    write_arrays(tmp_path, "train/a", "train/b", segment20=np.int64([0, 1, 2]))
    path = tmp_path / f"train/b/{name}.npy"
    path.unlink() if values is None else np.save(path, values)
    with pytest.raises(ss.DataError) as caught:
        list(ss.sources.rooms(tmp_path).decode())
    assert (caught.value.path, caught.value.kind) == (str(path), kind)


def test_real_rooms(data):
    scannet = ss.sources.rooms(data / "indoor_labelled/scannet", None)
    stored = np.fromfile(data / "indoor_labelled/scannet/semantic_mask/scene0000_00.bin", np.int64)
    # mmdetection3d's seg_valid_class_ids
    valid = (1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 14, 16, 24, 28, 33, 34, 36, 39)
    assert scannet.decode()[0].point_labels.tolist() == [valid.index(one) if one in valid else 255 for one in stored]
    for source in (scannet, ss.sources.rooms(data / "indoor_labelled/s3dis", "Area_1")):
        sample = source.decode().center_points()[0]
        assert np.median(sample.points[sample.point_labels == source.class_names.index("floor"), 2]) < 0.1
    whole = ss.sources.rooms(data / "scannet", None)
    batch = ss.recipes.scannet_test(whole).batch(1)[0]
    nearest = batch.restore_points(batch.points.features[:, :3])[0].numpy()
    assert np.ptp(nearest - whole.decode()[0].points[:, :3], axis=0).max() < 0.04
    assert 30000 < len(ss.recipes.scannet_train(whole, mix=0)[0].points) <= 40684
