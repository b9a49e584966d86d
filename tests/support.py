"""Small helpers that many tests share."""

import hashlib
import json
import os
import subprocess
import sys
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import streamseg as ss

PROJECT = Path(__file__).resolve().parents[1]


def one(**fields):
    """A pipe of a single sample."""
    return ss.sources.samples([ss.Sample(**fields)])


def numbered(count):
    """A pipe whose keys are "0", "1", … and whose samples hold nothing."""
    return ss.sources.samples([ss.Sample() for _ in range(count)])


def noise(*shape, seed=0, high=256, dtype=np.uint8):
    return np.random.default_rng(seed).integers(0, high, shape).astype(dtype)


def ids(samples):
    return [int(sample.key) for sample in samples]


def real_keys(batches):
    return [key for batch in batches for key, filler in zip(batch.keys, batch.is_filler, strict=True) if not filler]


def augmented(source):
    return (
        source.decode()
        .random_resize(short=96, long=400, scale=(0.5, 2.0))
        .random_crop(height=96, width=128, max_class_ratio=0.75)
        .random_flip()
        .photometric_distortion()
        .normalize()
    )


def digest(*tensors):
    hasher = hashlib.sha256()
    for tensor in tensors:
        hasher.update(str((tensor.shape, tensor.dtype)).encode())
        hasher.update(tensor.contiguous().view(torch.uint8).numpy().tobytes())
    return hasher.hexdigest()[:16]


def contents(batches):
    """Every byte of each batch, in short."""
    return [(b.keys, digest(*b.images.decompose(), b.semantic, b.is_filler, *b.original_semantic)) for b in batches]


def sample_contents(batch):
    """(key, digest of its real pixels and labels) for each sample that is no filler."""
    parts = zip(batch.keys, batch.images.to_img_list(), batch.semantic, batch.images.mask, batch.is_filler, strict=True)
    return [(key, digest(image, labels[~mask])) for key, image, labels, mask, filler in parts if not filler]


def assert_same_however_loaded(pipe, by_key, expected, batch_size):
    """On several ranks, on workers that make batches of `batch_size`, and after a resume."""
    for ranks, size in ((2, 3), (4, 2)):
        assert by_key(batch for rank in range(ranks) for batch in pipe.shard(rank, ranks).batch(size)) == expected
    for options in ({}, {"executor": "processes", "start_method": "fork"}):
        with pipe.batch(batch_size).loader(2, **options) as loader:
            assert by_key(loader) == expected
    first, second = pipe.batch(2).loader(1), pipe.batch(5).loader(0)
    head = by_key(islice(iter(first), 3))
    second.load_state_dict(first.state_dict())
    assert head | by_key(second) == expected


def save(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(np.asarray(pixels))).save(path, **options)
    return path


def labelled(folder, label, label_name="a.png", **options):
    """A decoding pipe over one label file with a black image."""
    width, height = label.size if isinstance(label, Image.Image) else np.shape(label)[1::-1]
    save(folder / "images/a.png", np.zeros((height, width, 3), np.uint8))
    save(folder / "labels" / label_name, label)
    return ss.sources.segmentation(folder / "images", folder / "labels", **options).decode()


def environment(**extra):
    return {**os.environ, "PYTHONPATH": f"{PROJECT}{os.pathsep}{PROJECT / 'tests'}", "OMP_NUM_THREADS": "1", **extra}


def python(*arguments, cwd=None, **variables):
    """Run Python to its end and return what it printed."""
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, cwd=cwd, env=environment(**variables), timeout=280)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def torchrun(ranks):
    """Python's arguments to start a script on `ranks` processes over loopback."""
    rendezvous = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    return ["-m", "torch.distributed.run", *rendezvous, f"--nproc-per-node={ranks}"]


def coco_files(folder, *objects, height=100, width=100, categories=(1,), **options):
    """A COCO source of one image, `a.png`. Each object's keys override those of a plain record."""
    save(folder / "a.png", np.zeros((height, width), np.uint8))
    plain = {"image_id": 5, "category_id": categories[0], "bbox": [1, 1, 8, 8]}
    document = {
        "images": [{"id": 5, "file_name": "a.png", "height": height, "width": width}],
        "categories": [
            {"id": n, "name": f"class {n}", "keypoints": ["nose", "left_eye", "right_eye"]} for n in categories
        ],
        "annotations": [plain | {"id": 10 + number} | record for number, record in enumerate(objects)],
    }
    (folder / "a.json").write_text(json.dumps(document))
    return ss.sources.coco(folder, folder / "a.json", **options)


def rectangle(left, top, width, height):
    """A COCO record's box and polygon."""
    ring = [left, top, left + width, top, left + width, top + height, left, top + height]
    return {"bbox": [left, top, width, height], "segmentation": [ring]}


def panoptic_ids(path):
    return np.asarray(Image.open(path).convert("RGB"), np.int64) @ [1, 256, 256**2]
