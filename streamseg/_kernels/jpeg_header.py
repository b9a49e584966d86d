"""The segments of a JPEG up to its first scan. Python would take a twentieth of a small file's time over them."""

from streamseg._kernels.compiler import brief_kernel
from streamseg._typing import Array

SCAN, FRAME, EXIF, PICTURE_LIST, RESTARTS, KEPT_BYTES, IS_ODD, CODES = range(8)
STEPS = CODES + 8
FACTS = STEPS + 4
"""Places in `facts`. Up to RESTARTS, each holds where that segment begins, or 0.

From CODES come the Huffman tables, DC 0 to 3 and AC 0 to 3, and from STEPS the four quantisations.
"""
_BASELINE, _HUFFMAN, _START_OF_SCAN, _QUANTISATION, _RESTARTS, _ADOBE = 0xC0, 0xC4, 0xDA, 0xDB, 0xDD, 0xEE
_EXIF, _MPF = int.from_bytes(b"\xe1Exif\0\0"), int.from_bytes(b"\xe2MPF\0")


@brief_kernel
def find_segments(data: Array, facts: Array, kept: Array) -> None:
    """Fill `facts`, which is FACTS int64 zeros. IS_ODD is set if a segment has no place in a plain baseline file.

    `kept` is empty, or as long as `data`. It then gets the segments, without the stray bytes between them.
    """
    at = count = facts[0]
    while at + 4 <= data.size:
        marker = data[at + 1] + 0
        if data[at] != 0xFF or marker == 0xFF or marker < 0xC0 or 0xD0 <= marker <= 0xD9:  # these have no length
            at += 1
            continue
        if marker == _START_OF_SCAN:
            facts[SCAN] = at
            break
        end = min(at + 2 + max(data[at + 2] * 256 + data[at + 3], 2), data.size)
        own, name = at + 4, marker
        while own < at + 10:
            own, name = own + 1, name * 256 + data[min(own, end - 1)]
        own = at + 4
        if marker in (_HUFFMAN, _QUANTISATION):
            is_code = marker == _HUFFMAN
            while own + 17 <= end:
                size, number, length = 0 if is_code else 48, data[own] + 0, 16 if is_code else 0
                while length:
                    size, length = size + data[own + length], length - 1
                if size > 256 or number & (0xEC if is_code else 0xFC):
                    break
                facts[(CODES if is_code else STEPS) + (number >> 2 | number & 3)] = own + 1
                own += 17 + size
            facts[IS_ODD] |= own != end
        elif marker < 0xD0 and marker != 0xC8 and marker != 0xCC and not facts[FRAME] and at + 9 < data.size:
            facts[FRAME] = at
            facts[IS_ODD] |= marker != _BASELINE or end - at != 19
        elif marker == _RESTARTS and end - at == 6:
            facts[RESTARTS] = at
        elif marker == _ADOBE:
            facts[IS_ODD] |= end - at < 16 or data[at + 15] != 1  # the planes may be RGB
        elif name == _EXIF and not facts[EXIF]:
            facts[EXIF] = at
        elif name >> 16 == _MPF:
            facts[PICTURE_LIST] = at
        else:
            facts[IS_ODD] |= marker >> 4 != 0xE and marker != 0xFE
        while kept.size and at < end:
            kept[count], count, at = data[at], count + 1, at + 1
        at, count = end, count + end - at
    facts[KEPT_BYTES] = count
