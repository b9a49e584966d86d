"""Damage to a file that is likely to get past its first checks."""

import json
import re
import struct
import zlib

_NUMBERS = [b"0", b"-1", b"1", b"2", b"255", b"256", b"65536", b"1048576", b"2147483647", b"2147483648", b"4294967296"]
_NUMBERS += [b"9223372036854775808", b"1e9", b"1e38", b"1e308", b"-1e308", b"1e999", b"1e-320", b"0.5", b"9" * 5000]
_NUMBERS += [b"nan", b"NaN", b"inf", b"-Infinity", b"1_0", b"0x10", "²".encode(), "٣".encode(), b""]
_WORDS = [b"\0", b"\n", b"\r", b" ", b"\t", b",", b";", b'"', b"#", b"/", b"\\", b"..", b"\xff", b"\x1a", b"\x85"]
_WORDS += [
    b"[]",
    b"{}",
    b"null",
    b"\\ud800",
    b"\xef\xbb\xbf",
    b"[" * 3000,
    b"<a>" * 3000,
    b"&a ",
    b"*a",
    b"? ",
    b"x" * 5000,
]
_WORDS += [b".zip/", "\u2028".encode(), "İ".encode(), b"&#0;", b" 1" * 3000]
_WHOLE = [0, 1, 2, 3, 4, 8, 16, 127, 128, 255, 256, 1000, 32767, 65535, 1 << 20, 2**31 - 1, 2**31, 2**32 - 1, 2**63, -1]
_VALUES = [
    None,
    True,
    "",
    "x",
    "\ud800",
    "\0",
    [],
    {},
    [[]],
    [None],
    {"": 1},
    0.5,
    1e308,
    -1e308,
    float("nan"),
    *_WHOLE,
]


def mutate(data, rng):
    for _ in range(rng.choice([1, 1, 1, 2, 2, 4, 8])):
        data = rng.choice(_BINARY if b"\0" in data[:2000] else _TEXT)(data or b"0", rng)
    return data


def _place(data, rng):
    """Headers lie at either end."""
    near = rng.randrange(min(len(data), rng.choice([32, 256, len(data)])))
    return len(data) - 1 - near if rng.random() < 0.25 else near


def _bit(data, rng):
    at = _place(data, rng)
    return data[:at] + bytes([data[at] ^ 1 << rng.randrange(8)]) + data[at + 1 :]


def _field(data, rng):
    at, size = _place(data, rng), rng.choice([1, 1, 2, 2, 4, 4, 8])
    return (
        data[:at] + (rng.choice(_WHOLE) % 256**size).to_bytes(size, rng.choice(["big", "little"])) + data[at + size :]
    )


def _span(data, rng):
    start = rng.randrange(len(data))
    stop = start + rng.choice([1, 2, 8, 64, len(data)])
    return data[:start] + data[start:stop] * rng.choice([0, 0, 2, 3]) + data[stop:]


def _number(data, rng):
    found = list(re.finditer(rb"-?\d+\.?\d*", data))
    return _put(data, rng.choice(found), rng.choice(_NUMBERS)) if found else data


def _word(data, rng):
    found = list(re.finditer(rb"(?s)\w+|.|$", data))
    new = rng.choice([rng.choice(_WORDS), rng.choice(found)[0]])
    return _put(data, old := rng.choice(found), rng.choice([b"", old[0]]) + new)


def _put(data, match, new):
    return data[: match.start()] + new + data[match.end() :]


def _line(data, rng):
    lines = data.split(b"\n")
    at = rng.randrange(len(lines))
    lines[at : at + 1] = rng.choices(lines, k=rng.randrange(3))
    return b"\n".join(lines)


def _json_value(data, rng):
    if b"}\n{" in data:  # one document a line
        lines = data.split(b"\n")
        at = rng.randrange(len(lines))
        return b"\n".join([*lines[:at], _json_value(lines[at] or b"0", rng), *lines[at + 1 :]])
    try:
        holder = [json.loads(data)]
        parent, key = holder, 0
        while parent[key] and isinstance(child := parent[key], list | dict) and rng.random() < 0.93:
            parent, key = child, rng.choice(list(child) if isinstance(child, dict) else range(len(child)))
        if rng.random() < 0.2 and parent is not holder:
            del parent[key]
        else:
            parent[key] = rng.choice(_VALUES)
        return json.dumps(holder[0]).encode()
    except (ValueError, RecursionError):
        return _number(data, rng)


_BINARY = [_bit, _field, _field, _field, _span, _number]
_TEXT = [_bit, _span, _number, _number, _word, _word, _line, _json_value, _json_value]


def with_png_checksums(data):
    """Else no damage would reach the decoder."""
    data, at = bytearray(data), 8
    while at + 12 <= len(data) and (end := at + 8 + int.from_bytes(data[at : at + 4])) + 4 <= len(data):
        struct.pack_into(">I", data, end, zlib.crc32(data[at + 4 : end]))
        at = end + 4
    return bytes(data)


def with_tar_checksums(data):
    data = bytearray(data)
    for at in range(0, len(data) - 511, 512):
        if data[at + 257 : at + 262] == b"ustar":
            data[at + 148 : at + 156] = b"%06o\0 " % (sum(data[at : at + 148]) + 256 + sum(data[at + 156 : at + 512]))
    return bytes(data)
