"""Each reader, given a damaged file through its source. It may raise DataError, or give sound samples."""

import bz2
import gzip
import io
import json
import lzma
import os
import random
import struct
import tarfile
import tempfile
import warnings
import zipfile
import zlib
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import nibabel
import numpy as np
import tifffile
from mutations import mutate, with_png_checksums, with_tar_checksums
from PIL import Image
from text_sets import IMAGE, POINTS, SCENES, TEXT_SETS, contents, encoded

import streamseg as ss
from streamseg._formats import tiff_windows
from streamseg._formats.object_store import ObjectStore
from streamseg._inspection.checking.folders import check_layouts
from streamseg._inspection.layouts import find_layouts
from streamseg._listings.shards.notes import NOTES_NAME
from streamseg._storage import tars

# Far below the defaults, so that any large allocation is a fault.
LIMITS = {"frames": "first", "max_pixels": 1_000_000, "max_points": 100_000}


class FileTarget(NamedTuple):
    """`seeds` are clean contents for the file `name`. `finish` turns a damaged one into what is written."""

    name: str
    seeds: list[bytes]
    read: Callable[[Path], object]
    others: dict[str, bytes] = {}  # noqa: RUF012
    finish: Callable[[bytes], bytes] = bytes

    def prepare(self, folder):
        for name, content in {**self.others, self.name: b""}.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)

    def run(self, folder, data):
        """Whether it was read."""
        (folder / self.name).write_bytes(self.finish(data))
        try:
            self.read(folder)
        except ss.DataError as error:
            assert error.path and error.problem and str(error).isprintable()  # noqa: PT017, PT018
            cause = error
            while cause := cause.__cause__ or cause.__context__:
                assert not isinstance(cause, MemoryError), "it ran out of memory on the way"
                assert "index is out of bounds" not in str(cause), "a kernel read out of bounds on the way"
            return False
        return True


def loading(source):
    def read(folder):
        pipe = source(folder)
        for sample in pipe.decode(**LIMITS):
            _require_sound(sample, pipe.num_classes)

    return read


def _require_sound(sample, classes):
    if sample.image is not None:
        assert sample.image.ndim == 3
        assert sample.image.size
        assert sample.image.dtype.kind in "uif"
    if sample.semantic is not None:
        assert sample.semantic.shape == sample.image.shape[:2]
        assert ((sample.semantic < (classes or 2**31)) | (sample.semantic == sample.ignore_index)).all()
    if sample.points is not None:
        assert np.isfinite(sample.points).all()
    for instances in (sample.instances, sample.instances3d):
        if instances is not None:
            assert np.isfinite(instances.boxes).all()
            assert ((instances.labels >= 0) & (instances.labels < (classes or 2**31))).all()
    if (masks := getattr(sample.instances, "masks", None)) is not None:
        assert masks.shape == (len(sample.instances), *sample.image.shape[:2])


def _written(write):
    write(file := io.BytesIO())
    return file.getvalue()


_RGB = np.random.default_rng(0).integers(0, 256, (20, 30, 3), np.uint8)
_IDS = _RGB[..., 0] // 64


def _png_of_rows(data):
    """The first 13 bytes are the header, and the rest the filtered rows."""
    chunks = (b"IHDR", data[:13]), (b"PLTE", bytes(range(12))), (b"IDAT", zlib.compress(data[13:], 1)), (b"IEND", b"")
    joined = b"".join(struct.pack(">I", len(body)) + name + body + bytes(4) for name, body in chunks)
    return with_png_checksums(b"\x89PNG\r\n\x1a\n" + joined)


