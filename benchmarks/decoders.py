"""A whole workload with our JPEG or PNG decoder, and with each library's in its place."""

import io
from contextlib import nullcontext
from functools import partial
from unittest import mock

import cv2
import imagecodecs
import numpy as np
import simplejpeg
import torch
from PIL import Image
from timing import drain

from streamseg._formats import jpeg, png
from streamseg._formats.picture import Picture


def _opencv_png(data):
    is_rgb = data[25] == 2  # the header's colour type
    return cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR_RGB if is_rgb else cv2.IMREAD_UNCHANGED)


LIBRARIES = {
    "JPEG": {
        "simplejpeg": simplejpeg.decode_jpeg,
        "OpenCV": lambda data: cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR_RGB),
    },
    "PNG": {
        "libspng": imagecodecs.spng_decode,
        "libpng": imagecodecs.png_decode,
        "OpenCV": _opencv_png,
        "Pillow": lambda data: np.asarray(Image.open(io.BytesIO(data))),
    },
}
_OURS = {"JPEG": (jpeg, "decode_jpeg"), "PNG": (png, "decode_png")}


def _replaced(kind, decode):
    def picture(data, path, max_pixels):
        return Picture(np.atleast_3d(decode(data)), is_lossy=kind == "JPEG")

    return mock.patch.object(*_OURS[kind], picture)


def contenders(workload, kind):
    """Passes on one thread. Each library must first give the same batch as ours."""
    batched = workload.batched(workload.source)
    loader = batched.loader(workers=0)
    patches = {"streamseg": nullcontext()} | {name: _replaced(kind, run) for name, run in LIBRARIES[kind].items()}

    def first_pixels(patch):
        with patch:
            batch = next(iter(batched))
        batch = getattr(batch, "views", [batch])[0]
        return batch.images.tensors, getattr(batch, "semantic", None)

    def run(patch):
        with patch:
            return drain(loader)

    ours, *others = map(first_pixels, patches.values())
    for theirs in others:
        torch.testing.assert_close(theirs, ours, rtol=0, atol=0)
    return {name: partial(run, patch) for name, patch in patches.items()}
