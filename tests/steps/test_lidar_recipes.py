"""Where the LiDAR recipes must tell one kind of input from another."""

import numpy as np
import pytest
from support import one, save

import streamseg as ss


@pytest.mark.parametrize("recipe", [ss.recipes.centerpoint_train, ss.recipes.centerpoint_test])
@pytest.mark.parametrize(("stored", "lags"), [([0, 7, 31], [0]), ([0, 0.25, 0.5], [0, 0.25, 0.5]), ([0.5], [0.5])])
def test_centerpoint_keeps_lags_and_clears_rings(tmp_path, recipe, stored, lags):
    points = np.random.default_rng(0).uniform(0, 2, (30, 5)).astype(np.float32)
    points[:, 4] = np.resize(stored, 30)
    points.tofile(tmp_path / "scan.pcd.bin")
    sample = recipe(ss.sources.point_clouds(tmp_path))[0]
    assert (sample.columns[4], np.unique(sample.points[:, 4]).tolist()) == ("time", lags)


def test_objects_with_too_few_points_are_not_pasted(tmp_path):
    sizes, labels = [5, 9, 10, 5], [0, 0, 0, 1]
    boxes = np.array([[10 * (n + 1), 0, 0, 2, 2, 2, 0] for n in range(4)], np.float32)
    scene = one(
        points=np.repeat(boxes[:, :3] + np.float32([0, 0, 1]), sizes, 0), instances3d=ss.Instances3d(boxes, labels)
    )
    ss.build_object_store(scene, store := tmp_path / "objects.npz")
    empty = one(points=np.zeros((1, 3)), instances3d=ss.Instances3d(boxes[:0], []))

    def pasted(**options):
        return sorted(empty.paste_objects(store, {"0": 9, "1": 9}, **options)[0].instances3d.boxes[:, 0].tolist())

    assert pasted() == [10, 20, 30, 40]
    assert pasted(min_points={"0": 10}) == [30, 40]
    with pytest.raises(ValueError, match="min_points names '2'"):
        pasted(min_points={"2": 1})
    with pytest.raises(ValueError, match=r"holds none of .* with min_points="):
        pasted(min_points={"0": 11, "1": 6})


def test_second_pastes_cyclists_from_ten_points_and_cars_from_five(tmp_path):
    objects = [("Cyclist", -9, 9), ("Cyclist", -3, 10), ("Car", 3, 5), ("Pedestrian", 9, 9)]
    matrices = {"P2": "500 0 600 0 0 500 180 0 0 0 1 0", "R0_rect": "1 0 0 0 1 0 0 0 1"}
    matrices["Tr_velo_to_cam"] = "0 -1 0 0 0 0 -1 0 1 0 0 0"
    for frame, own in (("000000", objects), ("000001", [])):
        points = [(30, y, 0, 0.5) for _, y, count in own for _ in range(count)] + [(9, 0, 0, 0.5)]
        files = {
            f"velodyne/{frame}.bin": np.array(points, np.float32).tobytes(),
            f"calib/{frame}.txt": "".join(f"{name}: {values}\n" for name, values in matrices.items()).encode(),
            f"label_2/{frame}.txt": "".join(f"{n} 0 0 0 0 0 90 90 2 1 1 {-y} 1 30 0\n" for n, y, _ in own).encode(),
        }
        for name, content in files.items():
            (path := tmp_path / "training" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        save(tmp_path / f"training/image_2/{frame}.png", np.zeros((360, 1200), np.uint8))
    source = ss.sources.kitti(tmp_path, "training")
    ss.build_object_store(source, store := tmp_path / "objects.npz")

    def pasted(recipe):
        return sorted(source.class_names[label] for label in recipe(source, store=store)[1].instances3d.labels)

    assert pasted(ss.recipes.second_train) == ["Car", "Cyclist"]
    assert pasted(ss.recipes.pointpillars_train) == ["Car", "Cyclist", "Cyclist", "Pedestrian"]
