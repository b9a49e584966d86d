"""Text files, as editors on any system save them."""

import json
import re

from streamseg._errors import DataError
from streamseg._formats.limits import MAX_SET_ANNOTATION_BYTES, read_annotation
from streamseg._storage import DIRECT, Reads


def read_text(path: str, max_bytes: int = MAX_SET_ANNOTATION_BYTES, reads: Reads = DIRECT) -> str:
    return decode_text(read_annotation(path, max_bytes, reads=reads), path)


def decode_text(data: bytes, path: str) -> str:
    """UTF-8, or what a byte-order mark says."""
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise DataError(path, f"line {line} is not UTF-8 text", kind="annotation", fix="save it as UTF-8") from error
    if "\0" in text:
        raise DataError(path, "expected text, found zero bytes", kind="invalid", fix="save the file as UTF-8")
    if "\x1a" in text[-8:]:  # it would become part of a class name
        raise DataError(path, "it ends in Ctrl-Z, as DOS ended files", kind="invalid", fix="remove that character")
    return text


def read_lines(path: str, max_bytes: int = MAX_SET_ANNOTATION_BYTES, reads: Reads = DIRECT) -> list[tuple[int, str]]:
    """(line number, stripped text) for each line that is not blank."""
    text = read_text(path, max_bytes, reads).replace("\ufeff", "")  # files that were joined keep their marks
    lines = map(str.strip, re.split(r"\r\n?|\n", text))
    return [(number, line) for number, line in enumerate(lines, 1) if line]
