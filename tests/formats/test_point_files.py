"""Point formats against their own libraries, and on damaged files."""

import io
import struct

import numpy as np
import pytest

import streamseg as ss

ROWS = np.array([[1.5, -2, 3, 0.25], [4, 5, 6.5, 1]], np.float32)


def load(path, content=None, **options):
    if content is not None:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return ss.sources.point_clouds(path, **options).decode()[0]


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def assert_holds(sample, columns):
    """Coordinates to half a millimetre, and the rest as float32."""
    table = np.column_stack([np.asarray(columns[name], np.float64) for name in sample.columns])
    table = table[np.isfinite(table).all(1)]
    assert np.abs(sample.points[:, :3] + np.array(sample.meta.origin) - table[:, :3]).max() < 5e-4
    assert np.array_equal(sample.points[:, 3:], table[:, 3:].astype(np.float32))
    assert len(table) + sample.meta.dropped.get("not_finite", 0) == len(columns["x"])


def test_real_pcd_files(data):
    pypcd4 = pytest.importorskip("pypcd4")
    for sample in ss.sources.point_clouds(data / "pcd").decode():
        table = pypcd4.PointCloud.from_path(sample.path).pc_data
        columns = {name.lower(): table[name] for name in table.dtype.names}
        for packed in {"rgb", "rgba"} & columns.keys():
            colors = pypcd4.PointCloud.decode_rgb(columns[packed].copy().view(np.float32))
            columns |= dict(zip(("red", "green", "blue"), colors.T, strict=True))
            assert "red" in sample.columns
        assert_holds(sample, columns)


def test_real_ply_files(data):
    plyfile = pytest.importorskip("plyfile")
    for sample in ss.sources.point_clouds(data / "ply").decode():
        table = plyfile.PlyData.read(sample.path)["vertex"].data
        assert sample.columns == table.dtype.names
        assert_holds(sample, table)


def test_real_las_files_keep_their_millimetres(data):
    laspy = pytest.importorskip("laspy")
    for sample in ss.sources.point_clouds(data / "las", label_column="Classification").decode():
        table = laspy.read(sample.path)
        assert_holds(sample, table)
        assert np.array_equal(sample.point_labels, table.classification)
    shared_frame = load(data / "las/simple.laz", origin=(636000, 849000, 0), columns=["red", "x", "y", "z"])
    assert (shared_frame.meta.origin, shared_frame.columns) == ((636000, 849000, 0), ("x", "y", "z", "red"))
    assert_holds(shared_frame, laspy.read(data / "las/simple.las"))


@pytest.mark.parametrize(("folder", "width"), [("kitti/training/velodyne", 4), ("nuscenes", 5), ("scannet", 6)])
def test_real_binary_files_load_at_their_own_width_and_no_other(data, tmp_path, folder, width):
    for sample in ss.sources.point_clouds(data / folder, columns=6 if width == 6 else None).decode():
        assert np.array_equal(sample.points, np.fromfile(sample.path, np.float32).reshape(-1, width))
        for points in (sample.points[:16800], np.random.default_rng(0).permutation(sample.points)[:16800]):
            assert len(load(tmp_path / "a.bin", points.tobytes(), columns=width).points) == 16800
            for wrong in {4, 5, 6, 7} - {width}:  # the size divides, so only the values tell
                with pytest.raises(ss.DataError, match=f"repeat like {width} columns"):
                    load(tmp_path / "a.bin", columns=wrong)


def test_real_npy_files_with_labels(data):
    folder = data / "semantickitti_npy"
    sample = ss.sources.point_clouds(folder / "points", labels=folder / "labels").decode()[0]
    assert np.array_equal(sample.points, np.load(folder / "points/000750.npy").astype(np.float32))
    assert np.array_equal(sample.point_labels, np.load(folder / "labels/000750.npy").ravel())


@pytest.mark.parametrize(
    "text",
    [
        "1.5 -2 3 .25\n4 5 6.5 1",
        '\ufeffMy scan\r\n"X","Y","Z","Intensity"\r\n1.5,-2,3,0.25\r\n,,,\r\n4, 5, 6.5, 1\r\n',
        "//intensity;z;y;x\n.25;3;-2;1.5\n1;6.5;5;4\n",
        "intensity,X (m),Y [m],Z,\n-,m,m,m,\n# scan 1\n.25,1.5,-2,3,\n1,4,5,6.5,\n",
        "2\n1.5\t-2\t3\t2.5e-1\n# more\n4\t5\t6.5\t1\n",
    ],
)
def test_text_as_people_save_it(tmp_path, text):
    sample = load(tmp_path / "a.txt", text)
    assert (sample.points.tolist(), sample.columns) == (ROWS.tolist(), ("x", "y", "z", "intensity"))


