"""PNG: ISA-L inflates and a kernel unfilters. Interlaced and packed files go to libraries."""

import struct

import numpy as np
from isal import igzip_lib, isal_zlib

from streamseg._errors import DataError
from streamseg._formats.phases import Phases, phased
from streamseg._formats.picture import Picture, check_size, damaged, exif_orientation, full_palette
from streamseg._formats.pillow import decode_with_pillow
from streamseg._kernels.png import unfilter
from streamseg._storage import Reads
from streamseg._typing import Array, Shape

SIGNATURE = b"\x89PNG\r\n\x1a\n"
_PALETTE_TYPE = 3
_CHANNELS = {0: 1, 2: 3, _PALETTE_TYPE: 1, 4: 2, 6: 4}
_CHUNK_HEAD, _HEADER = struct.Struct(">I4s"), struct.Struct(">IIBBBBB")
_NEEDED_CHUNKS = frozenset({b"IHDR", b"PLTE", b"IDAT", b"eXIf", b"acTL"})


def plain_shape(path: str, reads: Reads) -> Shape | None:
    """The size of a PNG whose pixels follow its header at once, so that nothing turns it."""
    with reads.open(path) as file:
        head = file.read(41)
    if head[:16] != SIGNATURE + b"\0\0\0\rIHDR" or head[37:] != b"IDAT":
        return None
    width, height, checksum = struct.unpack(">II5xI", head[16:33])
    return (height, width) if width and height and isal_zlib.crc32(head[12:29]) == checksum else None


@phased
def decode_png(data: bytes, path: str, max_pixels: int) -> Phases[Picture]:
    chunks, compressed = _read_chunks(data, path)
    if len(chunks.get(b"IHDR", b"")) != _HEADER.size:
        raise _damaged(path, "it has no header")
    width, height, depth, color_type, compression, filtering, interlaced = _HEADER.unpack(chunks[b"IHDR"])
    if compression or filtering or interlaced > 1:
        raise _damaged(path, "its header names an unknown method")
    check_size(path, height, width, max_pixels)
    is_indexed = color_type == _PALETTE_TYPE
    if color_type not in _CHANNELS or (is_indexed and (depth > 8 or b"PLTE" not in chunks)):
        raise _damaged(path, f"colour type {color_type} at {depth} bits is unknown or lacks its palette")
    channels = _CHANNELS[color_type]
    colors, alpha, white = 3 if channels >= 3 else 1, None, 255
    if depth in (8, 16) and not interlaced:
        pixels = yield from _unpack(compressed, height, width, channels * depth // 8, path)
        pixels = (pixels.view(">u2").astype(np.uint16) if depth == 16 else pixels).reshape(height, width, channels)
    elif depth == 16:
        pixels = _decode_deep_interlaced(data, path)
    else:
        unusual = decode_with_pillow(data, path, max_pixels)
        pixels, alpha = unusual.pixels, unusual.alpha
        if depth in (2, 4) and not is_indexed:  # Pillow stretches them to 255
            white = (1 << depth) - 1
            pixels = pixels // (255 // white)
    return Picture(
        np.ascontiguousarray(pixels if pixels.shape[2] == colors else pixels[..., :colors]),
        full_palette(chunks[b"PLTE"]) if is_indexed else None,
        exif_orientation(chunks[b"eXIf"]) if b"eXIf" in chunks else 1,
        alpha=pixels[..., -1] if pixels.shape[2] in (2, 4) else alpha,
        white=white,
        has_more_frames=b"acTL" in chunks and int.from_bytes(chunks[b"acTL"][:4]) > 1,
    )


def _damaged(path: str, cause: str) -> DataError:
    return damaged(path, "PNG", cause)


def _read_chunks(data: bytes, path: str) -> tuple[dict[bytes, bytes], bytes]:
    """The small chunks by name, and the compressed pixels. Their checksums are verified."""
    view, at, size = memoryview(data), len(SIGNATURE), len(data)
    chunks: dict[bytes, bytes] = {}
    parts = []
    while (start := at + 8) <= size:
        length, name = _CHUNK_HEAD.unpack_from(data, at)
        if name == b"IEND":
            break
        if (at := (end := start + length) + 4) > size:
            raise _damaged(path, "the file ends inside a chunk")
        if name in _NEEDED_CHUNKS:
            if isal_zlib.crc32(view[start - 4 : end]).to_bytes(4) != data[end:at]:
                raise _damaged(path, f"the checksum of {name.decode()} is wrong")
            if name == b"IDAT":
                parts.append(view[start:end])
            else:
                chunks.setdefault(name, data[start:end])
    return chunks, b"".join(parts)


def _unpack(compressed: bytes, height: int, width: int, pixel_bytes: int, path: str) -> Phases[Array]:
    """(height, width × pixel_bytes) uint8."""
    expected = height * (1 + width * pixel_bytes)
    inflater = igzip_lib.IgzipDecompressor(flag=igzip_lib.DECOMP_ZLIB)
    out = np.empty((height, width * pixel_bytes), np.uint8)
    yield
    try:
        filtered = inflater.decompress(compressed, expected + 1)
    except igzip_lib.IsalError as error:  # type: ignore[misc]
        raise _damaged(path, str(error)) from error
    if len(filtered) != expected or not inflater.eof:
        raise _damaged(path, f"its pixels do not fill height {height} × width {width} exactly")
    if not unfilter(np.ndarray((height, expected // height), np.uint8, filtered), pixel_bytes, out):
        raise _damaged(path, "a row has an unknown filter")
    del filtered  # the next sample inflates into the same memory
    yield
    return out


def _decode_deep_interlaced(data: bytes, path: str) -> Array:
    import cv2  # Pillow would cut 16-bit colour to 8 bits

    pixels = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    if pixels is None:
        raise _damaged(path, "OpenCV cannot decode it")
    return pixels[..., None] if pixels.ndim == 2 else pixels[..., [2, 1, 0, 3][: pixels.shape[2]]]
