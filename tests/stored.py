"""What the tests of storage share."""

import dataclasses
import io
import tarfile

import numpy as np
from PIL import Image
from support import PROJECT, augmented, contents, noise

import streamseg as ss
from streamseg._fields.instances import objects_of

FIXTURES = PROJECT / "tests/fixtures"


def plain(value):
    """A value in a form that == compares exactly."""
    if isinstance(value, ss.Dense):
        return value.interpolation, value.fill, plain(value.array)
    if isinstance(value, ss.Instances):
        return {name: plain(getattr(value, name)) for name in value.fields}, objects_of(value).mirror_order
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tobytes()
    return value


def everything(pipe):
    """All that a user can read from each decoded sample, but for its path."""
    names = ("key", "index", "image", "semantic", "instances", "label", "ignore_index", "points", "columns")
    names += ("point_labels", "point_instance_ids", "instances3d", "lidar_to_image")
    return [
        {name: plain(getattr(sample, name)) for name in names}
        | {"extras": {name: plain(value) for name, value in sample.extras.items()}}
        | {"meta": dataclasses.replace(sample.meta, path=None)}
        for sample in pipe.decode()
    ]


def classes_of(pipe):
    return pipe.num_classes, pipe.class_names, pipe.palette, pipe.category_ids, pipe.ignore_index


def batches(source, workers=2, **options):
    """Every byte of a shuffled, augmented epoch."""
    with augmented(source.shuffle()).batch(4).loader(workers, **options) as loader:
        return contents(loader)


def encoded(pixels, kind="PNG"):
    Image.fromarray(np.asarray(pixels, np.uint8)).save(buffer := io.BytesIO(), kind)
    return buffer.getvalue()


def picture(value, kind="PNG"):
    """A 4×6 file of one value."""
    return encoded(np.full((4, 6), value), kind)


def write_tar(path, members):
    """From a dict, or pairs, of name and bytes. It is compressed as its name says."""
    path.parent.mkdir(parents=True, exist_ok=True)
    compression = {".tgz": "gz", ".gz": "gz", ".bz2": "bz2", ".xz": "xz"}.get(path.suffix, "")
    with tarfile.open(path, f"w:{compression}") as tar:
        for name, data in members.items() if isinstance(members, dict) else members:
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            tar.addfile(entry, io.BytesIO(data))
    return path


def numbered_members(numbers):
    """Sample n has a noisy image, and the class n."""
    files = ({f"{n:03}.png": encoded(noise(16, 16, 3, seed=n)), f"{n:03}.cls": b"%d" % n} for n in numbers)
    return {name: data for sample in files for name, data in sample.items()}


def flip_byte(path, at):
    data = bytearray(path.read_bytes())
    data[at] ^= 0x10
    path.write_bytes(data)
