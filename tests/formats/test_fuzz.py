"""A few cases of each fuzz target, and what longer runs have found."""

import os
import struct

import fuzzer
import numpy as np
import pytest
import tifffile
from file_targets import FILE_TARGETS
from fuzzer import fuzz, run_case
from kernel_targets import KERNEL_TARGETS

import streamseg as ss

pytestmark = pytest.mark.filterwarnings("ignore")


def prepared(name, folder):
    if name not in FILE_TARGETS:
        pytest.skip("needs the format's extra")
    FILE_TARGETS[name].prepare(folder)
    return FILE_TARGETS[name]


@pytest.mark.parametrize("name", FILE_TARGETS)
def test_a_reader_takes_its_clean_files_and_survives_damaged_ones(tmp_path, name):
    target = prepared(name, tmp_path)
    assert all(target.run(tmp_path, seed) for seed in target.seeds)
    for case in range(30):
        run_case(name, case, tmp_path)


# Deep images would compile the renderer many more times.
@pytest.mark.parametrize("name", sorted(KERNEL_TARGETS.keys() - {"deep_pixels", "deep_colors"}))
def test_kernels_stay_in_bounds(name):
    assert sum(run_case(name, case, None) for case in range(100)) > 10


def test_the_runner_reports_errors_crashes_hangs_and_greed(monkeypatch, capfd):
    def spin():
        while True:
            pass

    faults = [lambda: True, lambda: [][0], os.abort, spin, lambda: np.ones(16 << 20).any(), lambda: True]
    monkeypatch.setattr(fuzzer, "run_case", lambda name, case, folder: faults[case]())
    monkeypatch.setattr(fuzzer, "SECONDS_FOR_A_CASE", 0.5)
    monkeypatch.setattr(fuzzer, "MOST_RESIDENT_BYTES", 32 << 20)
    assert fuzz("faulty", None, 0, len(faults), 60) == 4
    printed = capfd.readouterr().out
    assert all(words in printed for words in ("1: IndexError", "2: a crash", "3: a hang", "4: it took", "6 cases"))


def replaced(old, new):
    return lambda data: data.replace(old, new, 1)


def put(at, form, value):
    """`at` may be a function of the file."""

    def change(data):
        struct.pack_into(form, data := bytearray(data), at(data) if callable(at) else at, value)
        return bytes(data)

    return change


def las_points(data):
    return int.from_bytes(data[96:100], "little")


def laz_table(data):
    return int.from_bytes(data[las_points(data) :][:8], "little")


def tiff_tag(number):
    return lambda data: data.index(struct.pack("<HHI", number, 3, 1)) + 8


FINDINGS = {
    "a vast kpt_shape": ("yolo_pose_yaml", 0, replaced(b"[2, 3]", b"[2000000000, 3]")),
    "5,000 digits in a record": ("coco", 0, replaced(b'"category_id": 1', b'"category_id": ' + b"9" * 5000)),
    "a lone surrogate beside NaN": ("coco", 0, replaced(b'"dog"', b'"\\ud800", "x": NaN')),
    "a box past float32": ("kitti_objects", 0, replaced(b"18.49", b"1e300")),
    "a box below float32": ("kitti_objects", 0, replaced(b"1.67", b"1e-300")),
    "a calibration past float32": ("kitti_calibration", 0, replaced(b"-0.27", b"1e300")),
    "2 billion PCD columns": ("cloud_pcd", 0, replaced(b"COUNT 1", b"COUNT 2147483647")),
    "4 billion LAS records": ("las", 0, put(100, "<I", 2**32 - 1)),
    "4 billion LAZ chunks": ("laz", 0, put(lambda data: laz_table(data) + 4, "<I", 2**32 - 1)),
    "a LAZ layer of 4 GB": ("laz", 1, put(lambda data: las_points(data) + 8 + 30 + 4, "<I", 2**32 - 1)),
    "a LAZ point of no items": ("laz", 1, put(lambda data: las_points(data) - 8, "<H", 0)),
    "a TIFF of no bands": ("label", 2, put(tiff_tag(277), "<H", 0)),
    "a TIFF tile of 400 GB": (
        "tiff",
        2,
        put(lambda data: data.index(struct.pack("<HH", 322, 4)) + 8, "<I", 2**32 - 16),
    ),
    "a tiled TIFF of no bands": ("tiff_windows", 3, put(tiff_tag(277), "<H", 0)),
    "an encrypted object store": ("object_store", 0, put(lambda data: data.index(b"PK\1\2") + 8, "<H", 1)),
    "a tar member of 2**80 bytes": ("tar", 0, put(124, "12s", b"\x80\1" + bytes(10))),
    "a tar name of 2**80 bytes": (
        "tar",
        1,
        put(lambda data: data.index(b"././@LongLink") + 124, "12s", b"\x80\1" + bytes(10)),
    ),
}


@pytest.mark.parametrize(("name", "seed", "damage"), FINDINGS.values(), ids=FINDINGS)
def test_what_once_crashed_or_hung_is_refused(tmp_path, name, seed, damage):
    target = prepared(name, tmp_path)
    assert not target.run(tmp_path, damage(target.seeds[seed]))


def test_an_index_that_points_outside_its_tar_is_built_again(tmp_path):
    target = prepared("tar_index", tmp_path)
    assert target.run(tmp_path, target.seeds[0].replace(b"[[0,512,", b"[[%d,512," % 2**63))


def test_complex_pixels_are_refused(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.ones((4, 4), np.complex64))
    with pytest.raises(ss.DataError, match="real numbers"):
        ss.sources.images(tmp_path).decode()[0]
