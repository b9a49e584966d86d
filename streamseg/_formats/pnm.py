"""PGM and PPM. Pillow would stretch their values to the full range, and cut deep colour to 8 bits."""

import re

import numpy as np

from streamseg._formats.picture import Picture, check_size, damaged

SIGNATURES = (b"P2", b"P3", b"P5", b"P6")
_HEADER = re.compile(rb"P[2356]" + rb"(?:\s|#[^\r\n]*+)++(\d{1,10}+)" * 3 + rb"\s")


def decode_pnm(data: bytes, path: str, max_pixels: int) -> Picture:
    if not (header := _HEADER.match(data)) or not 0 < int(header[3]) < 65536:
        raise damaged(path, "PNM", "its header gives no size and largest value")
    width, height, white = map(int, header.groups())
    check_size(path, height, width, max_pixels)
    count = height * width * (3 if data[1] in b"36" else 1)
    dtype, body = np.dtype(np.uint8 if white < 256 else np.uint16), data[header.end() :]
    try:
        if data[1] in b"56":
            if header[0].endswith(b"\r") and body.startswith(b"\n") and len(body) == count * dtype.itemsize + 1:
                body = body[1:]  # a header that was written as text on Windows
            values, rest = np.frombuffer(body, dtype.newbyteorder(">"), count), body[count * dtype.itemsize :]
        else:
            words = re.sub(rb"#[^\r\n]*", b"", body).split(None, count)
            values, rest = np.fromiter(map(int, words), dtype, count), b"".join(words[count:])
    except (ValueError, OverflowError) as error:
        raise damaged(path, "PNM", error) from error
    pixels = values.astype(dtype).reshape(height, width, -1)
    return Picture(pixels, white=min(white, 255), has_more_frames=rest.lstrip().startswith(SIGNATURES))