def test_survey_coordinates_never_meet_float32_without_an_origin(tmp_path):
    survey = np.array([[500_000.001, 4_000_000.002, 10], [500_100.003, 4_000_050.004, 12]])
    sample = load(tmp_path / "a.npy", npy(survey))
    assert np.abs(sample.points + np.array(sample.meta.origin) - survey).max() < 1e-5
    for name, header in (("a.ply", PLY), ("a.pcd", PCD)):
        sample = load(tmp_path / name, header.format(2, "ascii") + "".join(f"{x} {y} {z}\n" for x, y, z in survey))
        assert np.abs(sample.points + np.array(sample.meta.origin) - survey).max() < 1e-5
    with pytest.raises(ValueError, match="origin"):
        ss.Sample(points=survey)


PCD = "VERSION 0.7\nFIELDS x y z\nSIZE 4 4 4\nTYPE F F F\nCOUNT 1 1 1\nWIDTH {0}\nHEIGHT 1\nPOINTS {0}\nDATA {1}\n"
PLY = "ply\nformat {1} 1.0\nelement vertex {0}\nproperty float x\nproperty float y\nproperty float z\nend_header\n"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.bin", b"", "empty"),
        ("a.bin", bytes(18), "cut short"),
        ("a.pcd.bin", ROWS.tobytes(), r"expected 5 columns.*\[4, 8\]"),
        ("a.bin", np.random.default_rng(0).random((50, 4)).tobytes(), "float64"),
        ("a.npy", npy(ROWS)[:-4], "cut short"),
        ("a.npy", npy(ROWS).replace(b"(2, 4), }         ", b"(99999999999, 4),}"), "cut short"),
        ("a.npy", npy(np.array([{}])), "never loaded"),
        ("a.npy", npy(ROWS[0]), "shape"),
        ("a.txt", "1 2 3\n1 2\n", "line 2"),
        ("a.txt", "1,5 2,5 3,5\n", "decimal points"),
        ("a.txt", "1,5;2;3\n1;2;3\n", "decimal points"),
        ("a.csv", "i,x,y,z\n,1,2,3\n5,4,5,6\n", "line 2"),
        ("a.csv", "id,P0,P1,P2\n1,4,5,6\n", "columns="),
        ("a.csv", "x,y,z,X\n1,4,5,6\n", "3 are named"),
        ("a.npy", npy(np.zeros((3, 1000))), "transpose"),
        ("a.ply", PLY.format(1, "binary_little_endian").encode() + bytes(24), "promises"),
        ("a.ply", PLY.format(1, "ascii") + "1 2 3\n4 5 6\n", "promises"),
        ("a.pcd", PCD.format(2, "binary").replace("POINTS 2", "POINTS 1").encode() + bytes(24), "promises"),
        ("a.pts", "3\n1 2 3\n", "promises 3"),
        ("a.pcd", PCD.format(10**12, "binary").encode() + bytes(24), "promises"),
        ("a.pcd", PCD.format(3, "binary").encode() + bytes(24), "cut short"),
        ("a.pcd", PCD.format(3, "ascii") + "1.0 2.0 3.0\n4 5 6\n", "cut short"),
        (
            "a.pcd",
            PCD.format(3, "binary_compressed").encode() + struct.pack("<II", 4, 2**32 - 1) + bytes(4),
            "promises",
        ),
        ("a.ply", PLY.format(10**12, "binary_little_endian").encode() + bytes(24), "promises"),
        ("a.ply", PLY.format(3, "binary_little_endian").encode() + bytes(24), "cut short"),
        ("a.ply", PLY.format(3, "ascii") + "1 2 3\n4 5 6\n", "cut short"),
        ("a.ply", PLY.format(2, "ascii") + "1 2 3\n4 5", "cut short|column"),
        ("a.las", b"LASF" + bytes(50), "damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 12 else "",
)
def test_a_bad_file_is_named(tmp_path, name, content, message):
    with pytest.raises(ss.DataError, match=message) as caught:
        load(tmp_path / name, content)
    assert caught.value.path == str(tmp_path / name)


