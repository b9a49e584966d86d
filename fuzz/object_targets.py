"""Labels that shards keep in their notes, raw labels for points, PCD files with unusual fields, and Parquet files."""

import struct
from importlib.util import find_spec

from file_targets import FileTarget, _packed_notes, loading
from text_sets import IMAGE, POINTS

import streamseg as ss


def _pcd_files():
    fields = b"FIELDS x y z rgb pair _\nSIZE 4 4 4 4 2 1\nTYPE F F F F U U\nCOUNT 1 1 1 1 2 0\nPOINTS 1\nDATA "
    raw = struct.pack("<4f2H", 1, 2, 3, 1e-38, 7, 8)
    literal_run = struct.pack("<IIB", len(raw) + 1, len(raw), len(raw) - 1) + raw
    bodies = (b"ascii\n1 2 3 4.2e6 7 8\n", b"binary\n" + raw, b"binary_compressed\n" + literal_run)
    return FileTarget("a.pcd", [fields + body for body in bodies], loading(ss.sources.point_clouds))


def _parquet_files():
    import pyarrow as pa
    import pyarrow.parquet as pq

    image = {"bytes": IMAGE, "path": "a.png"}
    seeds = []
    for label in ([0, 1, 0], ["cat", "dog", "cat"], [IMAGE] * 3):
        table = pa.table({"image": [image] * 3, "label": label, "tags": [[1], [], [2, 3]]})
        pq.write_table(table, file := pa.BufferOutputStream(), row_group_size=2, compression="none")
        seeds.append(file.getvalue().to_pybytes())
    return FileTarget("a.parquet", seeds, loading(lambda at: ss.sources.parquet(at / "a.parquet")))


OBJECT_TARGETS = {f"{name}_notes": _packed_notes(name) for name in ("labelme", "labelme_embedded", "run_lengths")}
OBJECT_TARGETS["dota_notes"] = _packed_notes("dota")
OBJECT_TARGETS["point_label_bytes"] = FileTarget(
    "labels/a.bin",
    [bytes([0, 1, 2]), struct.pack("<3q", 2, 1, 0)],
    loading(lambda at: ss.sources.point_clouds(at / "points", labels=at / "labels", num_classes=3)),
    {"points/a.bin": POINTS.tobytes()},
)
if find_spec("pyarrow"):
    OBJECT_TARGETS["parquet"] = _parquet_files()
if find_spec("pypcd4"):
    OBJECT_TARGETS["pcd_fields"] = _pcd_files()
