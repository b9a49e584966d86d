"""`streamseg check` on sets in nuScenes' schema."""

from nuscenes_set import make_tables, write_nuscenes


def test_boxes_cameras_and_lidarseg_are_loaded_for_each_split(tmp_path, check):
    tables = write_nuscenes(tmp_path, make_tables(["scene-0103", "scene-0916"], frames=2))
    checked = check(tmp_path)
    assert (checked.sizes, checked.kinds) == ([("nuscenes", "mini_val", 4)] * 2, ["unread"] * 2)
    assert sorted(checked.unread) == ["maps/a.png", "v1.0-mini"]  # whose maps, logs and attributes no source reads
    assert len(checked.pipe(0).decode()[0].extras["cameras"]) == 2
    assert checked.pipe(1).decode()[0].point_labels is not None
    (tmp_path / tables["sample_data"][1]["filename"]).unlink()
    assert "missing" in check(tmp_path).kinds


def test_scenes_of_ones_own_are_one_set(tmp_path, check):
    write_nuscenes(tmp_path, make_tables(["monday", "scene-0103"], frames=2))
    assert check(tmp_path).sizes == [("nuscenes", "", 4)] * 2