def test_every_real_file_cut_in_half_is_refused(data, tmp_path):
    for path in (path for folder in ("pcd", "ply", "las") for path in (data / folder).iterdir()):
        if path.name not in ("bunny.ply", "platonic_shelf_big_endian.ply"):  # their points end before their faces
            with pytest.raises(ss.DataError, match=path.name):
                load(tmp_path / path.name, path.read_bytes()[: path.stat().st_size // 2])


@pytest.mark.parametrize("count", [0, 4 * 10**8])
@pytest.mark.parametrize("name", ["simple.las", "simple.laz"])
def test_a_las_header_that_lies_is_refused(data, tmp_path, name, count):
    whole = (data / "las" / name).read_bytes()
    with pytest.raises(ss.DataError, match="cut short"):
        load(tmp_path / name, whole[:107] + struct.pack("<I", count) + whole[111:])


def semantic_kitti(folder, labels, **options):
    for kind, suffix, array in (("velodyne", "bin", ROWS), ("labels", "label", np.array(labels, "<u4"))):
        (folder / f"sequences/08/{kind}").mkdir(parents=True, exist_ok=True)
        array.tofile(folder / f"sequences/08/{kind}/000000.{suffix}")
    return ss.sources.semantic_kitti(folder, "val", **options).decode()


def test_semantic_kitti_labels(tmp_path):
    raw, mapped = (semantic_kitti(tmp_path, [65791, 40], learning_map=on) for on in (False, True))
    assert (raw[0].point_labels.tolist(), raw[0].point_instance_ids.tolist(), raw.ignore_index) == (
        [255, 40],
        [1, 0],
        0,
    )
    assert [mapped.class_names[label] for label in mapped[0].point_labels] == ["motorcyclist", "road"]
    assert mapped.category_ids == (0, 10, 11, 15, 18, 20, 30, 31, 32, 40, 44, 48, 49, 50, 51, 70, 71, 72, 80, 81)
    for labels, message in (([40], "1 labels, but .* 2 points"), ([40, 2], r"value 2 \(1 point\)")):
        with pytest.raises(ss.DataError, match=rf"000000\.label.*{message}"):
            semantic_kitti(tmp_path, labels)[0]


def test_real_semantic_kitti(data):
    pipe = ss.sources.semantic_kitti(data / "semantickitti", "val").decode()
    stored = np.fromfile(data / "semantickitti/sequences/08/labels/000000.label", np.uint32)
    is_unmerged = np.isin(stored & 0xFFFF, pipe.category_ids)
    assert is_unmerged.mean() > 0.9
    assert np.array_equal(np.array(pipe.category_ids)[pipe[0].point_labels][is_unmerged], stored[is_unmerged] & 0xFFFF)
    assert np.array_equal(pipe[0].point_instance_ids, stored >> 16)


def test_a_dropped_point_needs_no_valid_label_and_a_readme_is_no_cloud(tmp_path):
    (tmp_path / "README.txt").write_text("Scans")
    (tmp_path / "a.csv").write_text("x,y,z,l\n1,2,3,1\nnan,nan,nan,nan")
    (sample,) = ss.sources.point_clouds(tmp_path, label_column="l").decode()
    assert (sample.point_labels.tolist(), sample.meta.dropped) == ([1], {"not_finite": 1})


def test_nine_columns_are_not_read_as_four(tmp_path):
    points = np.random.default_rng(0).normal(size=(400, 9)) * [9, 9, 1, 1, 1, 1, 0.1, 0.1, 0.1] + [
        0,
        0,
        0,
        99,
        99,
        99,
        0,
        0,
        0,
    ]
    with pytest.raises(ss.DataError, match="like 9 columns"):
        load(tmp_path / "a.bin", points.astype(np.float32).tobytes())


def packed(*blocks):
    """LZF of literal runs alone."""
    raw = b"".join(block.tobytes() for block in blocks)
    runs = b"".join(bytes([len(raw[at : at + 32]) - 1]) + raw[at : at + 32] for at in range(0, len(raw), 32))
    return struct.pack("<II", len(runs), len(raw)) + runs


def test_pcd_files_of_any_version_and_fields(tmp_path):
    pytest.importorskip("pypcd4")
    old = "# .PCD v.5\nCOLUMNS x y z intensity\nPOINTS 2\nDATA ascii\n1.5 -2 3 .25\n4 5 6.5 1\n"
    assert np.array_equal(load(tmp_path / "old.pcd", old).points, ROWS)
    head = b"VERSION .6\nFIELDS x y z _ pair _\nSIZE 4 4 4 1 2 1\nTYPE F F F U U U\nCOUNT 1 1 1 4 2 0\nPOINTS 2\nDATA "
    pairs = np.array([[7, 8], [9, 10]], "<u2")
    rows = b"".join(row[:3].tobytes() + bytes(4) + pair.tobytes() for row, pair in zip(ROWS, pairs, strict=True))
    for body in (b"binary\n" + rows, b"binary_compressed\n" + packed(*ROWS.T[:3], pairs)):
        assert np.array_equal(load(tmp_path / "a.pcd", head + body).points, np.c_[ROWS[:, :3], pairs])


@pytest.mark.parametrize(
    ("written", "colors"),
    [
        (["4.2108e+06", "2.3509886e-38"], [[128, 128, 224], [255, 255, 255]]),
        (["4278190335", "65280"], [[0, 0, 255], [0, 255, 0]]),
        (["nan", "1.5"], [[192, 0, 0]]),
    ],
)
def test_pcd_colours_in_text(tmp_path, written, colors):
    pytest.importorskip("pypcd4")
    text = "FIELDS x y z rgba\nPOINTS 2\nDATA ascii\n" + "".join(f"1 2 3 {word}\n" for word in written)
    assert load(tmp_path / "a.pcd", text).points[:, 3:].tolist() == colors


@pytest.mark.parametrize(("name", "point_format"), [("a.las", 1), ("a.laz", 7)])
def test_withheld_points_are_left_out_with_their_labels(tmp_path, name, point_format):
    las = pytest.importorskip("laspy").create(point_format=point_format)
    las.x = las.y = las.z = np.arange(3.0)
    las.withheld = np.array([1, 0, 0], np.uint8)
    las.write(tmp_path / name)
    (tmp_path / "labels").mkdir()
    np.save(tmp_path / "labels/a.npy", np.array([99, 1, 0], np.uint8))
    sample = load(tmp_path, labels=tmp_path / "labels", num_classes=2)
    assert (sample.points[:, 0].tolist(), sample.point_labels.tolist()) == ([1, 2], [1, 0])
    assert sample.meta.dropped == {"withheld": 1}
    assert load(tmp_path / name, columns=["x", "y", "z", "withheld"]).points[:, 3].tolist() == [1, 0, 0]


def test_a_bin_file_is_read_by_its_content(tmp_path):
    assert np.array_equal(load(tmp_path / "a.pcd.bin", npy(ROWS.astype(float))).points, ROWS)
    assert load(tmp_path / "a.bin", PLY.format(1, "ascii") + "1 2 3\n").points.tolist() == [[1, 2, 3]]
    np.savez(file := io.BytesIO(), ROWS)
    with pytest.raises(ss.DataError, match=r"np\.savez"):
        load(tmp_path / "a.bin", file.getvalue())


def test_raw_labels_for_each_point(tmp_path):
    (labels := tmp_path / "labels").mkdir()
    (tmp_path / "a.npy").write_bytes(npy(ROWS))
    for content in (bytes([3, 200]), np.array([3, 200], "<i8").tobytes(), npy(np.array([3, 200], "i2"))):
        (labels / "a.bin").write_bytes(content)
        assert load(tmp_path, labels=labels).point_labels.tolist() == [3, 200]
    (labels / "a.bin").write_bytes(bytes(8))
    with pytest.raises(ss.DataError, match="each of 2 points, found 8 bytes"):
        load(tmp_path, labels=labels)


def test_a_column_of_words_is_named_and_can_be_left_out(tmp_path):
    with pytest.raises(ss.DataError, match=r"line 2 .*columns="):
        load(tmp_path / "a.csv", "name,x,y,z,l\noak,1,2,3,0\nash,4,5,6,1\n")
    sample = load(tmp_path / "a.csv", columns=["x", "y", "z"], label_column="l")
    assert (sample.points.tolist(), sample.point_labels.tolist()) == ([[1, 2, 3], [4, 5, 6]], [0, 1])
    for bad in ("4,5,5,6", "4,?,6"):
        with pytest.raises(ss.DataError, match="line 3 "):
            load(tmp_path / "a.csv", f"x,y,z\n1,2,3\n{bad}\n7,8,9\n", columns=["x", "y", "z"])