def _png_rows():
    for color_type, channels in ((0, 1), (2, 3), (3, 1), (4, 2), (6, 4)):
        for depth in (8,) if color_type == 3 else (8, 16):
            rows = np.random.default_rng(0).integers(0, 5, (17, 1 + 37 * channels * depth // 8), np.uint8)
            yield struct.pack(">IIBBBBB", 37, 17, depth, color_type, 0, 0, 0) + rows.tobytes()


def _tiff(pixels, **options):
    return _written(lambda file: tifffile.imwrite(file, pixels, **options))


def _read_whole_and_cropped(folder):
    """A decoder may do only the part that a crop needs."""
    pipe = ss.sources.images(folder).decode(**LIMITS)
    cropped = pipe.random_crop(height=20, width=27)[0]
    (height, width, _), (left, top) = cropped.image.shape, -np.array(cropped.meta.matrix, int)[:2, 2]
    assert np.array_equal(cropped.image, pipe[0].image[top : top + height, left : left + width])


def _read_reduced(folder):
    pipe = ss.sources.images(folder).decode(reduced=True, **LIMITS)
    for side in (7, 15, 31):
        assert pipe.resize(height=side, width=side)[0].image.shape[:2] == (side, side)


def _images():
    exif, picture = Image.Exif(), Image.fromarray(_RGB)
    exif[0x0112] = 6
    jpegs = [encoded(picture.convert(mode), "JPEG", exif=exif) for mode in ("RGB", "L", "CMYK")]
    jpegs += [encoded(picture, "JPEG", subsampling=kind, optimize=True, quality=98) for kind in (0, 1)]
    jpegs += [encoded(picture, "JPEG", progressive=True), encoded(picture, "JPEG", restart_marker_blocks=1)]
    for (width, height), subsampling in zip(((1, 1), (17, 33), (130, 70), (97, 120)), (2, 1, 2, 0), strict=True):
        jpegs.append(encoded(picture.resize((width, height)), "JPEG", subsampling=subsampling, optimize=width > 50))
    pngs = [encoded(picture.convert(mode), exif=exif) for mode in ("RGB", "L", "P", "1", "LA", "RGBA")]
    deep, bands = _RGB.astype(np.uint16), {"photometric": "minisblack", "planarconfig": "contig"}
    tiffs = [encoded(picture, "TIFF", exif=exif), encoded(picture.convert("P"), "TIFF", compression="tiff_lzw")]
    tiffs += [_tiff(deep, tile=(16, 16), compression="zlib"), _tiff(deep[..., 0], byteorder=">", rowsperstrip=4)]
    tiffs += [_tiff(_RGB[..., :2].astype(np.float32), bigtiff=True, **bands)]
    others = [encoded(picture, kind) for kind in ("WEBP", "BMP", "GIF", "PPM")]
    others += [
        encoded(picture, kind, save_all=True, append_images=[picture.rotate(9)]) for kind in ("GIF", "MPO", "PNG")
    ]
    pnms = [
        encoded(picture, "PPM"),
        encoded(deep[..., 0], "PPM"),
        b"P2\n# a\n3 2\n9\n0 1 2\n7 8 9\n",
        b"P3 1 1 999 1 2 3",
    ]
    j2ks = [encoded(pixels, "JPEG2000", no_jp2=bare) for pixels in (_RGB, deep[..., 0]) for bare in (False, True)]
    if find_spec("imagecodecs"):
        import imagecodecs

        j2ks.append(imagecodecs.jpeg2k_encode(deep, bitspersample=12))
        jpegs += [imagecodecs.jpeg8_encode(deep, bitspersample=12, lossless=is_so) for is_so in (False, True)]
    place = [
        (33550, "d", 3, (2, 2, 0)),
        (33922, "d", 6, (0, 0, 0, 9, 9, 0)),
        (34735, "H", 8, (1, 1, 0, 1, 1025, 0, 1, 2)),
    ]
    geo = {"extratags": [*place, (42113, "s", 0, "9")], "metadata": None, "photometric": "minisblack"}
    geotiffs = [_tiff(_IDS, tile=(16, 16), **geo), _tiff(_IDS.astype(np.float32), rowsperstrip=4, **geo)]
    geotiffs.append(_tiff(np.dstack([_IDS, _IDS // 3 * 255]), extrasamples=[2], planarconfig="contig", **geo))
    photos = [encoded(picture.resize((70, 65)), "JPEG", subsampling=kind, exif=exif) for kind in (0, 1, 2)]
    photos.append(encoded(picture.resize((64, 80)), "JPEG", progressive=True))
    labels = [
        encoded(_IDS),
        encoded(_IDS.astype(np.uint16)),
        _tiff(_IDS.astype(np.float32)),
        _tiff(_IDS.astype(np.int64)),
        _written(lambda file: np.save(file, _IDS.astype(np.int64))),
    ]
    colors, read = [(n, 0, 0) for n in range(4)], loading(ss.sources.images)

    def pairs(**options):
        return loading(lambda at: ss.sources.segmentation(at / "images", at / "labels", **options))

    image, colored = (
        {"images/a.png": IMAGE},
        [encoded(_IDS[..., None] * np.uint8([1, 0, 0]), kind) for kind in ("PNG", "BMP")],
    )
    return {
        "jpeg": FileTarget("a.jpg", jpegs, _read_whole_and_cropped),
        "png": FileTarget("a.png", [*pngs, encoded(deep[..., 0])], read, finish=with_png_checksums),
        "png_rows": FileTarget("a.png", list(_png_rows()), read, finish=_png_of_rows),
        "tiff": FileTarget("a.tif", tiffs, read),
        "other_images": FileTarget("a.bmp", others, read),
        "pnm": FileTarget("a.pgm", pnms, read),
        "jpeg_2000": FileTarget("a.jp2", j2ks, read),
        "reduced_jpeg": FileTarget("a.jpg", photos, _read_reduced),
        "geotiff": FileTarget("labels/a.tif", geotiffs, pairs(num_classes=4), {"images/a.tif": geotiffs[0]}),
        "class_mask": FileTarget(
            "labels/a.png", [encoded(_IDS > 1), _tiff(_IDS // 3, **geo)], pairs(class_masks={"*.png": 1}), image
        ),
        "label": FileTarget("labels/a.png", labels, pairs(num_classes=4, reduce_zero_label=True), image),
        "color_label": FileTarget("labels/a.png", colored, pairs(palette=colors), image),
    }


def _read_windows(folder):
    with mock.patch.object(tiff_windows, "_FEWEST_PIXELS", 1):
        source = ss.sources.table([{"image": "a.tif", "label": "a.tif"}], root=folder)
        for pipe in (ss.sources.images(folder), source):
            sample = pipe.decode(**LIMITS).random_crop(height=9, width=17)[0]
            _require_sound(sample, None)


def _fields():
    grey, tiled = np.dstack([_IDS] * 3), {"tile": (16, 16), "compression": "zlib"}
    tiffs = [_tiff(grey, **tiled), _tiff(_IDS.astype(np.uint16), rowsperstrip=4, byteorder=">")]
    tiffs += [_tiff(grey.transpose(2, 0, 1), planarconfig="separate", photometric="rgb", bigtiff=True, **tiled)]
    tiffs += [
        _tiff(_IDS, colormap=np.zeros((3, 256), np.uint16), **tiled),
        _tiff(_IDS > 0, photometric="minisblack", **tiled),
    ]
    maps = [_written(lambda file, a=a: np.save(file, a)) for a in (_IDS, np.asfortranarray(_RGB, ">f4"))]

    def read_map(folder):
        source = ss.sources.table([{"image": "a.png", "depth": "a.npy"}], dense=["depth"], root=folder)
        assert source.decode(**LIMITS)[0].extras["depth"].array.shape[:2] == (20, 30)

    return {
        "tiff_windows": FileTarget("a.tif", tiffs, _read_windows),
        "npy_map": FileTarget("a.npy", maps, read_map, {"a.png": IMAGE}),
    }


def _check(folder):
    for _, report in check_layouts(find_layouts(str(folder)), lambda pipe: pipe.decode(**LIMITS), 0):
        assert "failure" not in report.counts["error"], str(report)
        json.dumps([report.to_dict(), str(report)], allow_nan=False)


def _read_volumes(label, folder):
    """Whatever is read can also be written back."""
    options = {"axis": 0} if label == "a.npy" else {"axis": "coronal", "neighbors": 1}
    image = folder / (label if label == "a.npy" else "a.nii")
    source = ss.sources.slices(image, label and folder / label, num_classes=4, memory_mb=20, **options)
    pipe = source.decode(**LIMITS).batch(4)
    with ss.writers.Volumes(pipe, folder / "written", overwrite=True) as writer:
        for batch in pipe:
            writer.add(batch, batch.semantic if label else batch.images.mask)


def _volumes():
    ids, affine = _IDS.reshape(10, 12, 5), np.diag([1, -2, 1.5, 1])
    labels = [
        kind(ids.astype(stored), affine, kind.header_class(endianness=order), dtype=dtype)
        for kind, order in ((nibabel.Nifti1Image, "<"), (nibabel.Nifti2Image, ">"))
        for stored, dtype in (("u1", "u1"), ("f4", "f4"), ("f4", "i2"))
    ]
    labels[1].set_qform(affine, 1), labels[1].set_sform(None, 0)
    labels[2].header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", b"a note"))
    seeds = [label.to_bytes() for label in labels]
    images = [*seeds, nibabel.Nifti1Image(_RGB.reshape(10, 12, 5, 3), affine).to_bytes()]
    arrays = [_written(partial(np.save, arr=array)) for array in (ids, ids.T.astype(">f8"))]
    read = partial(_read_volumes, "b.nii")
    return {
        "nifti": FileTarget("a.nii", images, partial(_read_volumes, None)),
        "nifti_label": FileTarget("b.nii", seeds, read, {"a.nii": images[-1]}, gzip.compress),
        "nifti_gzip": FileTarget("b.nii", list(map(gzip.compress, seeds)), read, {"a.nii": images[-1]}),
        "npy_volume": FileTarget("a.npy", arrays, partial(_read_volumes, "a.npy")),
    }


def _ply(order):
    header = (
        f"ply\nformat binary_{order}_endian 1.0\nelement face 1\nproperty list uchar int corners\nelement vertex 3\n"
    )
    header += "".join(f"property float {name}\n" for name in ("x", "y", "z", "label")) + "end_header\n"
    return header.encode() + b"\1\0\0\0\0" + POINTS.astype("<f4" if order == "little" else ">f4").tobytes()


def _las(point_format, compress):
    import laspy

    cloud = laspy.create(point_format=point_format)
    cloud.x, cloud.y, cloud.z, cloud.intensity = np.abs(POINTS).astype(int).T
    return _written(lambda file: cloud.write(file, do_compress=compress))


def _pcd(encoding):
    import pypcd4

    cloud = pypcd4.PointCloud.from_xyzi_points(np.tile(POINTS, (9, 1)))
    return _written(lambda file: cloud.save(file, pypcd4.Encoding(encoding)))


def _object_store():
    arrays = POINTS, np.zeros(3, int), [0, 3], np.ones((1, 7), np.float32), ["Car"], [0], ["x", "y", "z", "intensity"]
    named = dict(zip(ObjectStore._fields, arrays, strict=True))
    return _written(lambda file: np.savez(file, version=1, **named))


def _clouds():
    named = np.rec.fromarrays(POINTS.T, names="x,y,z,intensity")
    arrays = [_written(lambda file, a=a: np.save(file, a)) for a in (POINTS, np.asfortranarray(POINTS, ">f8"), named)]
    read, points = loading(ss.sources.point_clouds), {"points/a.bin": POINTS.tobytes()}
    labelled = loading(lambda at: ss.sources.point_clouds(at / "points", labels=at / "labels", num_classes=3))
    labels = [_written(lambda file, kind=kind: np.save(file, np.arange(3, dtype=kind))) for kind in ("u1", ">i8", "f4")]
    thirds = _written(lambda file: np.save(file, POINTS[:, :3]))
    room = {"train/a/coord.npy": thirds, "train/a/segment20.npy": labels[0]}
    targets = {
        "room_colors": FileTarget("train/a/color.npy", [thirds], loading(ss.sources.rooms), room),
        "room_instances": FileTarget("train/a/instance.npy", labels[:2], loading(ss.sources.rooms), room),
        "bin": FileTarget(
            "a.bin", [POINTS.tobytes(), (_RGB.reshape(-1, 4) / np.float32([2, 2, 50, 255])).tobytes()], read
        ),
        "npy": FileTarget("a.npy", arrays, read),
        "ply": FileTarget("a.ply", [_ply("little"), _ply("big")], read),
        "point_labels": FileTarget("labels/a.label", [np.arange(3, dtype="<u4").tobytes()], labelled, points),
        "point_labels_npy": FileTarget("labels/a.npy", labels, labelled, points),
        "object_store": FileTarget("a.npz", [_object_store()], lambda at: ObjectStore.read(str(at / "a.npz"))),
    }
    if find_spec("laspy"):
        targets["las"] = FileTarget("a.las", [_las(3, False), _las(6, False)], read)
        targets["laz"] = FileTarget("a.laz", [_las(form, True) for form in (3, 6, 8)], read)
    if find_spec("pypcd4"):
        targets["pcd"] = FileTarget("a.pcd", [_pcd("binary"), _pcd("binary_compressed")], read)
    return targets


def tar(members, form=tarfile.PAX_FORMAT):
    def write(file):
        with tarfile.open(fileobj=file, mode="w", format=form) as archive:
            for name, content in members.items():
                entry = tarfile.TarInfo(name)
                if isinstance(content, str):
                    entry.type, entry.linkname = tarfile.SYMTYPE, content
                else:
                    entry.size = len(content)
                archive.addfile(entry, io.BytesIO(content) if entry.size else None)

    used = _written(write).rstrip(b"\0")  # without most of the padding, where damage is wasted
    return used + bytes(1536 - len(used) % 512)


def _zip(method):
    def write(file):
        with zipfile.ZipFile(file, "w", method) as archive:
            for name in ("a.png", "é/b.png"):
                archive.writestr(zipfile.ZipInfo(name), IMAGE, method)
            for name, target in {"c.png": "d/b.png", "d": "é"}.items():
                (link := zipfile.ZipInfo(name)).external_attr = 0o120777 << 16
                archive.writestr(link, target, method)

    return _written(write)


def _index(archive):
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "a.tar")).write_bytes(archive)
        return gzip.decompress(tars.scanned_index(str(path)).encoded())


def _read_with_index(folder):
    os.utime(folder / "a.tar")  # else the index that was read last is kept
    loading(ss.sources.images)(folder / "a.tar")


def _read_cached(folder):
    """An entry's name and content depend on the folder, so the varied file only seeds the damage."""
    source = ss.sources.segmentation(folder / "images", folder / "labels").decode()
    cached = source.cache(folder / "cache")
    cached[0]
    (entry,) = (folder / "cache").glob("**/??/*")
    entry.write_bytes(mutate(entry.read_bytes(), random.Random((folder / "seed").read_bytes())))
    assert contents(cached) == contents(source)


def _archives():
    members = {"a.png": IMAGE, f"é/{'b' * 120}.png": IMAGE, "c.png": "a.png", "d": "é", "é/e.png": "../c.png"}
    archives = [tar(members, form) for form in (tarfile.PAX_FORMAT, tarfile.GNU_FORMAT)]
    methods = zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA
    pair = {"images/a.png": encoded(_RGB), "labels/a.png": encoded(_IDS)}
    return {
        "cache_entry": FileTarget("seed", [bytes(64)], _read_cached, pair),
        "tar_index": FileTarget(
            "a.tar.index.gz", [_index(archives[0])], _read_with_index, {"a.tar": archives[0]}, gzip.compress
        ),
        "zip": FileTarget("a.zip", list(map(_zip, methods)), loading(lambda at: ss.sources.images(at / "a.zip"))),
        "tar": FileTarget(
            "a.tar", archives, loading(lambda at: ss.sources.images(at / "a.tar")), finish=with_tar_checksums
        ),
    }


def _packed_notes(name):
    """The notes that `pack` writes for a text set, changed under a checksum that fits."""
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        TEXT_SETS[name].write(Path(folder, "set"))
        (shard,) = ss.pack(TEXT_SETS[name].source(Path(folder, "set")), Path(folder, "shards"))
        members = dict(tars.streamed_members(shard))
    return FileTarget(
        "a.tar",
        [gzip.decompress(members[NOTES_NAME])],
        _read_shard,
        finish=lambda notes: tar(members | {NOTES_NAME: gzip.compress(notes)}),
    )


def _shards():
    members = {"0.jpg": encoded(_RGB, "JPEG"), "0.seg.png": encoded(_IDS), "0.cls": b"3", "0.json": b'{"a": [1]}'}
    plain = tar(members | {name.replace("0", "é/1"): content for name, content in members.items()})
    streamed = loading(lambda at: ss.sources.shards(at / "a.tgz"))
    return {
        "shard": FileTarget("a.tar", [plain], _read_shard, finish=with_tar_checksums),
        "streamed_shard": FileTarget(
            "a.tgz", [plain], streamed, finish=lambda data: gzip.compress(with_tar_checksums(data))
        ),
        "compressed_shard": FileTarget(
            "a.tgz", [pack(plain) for pack in (gzip.compress, bz2.compress, lzma.compress)], streamed
        ),
        **{
            f"{name}_notes": _packed_notes(name)
            for name in ("split", "coco", "nuscenes_sample", "kitti_objects", "geojson")
        },
    }


_read_shard = loading(lambda at: ss.sources.shards(at / "a.tar"))

FILE_TARGETS = {
    name: FileTarget(tiny.name, [tiny.content], loading(tiny.source), tiny.others)
    for name, tiny in (TEXT_SETS | SCENES).items()
    if name != "cloud_pcd" or find_spec("pypcd4")
}
FILE_TARGETS |= _images() | _fields() | _clouds() | _volumes() | _archives() | _shards()
FILE_TARGETS |= {
    f"check_{name}": FILE_TARGETS[name]._replace(read=_check)
    for name in (
        "table",
        "yolo_text",
        "yolo_yaml",
        "coco",
        "voc_xml",
        "kitti_objects",
        "label",
        "tiff",
        "npy",
        "nifti",
        "coco_notes",
    )
}
