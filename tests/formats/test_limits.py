"""Each limit can be moved, names its argument, and refuses before memory is set aside."""

import io
import json
import os
import tracemalloc

import numpy as np
import pytest
import tifffile
from support import coco_files, noise, rectangle, save

import streamseg as ss
from streamseg._cli.main import main
from streamseg._formats.annotations import Outlines


def refused(read, argument):
    """The most bytes that were allocated on the way to the refusal."""
    tracemalloc.start()
    try:
        with pytest.raises(ss.DataError, match=f"past the limit of .*{argument}"):
            read()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def sparse(path, size):
    """A file of zeros that takes no room on disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()
    os.truncate(path, size)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "gif", "tif", "deep.tif"])
def test_pixels(tmp_path, suffix):
    if suffix == "deep.tif":
        tifffile.imwrite(tmp_path / "a.tif", np.zeros((1500, 2000), np.uint16), compression="zlib")
    else:
        save(tmp_path / f"a.{suffix}", np.zeros((1500, 2000), np.uint8), compression="tiff_lzw")
    source = ss.sources.images(tmp_path)
    assert source.decode(max_pixels=3_000_000)[0].image.shape[:2] == (1500, 2000)
    assert refused(lambda: source.decode(max_pixels=2_999_999)[0], "max_pixels") < 500_000


def written_cloud(suffix, points):
    file, text = io.BytesIO(), "".join(f"{x} {y} {z}\n" for x, y, z, _ in points)
    if suffix == "npy":
        np.save(file, points)
    elif suffix == "las":
        cloud = pytest.importorskip("laspy").create()
        cloud.x, cloud.y, cloud.z, _ = points.T
        cloud.write(file)
    elif suffix == "pcd":
        pytest.importorskip("pypcd4").PointCloud.from_xyzi_points(points).save(file)
    elif suffix == "ply":
        columns = "".join(f"property float {axis}\n" for axis in "xyz")
        return f"ply\nformat ascii 1.0\nelement vertex {len(points)}\n{columns}end_header\n{text}".encode()
    return {"bin": points.tobytes(), "txt": text.encode()}.get(suffix, file.getvalue())


@pytest.mark.parametrize("suffix", ["bin", "npy", "txt", "ply", "pcd", "las"])
def test_points(tmp_path, suffix):
    (tmp_path / f"a.{suffix}").write_bytes(written_cloud(suffix, noise(50, 4, dtype=np.float32)))
    source = ss.sources.point_clouds(tmp_path)
    assert len(source.decode(max_points=50)[0].points) == 50
    refused(lambda: source.decode(max_points=49)[0], "max_points")


def test_a_raw_cloud_past_the_default_is_not_read(tmp_path):
    sparse(tmp_path / "a.bin", 16 * 500_000_001)
    assert refused(lambda: ss.sources.point_clouds(tmp_path).decode()[0], "max_points") < 500_000


def test_instances_are_counted_before_the_image_is_read(tmp_path):
    source = coco_files(tmp_path, *[rectangle(1, 1, 8, 8)] * 3, masks=True)
    assert len(source.decode(max_instances=3)[0].instances) == 3
    (tmp_path / "a.png").unlink()
    refused(lambda: source.decode(max_instances=2)[0], "max_instances")


def test_kitti_objects(data):
    refused(lambda: list(ss.sources.kitti(data / "kitti").decode(max_instances=1)), "max_instances")


@pytest.mark.parametrize(
    ("source", "name", "text", "default"),
    [
        (lambda at, **o: ss.sources.coco(at, at / "a.json", **o), "a.json", None, 16 << 30),
        (lambda at, **o: ss.sources.yolo(at, **o), "labels/a.txt", "0 .5 .5 .5 .5", 256 << 20),
        (lambda at, **o: ss.sources.voc_detection(at, None, **o), "Annotations/a.xml", "<annotation/>", 256 << 20),
    ],
    ids=["coco", "yolo", "voc"],
)
def test_annotation_bytes(tmp_path, source, name, text, default):
    for folder in ("images", "JPEGImages") if text else ("",):
        save(tmp_path / folder / "a.png", noise(4, 4))
    text = text or json.dumps({"images": [{"id": 1, "file_name": "a.png"}], "annotations": []})
    sparse(tmp_path / name, default + 1)
    assert refused(lambda: source(tmp_path), "max_annotation_bytes") < 500_000
    (tmp_path / name).write_text(text)
    assert len(source(tmp_path, max_annotation_bytes=len(text))) == 1
    refused(lambda: source(tmp_path, max_annotation_bytes=len(text) - 1), "max_annotation_bytes")


def test_the_command_takes_the_limits(tmp_path, capsys):
    coco_files(tmp_path, rectangle(1, 1, 8, 8), rectangle(2, 2, 8, 8))
    for option in ("--max-pixels", "--max-instances", "--max-annotation-bytes"):
        assert main(["check", str(tmp_path), option, "1"]) == 1
        assert "error: limit (1)" in capsys.readouterr().out


def test_a_polygon_that_would_take_gigabytes_to_fill(tmp_path):
    refused(lambda: coco_files(tmp_path, {"segmentation": [[-900, 0, 1900, 1] * 2000]}, masks=True), "pixels")
    save(tmp_path / "images/a.png", noise(4, 4))
    (tmp_path / "images/a.txt").write_text("0" + " 0 0 1 0" * 600)
    refused(lambda: ss.sources.yolo(tmp_path, masks=True), "side")


def test_perimeters_leave_out_the_steps_between_rings():
    far, near = [90, 90, 93, 90, 93, 94], [0, 0, 1, 0, 1, 1]
    assert Outlines.of([[], [far, near], b"0", [near], []]).perimeters().tolist() == [0, 9, 0, 2, 0]
